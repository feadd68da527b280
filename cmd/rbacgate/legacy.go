package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rbacgate/rbacgate/internal/problem"
)

// legacy adapts a command that still parses its own arguments.
func legacy(use, summary string, run func(context.Context, []string, io.Writer, io.Writer) error, portable bool) *command {
	c := newCommand(use, summary, "")
	c.portable = portable
	c.SetHelpFunc(func(*cobra.Command, []string) {
		_ = run(context.Background(), []string{"--help"}, c.OutOrStdout(), io.Discard)
	})
	c.RunE = func(_ *cobra.Command, args []string) error {
		if c.run != nil && (len(args) != 1 || args[0] != "--help") { // on another system
			return c.run(c.Context(), nil, nil)
		}
		if err := run(c.Context(), args, c.OutOrStdout(), c.ErrOrStderr()); !errors.Is(err, pflag.ErrHelp) {
			return err
		}
		return nil
	}
	return c
}

func printWarnings(stderr io.Writer, problems *problem.List) {
	for _, warning := range problems.Warnings() {
		_, _ = fmt.Fprintln(stderr, "warning:", warning)
	}
}
