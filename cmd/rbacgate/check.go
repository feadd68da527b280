package main

import (
	"context"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/rbacgate/rbacgate/internal/admin/check"
	"github.com/rbacgate/rbacgate/internal/problem"
)

const checkAbout = `
Scrape a gate step by step: reach, trust, authentication, authorization, upstream.
At the first step that fails, print the cause and the fix, and exit 1. With no URL,
check every gate in a DaemonSet or a static pod, every sidecar with --service-name,
and that their signer or approver runs. It finds the signer's CA and the monitors'
certificate by itself. Run it where the nodes' and the pods' IPs can be reached.

Usage:
  rbacgate check [URL] [flags]

Examples:
  rbacgate check --preflight
  rbacgate check
  rbacgate check --service-account=monitoring/prometheus
  rbacgate check https://127.0.0.1:8443 --server-name=web.shop.svc
  rbacgate check https://10.0.0.1:10259/metrics --ca-file=ca.crt --token-file=token`

func newCheckCommand() *command {
	c := newCommand("check [URL]", "Say why a scrape fails, and the fix.", checkAbout)
	c.maxOperands, c.portable = 1, true
	o := check.Options{Program: program()}

	caller := c.flags.Group("Whom to scrape as (default: the monitors' certificate, or else the kubeconfig's; never its token)")
	caller.StringVar(&o.ServiceAccount, "service-account", "", "This service account, as `namespace/name`, with a token that lasts 10 minutes.")
	caller.StringVar(&o.TokenFile, "token-file", "", "The bearer token in this `file`.")

	connection := c.flags.Group("Connection")
	connection.StringVar(&o.Kubeconfig, "kubeconfig", "", "Kubeconfig `file`; by default, found as kubectl does. Not needed with a URL, --token-file and --ca-file.")
	connection.StringVar(&o.Context, "context", "", "The `name` of a context in that kubeconfig. Default: its current one.")
	connection.StringVar(&o.CAFile, "ca-file", "", "Trust the CAs in this `file` instead of the signer's, which is found in the cluster, or the kubeconfig's.")
	connection.StringVar(&o.ServerName, "server-name", "", "The `name` that the gate's certificate must have, instead of the URL's host.")
	connection.DurationVar(&o.Timeout, "timeout", 10*time.Second, "How long to wait for each connection and each reply.")
	connection.IntVar(&o.Concurrency, "concurrency", 64, "How many targets to check at once, up to 512.")

	c.flags.Group("Output").StringVarP(&o.Output, "output", "o", check.OutputText, "The `format`: text, or json for one document at the end.")

	before := c.flags.Group("Before installing")
	before.BoolVar(&o.Preflight, "preflight", false,
		"Scrape nothing and change nothing. Say what will and will not work on this cluster, and which of the chart's values to set.")
	before.StringVarP(&o.Namespace, "namespace", "n", "rbacgate-system", "With --preflight, the `namespace` that you will install in.")

	c.run = func(ctx context.Context, operands []string, problems *problem.List) error {
		if len(operands) > 0 {
			o.URL = operands[0]
		}
		checker := check.New(o, problems)
		if err := c.report(problems); err != nil {
			return err
		}
		var terminal io.Writer
		if file, ok := c.ErrOrStderr().(*os.File); ok && term.IsTerminal(int(file.Fd())) {
			terminal = file
		}
		return checker.Run(ctx, c.OutOrStdout(), terminal)
	}
	return c
}
