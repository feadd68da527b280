package main

import (
	"context"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/rbacgate/rbacgate/internal/admin/check"
	"github.com/rbacgate/rbacgate/internal/cli"
)

func runCheck(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	flags := cli.NewFlags("rbacgate check", `
Scrape a gate step by step: reach, trust, authentication, authorization, upstream.
At the first step that fails, print the cause and the fix, and exit 1. With no URL,
check every gate that runs in a DaemonSet or a static pod, and that their signer or
approver runs. It finds the signer's CA by itself. Run it where the nodes' IPs can
be reached.

Usage:
  rbacgate check [URL] [flags]

Examples:
  rbacgate check --preflight
  rbacgate check --service-account=monitoring/prometheus
  rbacgate check https://127.0.0.1:8443 --server-name=web.shop.svc
  rbacgate check https://10.0.0.1:10259/metrics --ca-file=ca.crt --token-file=token`)
	var options check.Options
	options.AddFlags(flags)
	var problems cli.Problems
	positional, err := flags.Parse(args, 1, stdout, &problems)
	if err != nil {
		return err
	}
	if len(positional) > 0 {
		options.URL = positional[0]
	}
	checker, err := options.Checker(ctx, &problems)
	printWarnings(stderr, &problems)
	if err != nil {
		return err
	}
	var terminal io.Writer
	if file, ok := stderr.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		terminal = file
	}
	return checker.Run(ctx, stdout, terminal)
}
