// Package cli gives every subcommand the same manners: flags grouped by topic,
// help with an example, and all input errors reported together with their fixes.
package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rbacgate/rbacgate/internal/problem"
)

// ErrHelp is returned by Parse after it printed the help text.
var ErrHelp = pflag.ErrHelp

const helpWidth = 110

// Variable is problem.FindVariable.
func Variable(text string) string { return problem.FindVariable(text) }

// Flags is one command's flags.
type Flags struct {
	command string
	about   string
	groups  []*pflag.FlagSet
	parsed  *pflag.FlagSet
}

// NewFlags starts the flags of a command such as "rbacgate approver". The about
// text opens its help: what it does, its usage line and an example.
func NewFlags(command, about string) *Flags {
	return &Flags{command: command, about: about}
}

// Group returns the flag set shown under title, and makes it on first use.
func (f *Flags) Group(title string) *pflag.FlagSet {
	for _, group := range f.groups {
		if group.Name() == title {
			return group
		}
	}
	group := pflag.NewFlagSet(title, pflag.ContinueOnError)
	group.SortFlags = false
	f.groups = append(f.groups, group)
	return group
}

// Parse sets the flags from args and returns the positional arguments, of which
// there may be maxArgs. Every unknown flag, bad value and surplus argument goes
// to problems, which then leaves out what may only follow from it. For --help,
// or a shell's request to complete a flag, it writes to stdout and returns ErrHelp.
func (f *Flags) Parse(args []string, maxArgs int, stdout io.Writer, problems *Problems) ([]string, error) {
	f.parsed = pflag.NewFlagSet(f.command, pflag.ContinueOnError)
	f.parsed.SetOutput(io.Discard)
	f.parsed.Usage = func() {}
	// As in Kubernetes' own programs, --log_dir is --log-dir.
	f.parsed.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	for _, group := range f.groups {
		f.parsed.AddFlagSet(group)
	}

	words, positional := f.understood(args, maxArgs, problems)
	err := f.parsed.ParseAll(words, func(flag *pflag.Flag, value string) error {
		f.set(flag, value, problems)
		return nil
	})
	if errors.Is(err, pflag.ErrHelp) {
		_, _ = io.WriteString(stdout, f.Help())
		return nil, ErrHelp
	}
	if err != nil {
		problems.AddAs(problem.Unparsed, "command line", "", err.Error(), f.seeHelp())
	}
	return positional, nil
}

func (f *Flags) set(flag *pflag.Flag, value string, problems *Problems) {
	if name := Variable(value); name != "" && !strings.HasSuffix(flag.Name, "-arg") {
		problems.WarnAs(problem.Variable, "--"+flag.Name, name, "is taken literally; Kubernetes expands only $(NAME), and only if the container's env defines NAME")
	}
	before := flag.Value.String()
	if err := f.parsed.Set(flag.Name, value); err != nil {
		if flag.Value.String() != before {
			// pflag zeroes a number that it cannot read, which would be reported as too small.
			_ = flag.Value.Set(before)
		}
		problems.AddAs(problem.Unparsed, "--"+flag.Name, value, "not a valid "+flag.Value.Type(), validExample(flag, f.seeHelp()))
	}
}

func (f *Flags) seeHelp() string {
	return "see " + strings.Replace(f.command, "rbacgate", Program(), 1) + " --help"
}

func validExample(flag *pflag.Flag, fallback string) string {
	switch kind := flag.Value.Type(); {
	case kind == "duration":
		return "give a number with a unit, such as 30s, 5m or 24h"
	case kind == "bool":
		return "give true or false"
	case kind == "int32Slice":
		return "give numbers joined by commas; " + fallback
	case strings.Contains(kind, "int"), strings.Contains(kind, "float"):
		return "give a number, such as " + flag.DefValue
	default:
		return fallback
	}
}

// Changed reports whether the command line set the flag.
func (f *Flags) Changed(name string) bool { return f.parsed.Changed(name) }

// Value returns a flag's value as text.
func (f *Flags) Value(name string) string { return f.parsed.Lookup(name).Value.String() }

// Given returns the names of the flags that the command line set.
func (f *Flags) Given() (names []string) {
	f.parsed.Visit(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	return names
}

// Help returns the about text followed by each group's flags.
func (f *Flags) Help() string {
	var help strings.Builder
	help.WriteString(WithProgram(strings.TrimSpace(f.about)) + "\n")
	for _, group := range f.groups {
		if group.HasAvailableFlags() {
			fmt.Fprintf(&help, "\n%s:\n%s", group.Name(), group.FlagUsagesWrapped(helpWidth))
		}
	}
	return help.String()
}
