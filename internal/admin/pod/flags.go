package pod

import (
	"encoding/csv"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Flags holds every value that a command line gives each long flag, in order, under
// the flag's name with no leading hyphens. A flag with no value has "true".
type Flags map[string][]string

// FlagsOf reads a container's command and arguments as they are written, with
// $(NAME) left in. It takes nil for a container that has none.
func FlagsOf(c *corev1.Container) Flags {
	if c == nil {
		return Flags{}
	}
	return ParseFlags(slices.Concat(c.Command, c.Args))
}

// ParseFlags reads --name=value and --name value as the gate and Kubernetes' own
// programs do, to which --node_ip is --node-ip. It judges nothing: a program that is
// given a bad flag does not start, and is reported as that.
func ParseFlags(words []string) Flags {
	words = withScriptsSplit(words)
	flags := Flags{}
	for i, word := range words {
		word, isFlag := strings.CutPrefix(word, "--")
		name, value, hasValue := strings.Cut(word, "=")
		switch {
		case !isFlag || name == "":
			continue
		case hasValue:
		case i+1 < len(words) && (words[i+1] == "-" || !strings.HasPrefix(words[i+1], "-")):
			value = words[i+1]
		default:
			value = "true"
		}
		name = strings.ReplaceAll(name, "_", "-")
		flags[name] = append(flags[name], value)
	}
	return flags
}

var scriptFlag = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)

// withScriptsSplit opens what follows `sh -c`, in which some distributions start a component.
func withScriptsSplit(words []string) []string {
	at := slices.IndexFunc(words, scriptFlag.MatchString) + 1
	if at == 0 {
		return words
	}
	return slices.Concat(words[:at], strings.Fields(strings.Join(words[at:], " ")))
}

// Has reports whether the flag is given.
func (f Flags) Has(name string) bool { return len(f[name]) > 0 }

// Value returns the value that counts, which is the last, or "".
func (f Flags) Value(name string) string { return f.ValueOr(name, "") }

// ValueOr is Value for a flag that has a default.
func (f Flags) ValueOr(name, fallback string) string {
	if values := f[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return fallback
}

// Bool returns the value of a switch that is off by default.
func (f Flags) Bool(name string) bool {
	on, _ := strconv.ParseBool(f.Value(name))
	return on
}

// List returns the items of a flag that can be repeated, and whose values are joined by commas.
func (f Flags) List(name string) (items []string) {
	for _, value := range f[name] {
		record, _ := csv.NewReader(strings.NewReader(value)).Read() // as pflag does
		items = append(items, record...)
	}
	return items
}
