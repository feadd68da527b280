package check

import (
	"fmt"
	"strings"
	"unicode"
)

// step is one of the five things that a scrape needs, in the order it needs them.
type step int

const (
	reach step = iota
	trust
	authentication
	authorization
	upstream
	steps
)

func (s step) String() string {
	return [steps]string{"reach", "trust", "authentication", "authorization", "upstream"}[s]
}

// failure is why a step failed, and what to do about it.
type failure struct {
	step     step
	cause    string
	advice   string
	commands []string
}

// report is the outcome for one target. A step with no detail was not reached.
type report struct {
	title   string
	passed  [steps]string
	failure *failure
}

func (r report) String() string {
	lines := []string{r.title}
	for s := range steps {
		verdict, detail := "ok", r.passed[s]
		if r.failure != nil && r.failure.step == s {
			verdict, detail = "FAIL", r.failure.cause
		} else if detail == "" {
			verdict, detail = "skip", "not reached"
		}
		lines = append(lines, fmt.Sprintf("  %-4s  %-14s  %s", verdict, s, detail))
	}
	if r.failure != nil {
		lines = append(lines, "  fix: "+r.failure.advice)
		for _, c := range r.failure.commands {
			lines = append(lines, "    $ "+c)
		}
	}
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n") + "\n"
}

// printable keeps what a server or an object said from forging a line or driving the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
