package main

import (
	"context"
	"io"
	"log/slog"

	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/cli"
	"github.com/rbacgate/rbacgate/internal/issuer"
)

func parseApprover(args []string, stdout io.Writer, problems *cli.Problems) (*controller, error) {
	flags := cli.NewFlags("rbacgate approver", `
Approve the certificate requests of gates, and leave all others alone.

Usage:
  rbacgate approver [flags]

Example, which also admits the workers in one subnet, apart from its virtual IP:
  rbacgate approver --trusted-service-accounts=rbacgate-system/rbacgate \
    --allowed-cidrs=10.0.0.0/24 --denied-cidrs=10.0.0.100/32`)
	var options issuer.Options
	options.AddFlags(flags)
	c, err := parseController(flags, args, stdout, problems)
	if err != nil {
		return nil, err
	}
	settings := options.Settings(problems)
	c.run = func(ctx context.Context, config *rest.Config, log *slog.Logger) error {
		return issuer.Run(ctx, config, settings, log)
	}
	return c, nil
}
