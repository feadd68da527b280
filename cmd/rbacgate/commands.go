package main

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/version"
)

// subcommands are in the order of the help.
func subcommands() []*command {
	return []*command{
		newValidateCommand(),
		newCheckCommand(),
		newInstallCommand(),
		newUninstallCommand(),
		newSignerCommand(),
		newApproverCommand(),
		newBootstrapCommand(),
		newCompletionCommand(),
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	return newTree(runtime.GOOS).execute(ctx, args, stdout, stderr)
}

// tree is all the commands. The root serves, with no command's name, as kube-rbac-proxy does.
type tree struct {
	root *command
	gate *serving
	all  []*command
}

func newTree(system string) *tree {
	t := &tree{}
	t.root, t.gate = newServeCommand()
	t.root.SilenceErrors, t.root.SilenceUsage = true, true // main prints the error
	t.root.SuggestionsMinimumDistance = 2
	t.root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: program()}
	t.root.PreRunE = func(_ *cobra.Command, args []string) error {
		var problems problem.List
		t.refuseUnknown(args, &problems)
		return problems.Err()
	}

	t.all = append([]*command{t.root}, subcommands()...)
	for _, c := range t.all {
		if c.flags.Attach(); c != t.root {
			t.root.AddCommand(c.Command)
		}
		if !c.portable && system != "linux" {
			c.check, c.run = nil, func(context.Context, []string, *problem.List) error { return t.onlyOnLinux(c) }
		}
	}
	t.root.Long = t.overview() + t.root.Long
	if isPlugin() || system != "linux" {
		t.hideServing()
	}
	t.root.SetHelpCommand(t.newHelpCommand())
	t.root.AddCommand(&cobra.Command{Use: "version", Short: "Print the version.", Run: func(c *cobra.Command, _ []string) { printVersion(c) }})
	return t
}

// overview opens the main help.
func (t *tree) overview() string {
	var text strings.Builder
	text.WriteString("rbacgate serves an upstream over TLS to the callers that Kubernetes RBAC allows.\n\nUsage:\n")
	for _, c := range t.all {
		fmt.Fprintf(&text, "  rbacgate %-23s%s\n", strings.TrimPrefix(c.Use, "rbacgate "), c.Short)
	}
	return text.String()
}

func (t *tree) execute(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	t.root.SetArgs(append([]string{}, args...)) // for nil, cobra takes the process's
	t.root.SetOut(stdout)
	t.root.SetErr(stderr)
	return t.root.ExecuteContext(ctx)
}

// find returns the command that args run, and its arguments. It is nil for help and version.
func (t *tree) find(args []string) (c *command, rest []string) {
	t.root.InitDefaultHelpCmd()
	found, rest, _ := t.root.Find(args) // every command takes any words, so this cannot fail
	if i := slices.IndexFunc(t.all, func(c *command) bool { return c.Command == found }); i >= 0 {
		return t.all[i], rest
	}
	return nil, rest
}

var commandLike = regexp.MustCompile(`^[A-Za-z][\w-]*$`)

// refuseUnknown reports whether the root's args start with what was meant as a command.
func (t *tree) refuseUnknown(args []string, problems *problem.List) bool {
	if len(args) == 0 || !commandLike.MatchString(args[0]) {
		return false
	}
	fix := t.root.flags.SeeHelp()
	if slices.Contains([]string{"serve", "server", "run", "start", "proxy", "rbacgate", "kube-rbac-proxy"}, args[0]) {
		fix = "to serve, leave that word out and give only flags"
	} else if meant := t.root.SuggestionsFor(args[0]); len(meant) > 0 {
		fix = "did you mean " + strings.Join(meant, " or ") + "?"
	}
	problems.AddAs(problem.Unparsed, args[0], "", "unknown command", fix)
	return true
}

// newHelpCommand replaces cobra's, which answers an unknown name with the main help.
func (t *tree) newHelpCommand() *cobra.Command {
	help := &cobra.Command{Use: "help [COMMAND]", Short: "Print a command's help."}
	for _, c := range t.all[1:] {
		help.ValidArgs = append(help.ValidArgs, cobra.CompletionWithDesc(c.Name(), c.Short))
	}
	help.RunE = func(_ *cobra.Command, args []string) error {
		var problems problem.List
		c, _, _ := t.root.Find(args)
		if c == t.root.Command && t.refuseUnknown(args, &problems) {
			return problems.Err()
		}
		return c.Help()
	}
	return help
}

func (t *tree) onlyOnLinux(c *command) error {
	name := c.Name()
	if c == t.root {
		if name = "the gate"; t.gate.wantsVersion() {
			printVersion(c.Command)
			return nil
		}
	}
	return fmt.Errorf("%s runs only on Linux; here you can use check, validate and bootstrap-kubeconfig", name)
}

// hideServing is for a workstation, where nobody has a use for a page of flags for serving.
func (t *tree) hideServing() {
	t.root.SetHelpFunc(func(c *cobra.Command, _ []string) {
		_, _ = fmt.Fprint(c.OutOrStdout(), withProgram(t.overview()), "\nEach command has --help.\n")
	})
	serve := t.root.RunE
	t.root.RunE = func(c *cobra.Command, args []string) error {
		if len(args) == 0 {
			return c.Help()
		}
		return serve(c, args)
	}
}

func printVersion(c *cobra.Command) {
	_, _ = fmt.Fprintln(c.OutOrStdout(), "rbacgate", version.String())
}
