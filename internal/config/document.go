package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rbacgate/rbacgate/internal/cli"
)

// maxValues bounds a file's values with its aliases expanded.
const maxValues = 100_000

// document decodes one YAML or JSON file into structs with `key` tags. Unlike
// the library's decoder it reports every fault, each with its line and key.
//
// A field tagged `unknown:"warn"` is a struct whose unknown keys only warn.
type document struct {
	file     string
	problems *cli.Problems
	// anyCase matches keys in any letter case.
	anyCase bool

	lines   map[string]int
	broken  map[string]bool
	visited int
}

// parseDocument returns the file's one mapping.
func parseDocument(data []byte) (*yaml.Node, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var root *yaml.Node
	for {
		var node yaml.Node
		err := decoder.Decode(&node)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("the file is empty, or has only comments")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, err
		case isNull(node.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("a second document starts at line %d", node.Line)
		case node.Content[0].Kind != yaml.MappingNode:
			return nil, errors.New("the file is not a mapping of keys to values")
		default:
			root = node.Content[0]
		}
	}
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

// at names a key, such as "listeners[0].name", with the line of it or its nearest parent.
func (d *document) at(key string) string {
	for known := key; ; known = known[:max(0, strings.LastIndexAny(known, ".["))] {
		if line, ok := d.lines[known]; ok || known == "" {
			return fmt.Sprintf("%s:%d: %s", d.file, max(line, 1), key)
		}
	}
}

// has reports whether the file has the key, even with no value.
func (d *document) has(key string) bool {
	_, ok := d.lines[key]
	return ok
}

// fail reports a problem, unless it only follows from one reported at or above key.
func (d *document) fail(key, value, problem, fix string) {
	for known := key; known != ""; known = known[:max(0, strings.LastIndexAny(known, ".["))] {
		if d.broken[known] {
			return
		}
	}
	d.broken[key] = true
	d.problems.Add(d.at(key), value, problem, fix)
}

func (d *document) decode(node *yaml.Node, key string, into reflect.Value, lenient bool) {
	if !d.spend() {
		return
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if isNull(node) {
		return
	}
	switch kind := into.Kind(); {
	case kind == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		d.decode(node, key, into.Elem(), lenient)
	case kind == reflect.Struct && node.Kind == yaml.MappingNode:
		d.decodeMapping(node, key, into, lenient, map[string]bool{}, 0)
	case kind == reflect.Slice && node.Kind == yaml.SequenceNode:
		into.Set(reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			itemKey := fmt.Sprintf("%s[%d]", key, i)
			d.lines[itemKey] = item.Line
			d.decode(item, itemKey, into.Index(i), lenient)
		}
	case (kind == reflect.String || kind == reflect.Bool) && node.Kind == yaml.ScalarNode && node.Decode(into.Addr().Interface()) == nil:
	default:
		want := map[reflect.Kind][2]string{
			reflect.Struct: {"a mapping", "write its keys on indented lines below it"},
			reflect.Slice:  {"a list", "write it like [a, b], or with a dash before each item"},
			reflect.String: {"text", `write one value, in quotes if it starts with { or [, like "{{ .Value }}"`},
			reflect.Bool:   {"true or false", "write true or false, with no quotes"},
		}[kind]
		d.fail(key, node.Value, "must be "+want[0], want[1])
	}
}

func (d *document) spend() bool {
	if d.visited++; d.visited == maxValues {
		d.problems.Add("--config-file", d.file, fmt.Sprintf("has more than %d values, counting those that aliases repeat", maxValues), "make it smaller")
	}
	return d.visited < maxValues
}

// decodeMapping leaves alone the keys in taken, which a mapping that merges this one has set.
func (d *document) decodeMapping(node *yaml.Node, parent string, into reflect.Value, lenient bool, taken map[string]bool, depth int) {
	var keys []string
	for field := range into.Type().Fields() {
		keys = append(keys, field.Tag.Get("key"))
	}
	var merges []*yaml.Node
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		name, value := pair[0], pair[1]
		if !d.spend() {
			return
		}
		if name.ShortTag() == "!!merge" {
			merges = append(merges, value)
			continue
		}
		i := slices.IndexFunc(keys, func(key string) bool { return key == name.Value || d.anyCase && strings.EqualFold(key, name.Value) })
		if i < 0 || name.Kind != yaml.ScalarNode {
			d.unknownKey(parent, name, keys, lenient)
			continue
		}
		key := join(parent, keys[i])
		if seen[key] {
			d.fail(key, "", fmt.Sprintf("is given again at line %d", name.Line), "keep one")
		}
		if !taken[key] {
			d.lines[key] = name.Line
			d.decode(value, key, into.Field(i), into.Type().Field(i).Tag.Get("unknown") == "warn")
		}
		seen[key], taken[key] = true, true
	}
	for _, merge := range merges {
		d.decodeMerge(merge, parent, into, lenient, taken, depth+1)
	}
}

// decodeMerge handles YAML's `<<: *anchor`.
func (d *document) decodeMerge(node *yaml.Node, parent string, into reflect.Value, lenient bool, taken map[string]bool, depth int) {
	const maxDepth = 32
	switch {
	case !d.spend():
	case depth > maxDepth || node.Kind == yaml.ScalarNode:
		d.fail(join(parent, "<<"), node.Value, "must merge a mapping, and not itself", "write it like <<: *name")
	case node.Kind == yaml.AliasNode:
		d.decodeMerge(node.Alias, parent, into, lenient, taken, depth+1)
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			d.decodeMerge(item, parent, into, lenient, taken, depth+1)
		}
	default:
		d.decodeMapping(node, parent, into, lenient, taken, depth)
	}
}

func (d *document) unknownKey(parent string, name *yaml.Node, known []string, lenient bool) {
	// Quoting shows a stray space or control character, and keeps it from the terminal.
	quoted := fmt.Sprintf("%+q", name.Value)
	where := fmt.Sprintf("%s:%d: %s", d.file, name.Line, join(parent, quoted[1:len(quoted)-1]))
	if lenient {
		d.problems.Warn(where, "", "unknown key, ignored")
	} else {
		d.problems.Add(where, "", "unknown key", "use one of "+strings.Join(known, ", "))
	}
}

func join(parent, key string) string {
	if parent == "" {
		return key
	}
	return parent + "." + key
}

func (d *document) warn(key, value, problem string) { d.problems.Warn(d.at(key), value, problem) }
