package main

import (
	"context"
	"io"
	"log/slog"

	"github.com/rbacgate/rbacgate/internal/admin/bootstrap"
	"github.com/rbacgate/rbacgate/internal/cli"
)

func runBootstrapKubeconfig(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	flags := cli.NewFlags("rbacgate bootstrap-kubeconfig", `
Create a bootstrap token that can obtain one node's gate identity and nothing
else, and print a kubeconfig that holds it, for --bootstrap-kubeconfig.

Usage:
  rbacgate bootstrap-kubeconfig --node-name=NAME [flags]

Example:
  (umask 077; rbacgate bootstrap-kubeconfig --node-name=cp-1 --ttl=1h > bootstrap.conf)`)
	var options bootstrap.Options
	options.AddFlags(flags)
	findConfig := kubeconfigFlag(flags)

	var problems cli.Problems
	if _, err := flags.Parse(args, 0, stdout, &problems); err != nil {
		return err
	}
	options.Validate(&problems)
	admin := findConfig(&problems)
	printWarnings(stderr, &problems)
	if err := problems.Err(); err != nil {
		return err
	}

	kubeconfig, err := bootstrap.Kubeconfig(ctx, admin, &options, slog.New(slog.NewTextHandler(stderr, nil)))
	if err != nil {
		return err
	}
	_, err = stdout.Write(kubeconfig)
	return err
}
