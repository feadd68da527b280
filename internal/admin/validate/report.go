package validate

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/rbacgate/rbacgate/internal/problem"
)

// report judges each gate in the set, and prints the verdicts as they come. It returns nil only if every one will start.
func report(w io.Writer, s *set, compile Compile) error {
	text := bufio.NewWriter(w)
	var start, stop, unknown int
	compared := false
	for c := range s.gates() {
		v := judge(c, compile)
		var outcome string
		switch {
		case len(v.problems) > 0:
			outcome, stop = "will not start", stop+1
		case len(v.unknowns) > 0:
			outcome, unknown = "cannot tell", unknown+1
		default:
			outcome, start = "will start", start+1
		}
		fmt.Fprintf(text, "%s: %s\n", oneLine(c.String()), outcome)
		v.details(text)
		compared = compared || v.flagListener() != nil
	}
	if start+stop+unknown == 0 {
		return fmt.Errorf("found no kube-rbac-proxy or rbacgate container; objects read: %d", s.objects)
	}
	if compared {
		fmt.Fprintf(text, "These differences from kube-rbac-proxy depend on callers and upstreams, and can touch any gate:\n  %s\n"+
			"docs/configuration.md explains each difference by its name.\n\n", strings.Join(general(), ", "))
	}
	fmt.Fprintf(text, "With rbacgate's image: %d will start, %d will not, %d unknown.\n", start, stop, unknown)

	switch err := text.Flush(); {
	case err != nil:
		return err
	case stop > 0:
		return errors.New("not every container will start")
	case unknown > 0:
		return ErrUnknown
	}
	return nil
}

func (v *verdict) details(text io.Writer) {
	line := func(label, content string) { fmt.Fprintf(text, "  %s: %s\n", label, oneLine(content)) }
	list := func(label string, problems []problem.Problem) {
		for _, p := range problems {
			fix := p.Fix
			p.Fix = ""
			if line(label, p.String()); fix != "" {
				line("  fix", fix)
			}
		}
	}
	list("problem", v.problems)
	list("unknown", v.unknowns)
	list("warning", v.warnings)
	if len(v.unread) > 0 {
		line("not read", strings.Join(v.unread, ", "))
	}
	if listener := v.flagListener(); listener != nil {
		for _, d := range v.differences(listener) {
			if d.touches {
				line("differs", d.name+": "+d.note)
			}
		}
	}
	fmt.Fprintln(text)
}

// oneLine keeps a manifest's text from forging a line, or steering the terminal.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
