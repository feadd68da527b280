package main

import (
	"context"
	"io"
	"log/slog"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/cli"
	"github.com/rbacgate/rbacgate/internal/issuer"
	"github.com/rbacgate/rbacgate/internal/issuer/ca"
)

func parseSigner(args []string, stdout io.Writer, problems *cli.Problems) (*controller, error) {
	flags := cli.NewFlags("rbacgate signer", `
Sign gates' serving certificates with a CA that only scrapers trust. It answers
requests for the signer name rbacgate.internal/serving, and no others.

Usage:
  rbacgate signer --namespace=NAMESPACE [flags]

Example, which also gives the pods of one DaemonSet their nodes' addresses:
  rbacgate signer --namespace=rbacgate-system \
    --trusted-service-accounts=rbacgate-system/rbacgate-workers`)
	namespace := flags.Group("The CA").String("namespace", "",
		"Namespace of the Secret rbacgate-ca, which holds the CA, and of the ConfigMap rbacgate-ca, which records the CAs to trust. Required.")
	var options issuer.Options
	options.AddSignerFlags(flags)
	c, err := parseController(flags, args, stdout, problems)
	if err != nil {
		return nil, err
	}
	if len(validation.IsDNS1123Label(*namespace)) > 0 {
		problems.Add("--namespace", *namespace, "not a namespace's name", "give the signer's own, such as rbacgate-system")
	}
	settings := options.Settings(problems)
	c.run = func(ctx context.Context, config *rest.Config, log *slog.Logger) error {
		return ca.Run(ctx, config, *namespace, settings, log)
	}
	return c, nil
}
