package flags

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rbacgate/rbacgate/internal/problem"
)

func unparsed(key, value, text, fix string) *problem.Problem {
	return &problem.Problem{Key: key, Code: problem.Unparsed, Value: value, Text: text, Fix: fix}
}

// flagName matches a word up to its value, which an unknown flag's message leaves out: it may be secret.
var flagName = regexp.MustCompile(`^-*[\w.-]*`)

// explain gives pflag's error about word a fix.
func (s *Set) explain(word string, err error) *problem.Problem {
	if lacking, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		key := "--" + lacking.GetFlag().Name
		return unparsed(key, "", "needs a value", "write "+key+"=VALUE")
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		flag := invalid.GetFlag()
		return unparsed("--"+flag.Name, invalid.GetValue(), "not a valid "+flag.Value.Type(), s.valueFix(flag))
	}
	key := flagName.FindString(word)
	name := strings.TrimLeft(key, "-")
	if s.command.Flag(name) != nil {
		return unparsed(key, "", "is not written as a flag and its value", "write --"+name+"=VALUE")
	}
	if meant := s.suggestions(name); len(meant) > 0 {
		return unparsed(key, "", "unknown flag", "did you mean --"+strings.Join(meant, " or --")+"?")
	}
	return unparsed(key, "", "unknown flag", s.SeeHelp())
}

// SeeHelp is the fix when there is no better one.
func (s *Set) SeeHelp() string { return "see " + s.command.CommandPath() + " --help" }

// suggestions borrows cobra's, which it makes only among commands.
func (s *Set) suggestions(name string) []string {
	if len(name) < 3 {
		return nil
	}
	known := cobra.Command{SuggestionsMinimumDistance: 2}
	s.command.Flags().VisitAll(func(flag *pflag.Flag) {
		known.AddCommand(&cobra.Command{Use: flag.Name, Hidden: flag.Hidden, Run: func(*cobra.Command, []string) {}})
	})
	return known.SuggestionsFor(name)
}

func (s *Set) valueFix(flag *pflag.Flag) string {
	switch kind := flag.Value.Type(); {
	case kind == "duration":
		return "give a number with a unit, such as 30s, 5m or 24h"
	case kind == "bool":
		return "give true or false"
	case kind == "int32Slice":
		return "give numbers joined by commas; " + s.SeeHelp()
	case strings.Contains(kind, "int"), strings.Contains(kind, "float"):
		return "give a number, such as " + flag.DefValue
	default:
		return s.SeeHelp()
	}
}

// strayFix says what to do about a word that is no flag, or "" if it is an operand that there is room for.
func (s *Set) strayFix(previous, word string, room bool) string {
	before := s.command.Flag(strings.TrimLeft(flagName.FindString(previous), "-"))
	switch {
	case before != nil && before.NoOptDefVal != "" && (word == "true" || word == "false"):
		return "write --" + before.Name + "=" + word
	case room:
		return ""
	case s.command.Flag("filename") != nil && (word == "-" || slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(word))):
		return "put -f before each file of manifests"
	case before != nil && strings.HasSuffix(before.Value.Type(), "Slice"):
		return "if it belongs to --" + before.Name + ", join the values with commas and no spaces"
	default:
		return "write flags as --name=value, with two plain hyphens; " + s.SeeHelp()
	}
}
