package check

import (
	"cmp"
	"fmt"
	"slices"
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

// status is the verdict on a step or a finding. Only statusFail fails a run.
type status string

const (
	statusOK      status = "ok"
	statusWarn    status = "warn"
	statusFail    status = "fail"
	statusSkip    status = "skip"
	statusUnknown status = "unknown"
)

// word is the status in text, where a failure stands out.
func (s status) word() string {
	if s == statusFail {
		return "FAIL"
	}
	return string(s)
}

// failure is why a step failed, and what to do about it.
type failure struct {
	step     step
	cause    string
	advice   string
	commands []string
}

// at returns a copy of a failure, which may be nil, as the cause of a symptom at a step.
func (f *failure) at(s step, symptom string) *failure {
	if f == nil {
		return nil
	}
	f = f.after(symptom + "; ")
	f.step = s
	return f
}

// after returns a copy whose cause starts with text.
func (f *failure) after(text string) *failure {
	return &failure{f.step, text + f.cause, f.advice, slices.Clone(f.commands)}
}

func (f *failure) fix() []string {
	lines := []string{"  fix: " + f.advice}
	for _, c := range f.commands {
		lines = append(lines, "    $ "+c)
	}
	return lines
}

// finding is about the cluster, and no one target.
type finding struct {
	id, title string // for programs, and for people
	status    status
	failure   *failure
}

func (f finding) String() string {
	return paragraph(append([]string{f.title, "  " + f.status.word() + "  " + f.failure.cause}, f.failure.fix()...))
}

// report is the outcome for one target. A step with no detail was not reached.
type report struct {
	target  target
	passed  [steps]string
	failure *failure
	// skipped says why the last steps were left out, though nothing failed.
	skipped string
	// outOfReach marks a failure that shows only that the way from here to a pod is closed.
	outOfReach bool
}

// kind is the same for targets that fail at one step and need the same cure.
func (r report) kind() string {
	if r.failure == nil {
		return "ok"
	}
	return fmt.Sprintf("%s: %s", r.failure.step, r.failure.advice)
}

// brief is the report as one line.
func (r report) brief() string {
	if r.failure == nil {
		return paragraph([]string{"ok    " + r.target.String()})
	}
	return paragraph([]string{fmt.Sprintf("FAIL  %s: %s: %s", r.target, r.failure.step, r.failure.cause)})
}

func (r report) at(s step) (verdict status, detail string) {
	switch {
	case r.failure != nil && r.failure.step == s:
		return statusFail, r.failure.cause
	case r.passed[s] == "":
		return statusSkip, cmp.Or(r.skipped, "not reached")
	}
	return statusOK, r.passed[s]
}

func (r report) String() string {
	lines := []string{r.target.String()}
	for s := range steps {
		verdict, detail := r.at(s)
		lines = append(lines, fmt.Sprintf("  %-4s  %-14s  %s", verdict.word(), s, detail))
	}
	if r.failure != nil {
		lines = append(lines, r.failure.fix()...)
	}
	return paragraph(lines)
}

func paragraph(lines []string) string {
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
