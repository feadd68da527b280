package yamledit

import (
	"bytes"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const byteOrderMark = "\ufeff"

// text is a document as lines. Each keeps its carriage return, if it has one.
type text struct {
	mark    string // the byte order mark, which the parser does not count as a column
	lineEnd string // what new lines end with, before the newline
	lines   []string
	err     error // set when the lines do not match what the parser reported
}

// entry is one key of a block mapping with its value, or one item of a block list.
type entry struct {
	first, end int    // it takes lines[first:end]
	lead       string // what precedes it on its first line: spaces, and dashes of enclosing lists
}

func newText(data []byte) *text {
	t := &text{}
	rest, marked := bytes.CutPrefix(data, []byte(byteOrderMark))
	if marked {
		t.mark = byteOrderMark
	}
	t.lines = strings.Split(string(rest), "\n")
	if strings.HasSuffix(t.lines[0], "\r") {
		t.lineEnd = "\r"
	}
	return t
}

func (t *text) bytes() []byte { return []byte(t.mark + strings.Join(t.lines, "\n")) }

func (t *text) keyEntry(key *yaml.Node) entry {
	return t.entryAt(key.Line-1, key.Column-1, true)
}

func (t *text) itemEntry(list, item *yaml.Node) entry {
	line, column := min(item.Line, len(t.lines))-1, list.Column-1
	// The dash may stand alone, above the item.
	for line > 0 && (!isContent(t.lines[line]) || !hasDashAt(t.lines[line], column)) {
		line--
	}
	return t.entryAt(line, column, false)
}

// entryAt finds where an entry ends: at its last line of content that is
// indented further. A key's list may also stand at the key's own column.
func (t *text) entryAt(first, column int, isKey bool) entry {
	if first >= len(t.lines) || column > len(t.lines[first]) {
		t.err = errLayout
		return entry{}
	}
	e := entry{first: first, end: first + 1, lead: t.lines[first][:column]}
	for i := first + 1; i < len(t.lines); i++ {
		line := t.lines[i]
		if !isContent(line) {
			continue
		}
		indent := len(line) - len(strings.TrimLeft(line, " "))
		ownList := isKey && indent == column && hasDashAt(line, column)
		if indent <= column && !ownList {
			break
		}
		e.end = i + 1
	}
	return e
}

// insert puts value, a mapping or list of one entry, before entries[at]. It
// goes right after the entry before, since a comment belongs to what follows it.
func (t *text) insert(entries []entry, at int, value any) {
	if at > 0 {
		before := entries[at-1]
		t.lines = slices.Insert(t.lines, before.end, t.render(value, blank(before.lead))...)
		return
	}
	next := entries[0]
	line := next.first
	if next.lead == blank(next.lead) {
		for line > 0 && isComment(t.lines[line-1]) {
			line--
		}
	}
	t.setLead(next, blank(next.lead))
	t.lines = slices.Insert(t.lines, line, t.render(value, next.lead)...)
}

func (t *text) remove(entries []entry, at int) {
	if at == 0 && len(entries) > 1 && len(entries[0].lead) == len(entries[1].lead) {
		t.setLead(entries[1], entries[0].lead)
	}
	t.splice(entries[at], nil)
}

func (t *text) replace(e entry, value any) { t.splice(e, t.render(value, e.lead)) }

// splice puts lines in the place of e, and keeps the comment lines that were in it.
func (t *text) splice(e entry, lines []string) {
	for _, line := range t.lines[e.first:e.end] {
		if isComment(line) {
			lines = append(lines, line)
		}
	}
	t.lines = slices.Replace(t.lines, e.first, e.end, lines...)
}

func (t *text) setLead(e entry, lead string) {
	t.lines[e.first] = lead + t.lines[e.first][len(e.lead):]
}

func (t *text) render(value any, lead string) []string {
	data, err := Marshal(value)
	if err != nil {
		t.err = err
	}
	var lines []string
	for line := range strings.Lines(string(data)) {
		lines = append(lines, lead+strings.TrimSuffix(line, "\n")+t.lineEnd)
		lead = blank(lead)
	}
	return lines
}

func blank(lead string) string { return strings.Repeat(" ", len(lead)) }

func isComment(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), "#") }

func isContent(line string) bool { return strings.TrimSpace(line) != "" && !isComment(line) }

func hasDashAt(line string, column int) bool {
	if column >= len(line) || line[column] != '-' {
		return false
	}
	return column+1 == len(line) || strings.ContainsRune(" \t\r", rune(line[column+1]))
}
