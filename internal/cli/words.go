package cli

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rbacgate/rbacgate/internal/problem"
)

// flagLike takes a word apart as a flag, however it was typed or pasted: what
// stands in front, the name, and what ends the name.
var flagLike = regexp.MustCompile(`^([\s\pZ\p{Pd}"'\\]*)([\w.-]*)(.?)`)

// understood returns the words that pflag will accept, and reports each mistake
// among the others once. pflag itself would stop at the first.
func (f *Flags) understood(args []string, maxArgs int, problems *Problems) (flags, positional []string) {
	// astray is set after a mistake, since the words up to the next flag are part of it.
	astray := false
	var previous *pflag.Flag
	operand := func(word string) {
		switch {
		case word == "", astray: // a template leaves "" of an unset optional flag
		case len(positional) < maxArgs && !isSwitchValue(previous, word):
			positional = append(positional, word)
		default:
			problems.AddAs(problem.Unparsed, "argument", word, "not expected", f.strayFix(previous, word))
			astray = true
		}
	}

	for i := 0; i < len(args); i++ {
		word := args[i]
		if word == "--" {
			for _, word := range args[i+1:] {
				operand(word)
			}
			break
		}
		flag, hasValue := f.lookup(word)
		switch {
		case slices.Contains([]string{"-h", "-help", "--help"}, word) || strings.HasPrefix(word, "--help="):
			return []string{"--help"}, nil
		case flag == nil && f.reportMisspelt(word, problems):
			astray = true
		case flag == nil:
			operand(word)
		case hasValue || flag.NoOptDefVal != "":
			flags, astray = append(flags, word), false
		// The value of a flag such as --sidecar-arg is itself a flag.
		case i+1 == len(args) || strings.HasPrefix(args[i+1], "--") && !strings.HasSuffix(flag.Name, "-arg"):
			problems.AddAs(problem.Unparsed, word, "", "needs a value", "write --"+flag.Name+"=VALUE")
		case strings.HasPrefix(args[i+1], "=") && len(word) > 2:
			problems.AddAs(problem.Unparsed, word, "", "has a space before its =", "write --"+flag.Name+"=VALUE")
			i, astray = i+1, true
		default:
			i++
			flags, astray = append(flags, word, args[i]), false
		}
		previous = flag
	}
	return flags, positional
}

// lookup returns the flag that word gives, or nil, and whether word holds its value too.
func (f *Flags) lookup(word string) (flag *pflag.Flag, hasValue bool) {
	name, _, hasValue := strings.Cut(word, "=")
	if long, ok := strings.CutPrefix(name, "--"); ok {
		return f.parsed.Lookup(long), hasValue
	}
	// -output is a mistake for --output, and not -o with the value "utput".
	if len(name) < 2 || name[0] != '-' || len(name) > 2 && f.parsed.Lookup(name[1:]) != nil {
		return nil, false
	}
	return f.parsed.ShorthandLookup(name[1:2]), len(word) > 2
}

// reportMisspelt reports word if it was meant as a flag. It leaves out the value, which may be a secret.
func (f *Flags) reportMisspelt(word string, problems *Problems) bool {
	parts := flagLike.FindStringSubmatch(word)
	front, name, end := parts[1], parts[2], parts[3]
	flag := f.parsed.Lookup(name)
	switch typed := front + name; {
	case flag != nil && front == "--":
		problems.AddAs(problem.Unparsed, typed, "", "is not followed by = and its value", "write --"+flag.Name+"=VALUE")
	case flag != nil && (front != "" || end == "="):
		problems.AddAs(problem.Unparsed, typed, "", "does not start with two plain hyphens", "write --"+flag.Name)
	case name == "" || strings.Trim(front, ` "'\`) == "":
		return false
	default:
		fix, meant := f.seeHelp(), Closest(name, f.names())
		if meant != "" {
			fix = "did you mean --" + meant + "?"
		}
		problems.AddAs(problem.Unparsed, typed, "", "unknown flag", fix)
	}
	return true
}

func (f *Flags) names() []string {
	names := []string{"help"}
	f.parsed.VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			names = append(names, flag.Name)
		}
	})
	return names
}

func isSwitchValue(flag *pflag.Flag, word string) bool {
	return flag != nil && flag.NoOptDefVal != "" && (word == "true" || word == "false")
}

// strayFix says what to do about a word that is no flag, and that came after previous, which may be nil.
func (f *Flags) strayFix(previous *pflag.Flag, word string) string {
	switch {
	case isSwitchValue(previous, word):
		return "write --" + previous.Name + "=" + word
	case f.parsed.Lookup(word) != nil:
		return "did you mean --" + word + "?"
	case f.parsed.Lookup("filename") != nil && manifestLike.MatchString(word):
		return "put -f before each file of manifests"
	case previous != nil && strings.HasSuffix(previous.Value.Type(), "Slice"):
		return "if it belongs to --" + previous.Name + ", join the values with commas and no spaces"
	default:
		return "write flags as --name=value; " + f.seeHelp()
	}
}

var manifestLike = regexp.MustCompile(`^-$|\.(yaml|yml|json)$`)
