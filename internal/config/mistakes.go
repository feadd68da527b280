package config

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/rbacgate/rbacgate/internal/problem"
)

// parameter matches what routers and templates fill in: {ns}, {{ .Value }}, <ns> and /:ns.
var parameter = regexp.MustCompile(`\{+[^{}]*\}*|<[\w:-]+>|/:[A-Za-z]\w*`)

// warnOfPlaceholder reports text that its writer expected to be filled in.
func (v *value) warnOfPlaceholder(text string) {
	if variable := problem.FindVariable(text); variable != "" {
		v.problems.AppendWarning(v.problem(problem.Variable, variable, "is taken literally, since the gate expands no variables", ""))
	} else {
		v.warnOfParameter(text)
	}
}

func (v *value) warnOfParameter(text string) {
	if found := parameter.FindString(text); found != "" && problem.FindVariable(text) == "" {
		v.warn(found, "is taken literally, and not as a placeholder")
	}
}

// exactText is text that is compared whole, where its writer may expect a wildcard.
func (v *value) exactText() string {
	text := v.text()
	if strings.Contains(text, "*") {
		v.warn(text, "* is taken literally, and not as a wildcard")
	}
	return text
}

// meantAttribute returns the key of resourceAttributes that an unknown key is a near miss of, or "".
func meantAttribute(unknown string) string {
	switch letters(unknown) {
	case "resourcerequest": // a key of static rules, which is implied here
		return ""
	case "ns":
		return "namespace"
	}
	// In this order, subresources is not taken for resource, nor resourceName.
	return meantKey(unknown, []string{"subresource", "apiGroup", "apiVersion", "namespace", "name", "resource"})
}

// meantKey returns the first of keys that unknown is a typo, an abbreviation, a plural or a compound of, or "".
func meantKey(unknown string, keys []string) string {
	unknown = letters(unknown)
	for _, key := range keys {
		lower := strings.ToLower(key)
		if strings.Contains(unknown, lower) || len(unknown) >= 3 && strings.HasPrefix(lower, unknown) ||
			withinEdits([]rune(unknown), []rune(lower), len(key)/4) {
			return key
		}
	}
	return ""
}

// letters returns those of text, in lower case.
func letters(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, text)
}

// withinEdits reports whether so many insertions, deletions, changes and swaps turn a into b.
func withinEdits(a, b []rune, edits int) bool {
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if len(a) == 0 || len(b) == 0 || edits == 0 {
		return max(len(a), len(b)) <= edits
	}
	edits--
	swapped := len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0]
	return withinEdits(a[1:], b, edits) || withinEdits(a, b[1:], edits) || withinEdits(a[1:], b[1:], edits) ||
		swapped && withinEdits(a[2:], b[2:], edits)
}
