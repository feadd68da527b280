// Package problem collects all that is wrong with a command's settings and files,
// so that one run reports every mistake with its fix. It touches nothing.
package problem

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Code is the kind of a problem. Programs branch on it, and never on the text.
type Code string

// The codes that packages share.
const (
	// Invalid is any problem that has no code of its own.
	Invalid Code = "Invalid"
	// Unparsed is a word of the command line that was not understood.
	Unparsed Code = "Unparsed"
	// Missing is a setting that is needed, and was not given.
	Missing Code = "Missing"
	// Template is one that has more than text and {{ .Value }}.
	Template Code = "Template"
	// Variable is a $(NAME) that nothing has expanded. It is the problem's Value.
	Variable Code = "Variable"
)

// Problem is one mistake or, with no Fix, a warning.
type Problem struct {
	// Key names the setting as the user does: "--upstream", or "listeners[0].name" in File.
	Key  string
	Code Code
	// Value is what the user wrote there. It is empty if that was nothing, or may be secret.
	Value     string
	Text, Fix string

	File string
	Line int
}

// Where returns the key, after its file and line if it has them.
func (p Problem) Where() string {
	if p.File == "" {
		return p.Key
	}
	return strings.TrimSuffix(fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Key), ": ")
}

// String quotes the value, which keeps control characters from the terminal.
func (p Problem) String() string {
	text := p.Where()
	if p.Value != "" {
		text += fmt.Sprintf("=%q", p.Value)
	}
	text += ": " + p.Text
	if p.Fix != "" {
		text += "\n    fix: " + p.Fix
	}
	return text
}

// List holds problems and warnings in the order they were found. The zero value is empty.
type List struct {
	errors, warnings []Problem
	// unparsed has the keys of the Unparsed problems.
	unparsed []string
}

// Add records an Invalid problem.
func (l *List) Add(key, value, text, fix string) { l.AddAs(Invalid, key, value, text, fix) }

// AddAs records a problem of another kind.
func (l *List) AddAs(code Code, key, value, text, fix string) {
	l.Append(Problem{Key: key, Code: code, Value: value, Text: text, Fix: fix})
}

// Append records p, unless it may only follow from a word that was not understood:
// that word may be the missing setting, and has left its own with a value that nobody gave.
func (l *List) Append(p Problem) {
	if p.Code == Unparsed {
		l.unparsed = append(l.unparsed, p.Key)
	} else if p.Code == Missing && p.File == "" && len(l.unparsed) > 0 || slices.Contains(l.unparsed, p.Key) {
		return
	}
	l.errors = append(l.errors, p)
}

// Warn records something that works, though probably not as the user means.
func (l *List) Warn(key, value, text string) { l.WarnAs(Invalid, key, value, text) }

// WarnAs records a warning of another kind.
func (l *List) WarnAs(code Code, key, value, text string) {
	l.AppendWarning(Problem{Key: key, Code: code, Value: value, Text: text})
}

// AppendWarning records p as a warning.
func (l *List) AppendWarning(p Problem) { l.warnings = append(l.warnings, p) }

// Errors returns the problems that stop a command.
func (l *List) Errors() []Problem { return slices.Clone(l.errors) }

// Warnings returns those that do not.
func (l *List) Warnings() []Problem { return slices.Clone(l.warnings) }

// Err returns an *Error, or nil if there are only warnings.
func (l *List) Err() error {
	if len(l.errors) == 0 {
		return nil
	}
	return &Error{l.Errors()}
}

// Error means that a command did nothing, because its input was wrong.
type Error struct{ Problems []Problem }

func (e *Error) Error() string {
	var text strings.Builder
	if len(e.Problems) == 1 {
		text.WriteString("1 problem:")
	} else {
		fmt.Fprintf(&text, "%d problems:", len(e.Problems))
	}
	for _, p := range e.Problems {
		fmt.Fprintf(&text, "\n  %s", p)
	}
	return text.String()
}

var variable = regexp.MustCompile(`\$(\([\w.-]+\)|\{[\w:.-]+\}|[A-Z_][A-Z0-9_]+)`)

// FindVariable returns the first $(NAME), ${NAME} or $NAME in text, or "".
func FindVariable(text string) string { return variable.FindString(text) }
