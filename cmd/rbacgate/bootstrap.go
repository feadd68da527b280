package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/rbacgate/rbacgate/internal/admin/bootstrap"
	"github.com/rbacgate/rbacgate/internal/problem"
)

const bootstrapAbout = `
Create a bootstrap token that can obtain one node's gate identity and nothing
else, and print a kubeconfig that holds it, for --bootstrap-kubeconfig.

Usage:
  rbacgate bootstrap-kubeconfig --node-name=NAME [flags]

Example:
  (umask 077; rbacgate bootstrap-kubeconfig --node-name=cp-1 --ttl=1h > bootstrap.conf)
`

func newBootstrapCommand() *command {
	c := newCommand("bootstrap-kubeconfig", "Print a bootstrap kubeconfig for one node.", bootstrapAbout)
	c.portable = true
	var o bootstrap.Options
	token := c.flags.Group("Token")
	token.StringVar(&o.NodeName, "node-name", "", "The node whose gate identity the token can obtain. Required.")
	token.DurationVar(&o.TTL, "ttl", 24*time.Hour, "How long the token is good for.")
	findConfig := kubeconfigFlag(c.flags)

	c.run = func(ctx context.Context, _ []string, problems *problem.List) error {
		o.Validate(problems)
		admin := findConfig(problems)
		if err := c.report(problems); err != nil {
			return err
		}
		kubeconfig, err := bootstrap.Kubeconfig(ctx, admin, o, slog.New(slog.NewTextHandler(c.ErrOrStderr(), nil)))
		if err != nil {
			return err
		}
		_, err = c.OutOrStdout().Write(kubeconfig)
		return err
	}
	return c
}
