package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rbacgate/rbacgate/cmd/rbacgate/flags"
	"github.com/rbacgate/rbacgate/internal/problem"
)

// command is a cobra command whose help is grouped, and which reports all its problems at once.
type command struct {
	*cobra.Command
	flags       *flags.Set
	maxOperands int
	// portable commands also run on macOS and Windows.
	portable bool

	// check, if set, judges the flags by themselves, with no file. The controllers have it,
	// so that validate can judge their manifests.
	check func(problems *problem.List)
	// run gets the problems so far. It adds its own, and acts only if there are none.
	run func(ctx context.Context, operands []string, problems *problem.List) error
}

// newCommand takes the name with its operands, a line for the list of commands, and the
// top of the help: what the command does, its usage and an example.
func newCommand(use, summary, about string) *command {
	c := &command{Command: &cobra.Command{Use: use, Short: summary, Long: about, Args: cobra.ArbitraryArgs}}
	c.flags = flags.Of(c.Command)
	// A template would link text/template's executor, and so every method of every type.
	c.SetHelpFunc(func(*cobra.Command, []string) {
		_, _ = fmt.Fprint(c.OutOrStdout(), withProgram(strings.TrimSpace(c.Long)), "\n", c.flags.Help())
	})
	c.RunE = func(_ *cobra.Command, args []string) error {
		var problems problem.List
		operands, err := c.parse(args, &problems)
		if err != nil {
			return err
		}
		return c.run(c.Context(), operands, &problems)
	}
	return c
}

// parse sets and checks the flags. Its error is a request for help.
func (c *command) parse(args []string, problems *problem.List) (operands []string, err error) {
	operands, err = c.flags.Parse(args, c.maxOperands, problems)
	if err == nil && c.check != nil {
		c.check(problems)
	}
	return operands, err
}

// report prints the warnings, and returns the problems that stop the command.
func (c *command) report(problems *problem.List) error {
	c.warn(problems)
	return problems.Err()
}

func (c *command) warn(problems *problem.List) {
	for _, warning := range problems.Warnings() {
		c.PrintErrln("warning:", warning)
	}
}
