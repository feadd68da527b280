// Package flags holds a command's flags in groups, and declares those that say what a
// gate serves. It is apart from package main so that tests can describe a gate by its
// flags. It reads nothing but its arguments.
package flags

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rbacgate/rbacgate/internal/problem"
)

const helpWidth = 110

// Set is one command's flags, in the groups that its help shows.
type Set struct {
	command *cobra.Command
	groups  []*pflag.FlagSet
	// parsed, if set, is called when Parse has set the flags.
	parsed func()
}

// Of returns an empty set for command.
func Of(command *cobra.Command) *Set {
	// As in Kubernetes' own programs, --log_dir is --log-dir.
	command.Flags().SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	// cobra would stop at the first mistake, so the command calls Parse itself.
	command.DisableFlagParsing = true
	return &Set{command: command}
}

// Group returns the flags shown under title, and makes the group on first use.
func (s *Set) Group(title string) *pflag.FlagSet {
	if i := slices.IndexFunc(s.groups, func(group *pflag.FlagSet) bool { return group.Name() == title }); i >= 0 {
		return s.groups[i]
	}
	group := pflag.NewFlagSet(title, pflag.ContinueOnError)
	group.SortFlags = false
	s.groups = append(s.groups, group)
	return group
}

// Attach gives the command the flags of every group, once they are declared.
func (s *Set) Attach() {
	for _, group := range s.groups {
		s.command.Flags().AddFlagSet(group)
	}
	s.command.InitDefaultHelpFlag()
}

// Help describes the flags, group by group.
func (s *Set) Help() string {
	var help strings.Builder
	for _, group := range s.groups {
		if group.HasAvailableFlags() {
			fmt.Fprintf(&help, "\n%s:\n%s", group.Name(), group.FlagUsagesWrapped(helpWidth))
		}
	}
	return help.String()
}

// Changed reports whether the command line set the flag.
func (s *Set) Changed(name string) bool { return s.command.Flags().Changed(name) }

// Value returns a flag's value as text.
func (s *Set) Value(name string) string { return s.command.Flag(name).Value.String() }

// Given returns the names of the flags that the command line set.
func (s *Set) Given() (names []string) {
	s.command.Flags().Visit(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	return names
}

// Parse sets the flags from args, and returns up to maxOperands other words. It hands
// pflag one flag at a time, so that every mistake gets to problems. Its only error is
// pflag.ErrHelp, which makes cobra print the help.
func (s *Set) Parse(args []string, maxOperands int, problems *problem.List) (operands []string, err error) {
	// After a mistake, the words up to the next flag are part of it, and may be secret.
	previous, astray, onlyOperands := "", false, false
	for ; len(args) > 0; previous, args = args[0], args[1:] {
		switch word := args[0]; {
		case word == "": // what a template leaves of an optional flag
		case onlyOperands || word == "-" || word[0] != '-':
			if astray {
				continue
			}
			if fix := s.strayFix(previous, word, len(operands) < maxOperands); fix != "" {
				problems.AddAs(problem.Unparsed, "argument", word, "not expected", fix)
				astray = true
			} else {
				operands = append(operands, word)
			}
		case word == "--":
			onlyOperands = true
		case slices.Contains([]string{"-h", "-help", "--help", "--help=true"}, word):
			return nil, pflag.ErrHelp
		default:
			var mistake *problem.Problem
			args, mistake = s.parseFlag(args)
			if astray = mistake != nil; astray {
				problems.Append(*mistake)
			}
		}
	}
	s.command.Flags().Visit(func(flag *pflag.Flag) {
		if name := problem.FindVariable(flag.Value.String()); name != "" && !passesFlagOn(flag) {
			problems.WarnAs(problem.Variable, "--"+flag.Name, name,
				"is taken literally; Kubernetes expands only $(NAME), and only if the container's env defines NAME")
		}
	})
	if s.parsed != nil {
		s.parsed()
	}
	return operands, nil
}

// passesFlagOn is true of a flag such as --sidecar-arg, whose value is another program's flag.
func passesFlagOn(flag *pflag.Flag) bool { return strings.HasSuffix(flag.Name, "-arg") }

// parseFlag sets the flag that args start with. The rest starts with the last word that it took.
func (s *Set) parseFlag(args []string) (rest []string, mistake *problem.Problem) {
	all, word := s.command.Flags(), args[0]
	if name, _, _ := strings.Cut(word[1:], "="); len(name) > 1 && all.Lookup(name) != nil {
		// pflag would read -output as -o with the value "utput".
		return args, unparsed("-"+name, "", "has only one hyphen", "write --"+name)
	}
	err := all.Parse(args[:1])
	// pflag would take any next word, and so read "--patches-dir --dry-run" as a real run.
	if lacking, ok := errors.AsType[*pflag.ValueRequiredError](err); ok && len(args) > 1 &&
		(passesFlagOn(lacking.GetFlag()) || !strings.HasPrefix(args[1], "--") && args[1] != "=") {
		args, err = args[1:], all.Parse(args[:2])
	}
	if err == nil {
		return args, nil
	}
	return args, s.explain(word, err)
}
