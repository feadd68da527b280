// Package yamledit changes a YAML document by editing its text, so that the
// comments, order, quoting and indentation of everything else stay as they are.
package yamledit

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// maxEdits ends a rewrite that makes no progress.
const maxEdits = 200

var errLayout = errors.New("its layout cannot be edited in place; write it as plain block YAML, without anchors")

// Decode returns the first document of data as maps, slices and scalars.
func Decode(data []byte) (map[string]any, error) {
	_, value, err := parse(data)
	return value, err
}

// Marshal writes value as Kubernetes' programs do: keys sorted, lists not indented.
func Marshal(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(value), encoder.Close())
	return out.Bytes(), err
}

// Rewrite returns data with the fewest entries added, removed and replaced that
// make it decode to want, which holds only the types that Decode returns. List
// items are matched by their "name" if they have one.
//
// It makes one edit at a time and parses the text again, and succeeds only once
// the parser finds no difference. So a layout that it misjudges gives an error,
// never a wrong document.
func Rewrite(data []byte, want map[string]any) ([]byte, error) {
	root, have, err := parse(data)
	if err != nil {
		return nil, err
	}
	for range maxEdits {
		if reflect.DeepEqual(have, want) {
			return data, nil
		}
		text := newText(data)
		if !text.edit(root, have, want) {
			// The whole is JSON, which has no comments to keep.
			text.lines = append(text.render(want, ""), "")
		}
		if text.err != nil {
			return nil, text.err
		}
		data = text.bytes()
		if root, have, err = parse(data); err != nil {
			break
		}
	}
	return nil, errLayout
}

func parse(data []byte) (*yaml.Node, map[string]any, error) {
	if !utf8.Valid(data) {
		return nil, nil, errors.New("it is not UTF-8 text")
	}
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return nil, nil, err
	}
	if len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		return nil, nil, errors.New("it holds no YAML object")
	}
	var value map[string]any
	if err := document.Decode(&value); err != nil {
		return nil, nil, fmt.Errorf("reading it: %w", err)
	}
	return document.Content[0], value, nil
}

// edit makes one edit inside node, whose value have differs from want. It
// returns false if node can only be replaced as a whole.
func (t *text) edit(node *yaml.Node, have, want any) bool {
	if node.Style&yaml.FlowStyle != 0 || node.Anchor != "" {
		return false
	}
	switch want := want.(type) {
	case map[string]any:
		have, ok := have.(map[string]any)
		return ok && node.Kind == yaml.MappingNode && len(want) > 0 && t.editMapping(node, have, want)
	case []any:
		have, ok := have.([]any)
		return ok && node.Kind == yaml.SequenceNode && len(want) > 0 && t.editSequence(node, have, want)
	}
	return false
}

func (t *text) editMapping(node *yaml.Node, have, want map[string]any) bool {
	var keys []string
	var entries []entry
	for pair := range slices.Chunk(node.Content, 2) {
		keys, entries = append(keys, pair[0].Value), append(entries, t.keyEntry(pair[0]))
	}
	// Additions come first, so that the mapping is never empty on the way.
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if !slices.Contains(keys, key) {
			at := len(keys)
			for at > 0 && keys[at-1] > key {
				at--
			}
			t.insert(entries, at, map[string]any{key: want[key]})
			return true
		}
	}
	for i, key := range keys {
		value, wanted := want[key]
		switch {
		case !wanted:
			t.remove(entries, i)
		case reflect.DeepEqual(have[key], value):
			continue
		case !t.edit(node.Content[2*i+1], have[key], value):
			t.replace(entries[i], map[string]any{key: value})
		}
		return true
	}
	return false
}

func (t *text) editSequence(node *yaml.Node, have, want []any) bool {
	var entries []entry
	for _, item := range node.Content {
		entries = append(entries, t.itemEntry(node, item))
	}
	i := 0
	for i < len(have) && i < len(want) && reflect.DeepEqual(have[i], want[i]) {
		i++
	}
	switch {
	case i == len(want):
		t.remove(entries, i)
	case i == len(have), !slices.ContainsFunc(have[i:], sameItem(want[i])):
		t.insert(entries, i, want[i:i+1])
	case !sameItem(want[i])(have[i]):
		t.remove(entries, i)
	case !t.edit(node.Content[i], have[i], want[i]):
		t.replace(entries[i], want[i:i+1])
	}
	return true
}

func sameItem(a any) func(any) bool {
	identity := func(item any) any {
		if fields, ok := item.(map[string]any); ok && fields["name"] != nil {
			return fields["name"]
		}
		return item
	}
	return func(b any) bool { return reflect.DeepEqual(identity(a), identity(b)) }
}
