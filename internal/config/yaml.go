package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Limits on a file: its values with the aliases expanded, and one mapping's keys.
const maxValues, maxKeys = 100_000, 1000

// parseYAML returns the file's one mapping.
func parseYAML(data []byte) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("the file is empty, or has only comments")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, err
		case document.Content[0].ShortTag() == "!!null":
		case root != nil:
			return nil, fmt.Errorf("a second document starts at line %d", document.Line)
		case document.Content[0].Kind != yaml.MappingNode:
			return nil, errors.New("the file is not a mapping of keys to values")
		case spend(&document, maxValues) < 0:
			return nil, fmt.Errorf("has an alias that contains itself, a mapping of over %d keys, or over %d values with those that aliases repeat", maxKeys, maxValues)
		default:
			root = document.Content[0]
		}
	}
}

// spend returns what node leaves of budget, or a negative number.
func spend(node *yaml.Node, budget int) int {
	if node.Kind == yaml.MappingNode && len(node.Content) > 2*maxKeys {
		return -1
	}
	for _, child := range node.Content {
		if budget < 0 {
			break
		}
		budget = spend(resolve(child), budget-1)
	}
	return budget
}

// A value is decoded a level at a time. The library's strict decoding of the whole file
// would take keys only in one letter case, give its errors no key or fix, and drop the
// null of `groups: [~]`, so that the rule would admit everyone.
func decode[T any](v *value, want, fix string) (result T) {
	if v.given() && v.node.Decode(&result) != nil {
		v.fail(v.node.Value, "must be "+want, fix)
	}
	return result
}

func (v *value) boolean() bool {
	return decode[bool](v, "true or false", "write true or false, with no quotes")
}

// rawText is for a value in which braces mean something.
func (v *value) rawText() string {
	return decode[string](v, "text", `write one value, in quotes if it starts with { or [, like "{{ .Value }}"`)
}

func (v *value) text() string {
	text := v.rawText()
	v.warnOfPlaceholder(text)
	return text
}

func (v *value) list() (items []*value) {
	for i, node := range decode[[]yaml.Node](v, "a list", "write it like [a, b], or with a dash before each item") {
		items = append(items, v.child(fmt.Sprintf("[%d]", i), node.Line, resolve(&node)))
	}
	return items
}

// mapping returns a value for each of keys, given or not, and refuses other keys.
func (v *value) mapping(keys ...string) map[string]*value {
	fields, unknown := v.split(keys)
	for _, field := range unknown {
		fix := "use one of " + strings.Join(keys, ", ")
		absent := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return fields[key].given() })
		if meant := meantKey(field.node.Value, absent); meant != "" {
			// That it is missing too would be the same mistake.
			fields[meant].invalid, fix = true, "did you mean "+meant+"?"
		}
		field.fail("", "unknown key", fix)
	}
	return fields
}

// split is mapping that leaves the other keys to its caller.
func (v *value) split(keys []string) (fields map[string]*value, unknown []*value) {
	var entries []entry
	if v.set() {
		var ok bool
		if entries, ok = entriesOf(v.node); !ok {
			v.fail(v.node.Value, "must be a mapping", "write its keys on indented lines below it, and merge only other mappings")
		}
	}
	fields = map[string]*value{}
	for _, key := range keys {
		fields[key] = v.child("."+key, v.line, nil)
	}
	first := map[string]entry{}
	for _, e := range entries {
		name := v.fold(e.key.Value)
		known := slices.IndexFunc(keys, func(key string) bool { return v.fold(key) == name })
		if earlier, repeated := first[name]; repeated {
			if known >= 0 && earlier.mapping == e.mapping && earlier.key != e.key {
				fields[keys[known]].fail("", fmt.Sprintf("is given again at line %d", e.key.Line), "keep one")
			}
			continue
		}
		if first[name] = e; known < 0 {
			// Quoting shows a stray space or control character, and keeps it from the terminal.
			quoted := strconv.QuoteToASCII(e.key.Value)
			unknown = append(unknown, v.child("."+quoted[1:len(quoted)-1], e.key.Line, e.key))
		} else if fields[keys[known]] = v.child("."+keys[known], e.key.Line, e.value); fields[keys[known]].null() {
			fields[keys[known]].warn("", "has no value, so it counts as left out")
		}
	}
	return fields, unknown
}

func (s *source) fold(key string) string {
	if s.anyCase {
		return strings.ToLower(strings.ToUpper(key))
	}
	return key
}

// entry is a key and its value, and the mapping that they are written in.
type entry struct{ mapping, key, value *yaml.Node }

// entriesOf lists a mapping's own keys, and then those that << brings in, so the
// first of a name is the one that counts. It fails on anything but mappings.
func entriesOf(mapping *yaml.Node) (entries []entry, ok bool) {
	if mapping = resolve(mapping); mapping.Kind != yaml.MappingNode {
		return nil, false
	}
	var merged []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		switch key, value := resolve(pair[0]), resolve(pair[1]); {
		case key.ShortTag() != "!!merge":
			entries = append(entries, entry{mapping, key, value})
		case value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		default:
			merged = append(merged, value)
		}
	}
	for _, other := range merged {
		more, ok := entriesOf(other)
		if !ok {
			return nil, false
		}
		entries = append(entries, more...)
	}
	return entries, true
}

// resolve follows an alias.
func resolve(node *yaml.Node) *yaml.Node { return cmp.Or(node.Alias, node) }
