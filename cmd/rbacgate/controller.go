package main

import (
	"context"
	"io"
	"log/slog"

	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/cli"
	"github.com/rbacgate/rbacgate/internal/logging"
)

// controller is the approver or the signer, with its flags checked and no file read yet.
type controller struct {
	logs       *logging.Options
	findConfig func(*cli.Problems) *rest.Config
	run        func(context.Context, *rest.Config, *slog.Logger) error
}

type controllerParser func(args []string, stdout io.Writer, problems *cli.Problems) (*controller, error)

// parseController adds the flags that both have.
func parseController(flags *cli.Flags, args []string, stdout io.Writer, problems *cli.Problems) (*controller, error) {
	c := &controller{findConfig: kubeconfigFlag(flags), logs: logFlags(flags)}
	if _, err := flags.Parse(args, 0, stdout, problems); err != nil {
		return nil, err
	}
	c.logs.Validate(problems)
	return c, nil
}

func (parse controllerParser) run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	var problems cli.Problems
	c, err := parse(args, stdout, &problems)
	if err != nil {
		return err
	}
	config := c.findConfig(&problems)
	if err := problems.Err(); err != nil {
		return err
	}
	return c.run(ctx, config, c.logs.New(stderr))
}
