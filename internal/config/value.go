package config

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rbacgate/rbacgate/internal/problem"
)

// source is one YAML or JSON file or, with no name, the command line.
type source struct {
	file     string
	problems *problem.List
	anyCase  bool
}

// value is what a source has at a key, such as "listeners[0].name" or "--upstream".
type value struct {
	*source
	key  string
	line int
	// node is nil if the key is left out, and for a flag.
	node *yaml.Node
	// invalid says that this value or one above it is refused already, so that more complaints are noise.
	invalid bool
}

// flag lets a check that flags and files share report on a flag.
func (c *compiler) flag(key string) *value {
	return &value{source: &source{problems: c.problems}, key: key}
}

func (v *value) child(key string, line int, node *yaml.Node) *value {
	return &value{v.source, strings.TrimPrefix(v.key+key, "."), line, node, v.invalid}
}

func (v *value) given() bool { return v.node != nil }
func (v *value) null() bool  { return v.given() && v.node.ShortTag() == "!!null" }
func (v *value) set() bool   { return v.given() && !v.null() }

func (v *value) problem(code problem.Code, written, text, fix string) problem.Problem {
	return problem.Problem{File: v.file, Line: v.line, Key: v.key, Code: code, Value: written, Text: text, Fix: fix}
}

func (v *value) String() string { return v.problem("", "", "", "").Where() }

// fail reports a problem, unless it only follows from another.
func (v *value) fail(written, text, fix string) { v.failAs(problem.Invalid, written, text, fix) }

func (v *value) failAs(code problem.Code, written, text, fix string) {
	if !v.invalid {
		v.problems.Append(v.problem(code, written, text, fix))
	}
	v.invalid = true
}

func (v *value) warn(written, text string) {
	v.problems.AppendWarning(v.problem(problem.Invalid, written, text, ""))
}
