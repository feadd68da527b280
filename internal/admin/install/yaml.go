package install

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// object is a mapping of JSON or YAML.
type object = map[string]any

var errLayout = errors.New("it cannot be edited in place; write it as plain YAML, without anchors")

// decode reads the first document of text as the kubelet does.
func decode(text []byte, into any) error {
	data, err := kubeyaml.ToJSON(text)
	if err != nil {
		return err
	}
	return kubejson.Unmarshal(data, into)
}

// untyped returns the maps, slices and scalars that a value has in JSON.
func untyped(value any) (result any, err error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	err = kubejson.Unmarshal(data, &result)
	return result, err
}

// encode lays documents out as kubeadm does.
func encode[T any](documents ...T) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	for _, document := range documents {
		if err := encoder.Encode(document); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}

// parse returns every document of text, of which there is at least one.
func parse[T any](text []byte) (documents []*T, err error) {
	// With CRLF, the parser takes each comment to end in a blank line.
	decoder := yaml.NewDecoder(bytes.NewReader(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))))
	for {
		var document T
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) && len(documents) > 0 {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, &document)
	}
}

// saysTheSame reports whether edited has the values and the comment lines of
// original, and no comment that original lacks. Only its layout may differ.
func saysTheSame(original, edited []byte) bool {
	comments := func(text []byte) sets.Set[string] {
		found := sets.New("")
		for line := range strings.Lines(string(text)) {
			_, comment, _ := strings.Cut(line, "#")
			found.Insert(strings.TrimSpace(comment))
		}
		return found
	}
	first, errFirst := parse[any](original)
	second, errSecond := parse[any](edited)
	return errFirst == nil && errSecond == nil && reflect.DeepEqual(first, second) &&
		lostComments(original, edited) == nil && comments(original).IsSuperset(comments(edited))
}

// rewrite takes a text that decodes to from, and changes the nodes in which to differs.
// The others keep their order, quotes and comments, and so do fields that the type
// of from does not have. Indentation, blank lines and line ends become kubeadm's.
func rewrite(text []byte, from, to any) ([]byte, error) {
	documents, err := parse[yaml.Node](text)
	if err != nil {
		return nil, err
	}
	have, errFrom := untyped(from)
	want, errTo := untyped(to)
	if err := errors.Join(errFrom, errTo, change(documents[0].Content[0], have, want)); err != nil {
		return nil, err
	}
	changed, err := encode(documents...)
	return append(changed, lostComments(text, changed)...), err
}

// change turns a node with the value have into one with the value want.
func change(node *yaml.Node, have, want any) error {
	if reflect.DeepEqual(have, want) {
		return nil
	}
	if node.Anchor != "" || node.Kind == yaml.AliasNode { // another place has the same node
		return errLayout
	}
	node.Style &^= yaml.FlowStyle // the kubelet takes a file that starts with a brace for JSON
	switch want := want.(type) {
	case object:
		if have, ok := have.(object); ok && node.Kind == yaml.MappingNode {
			return changeMapping(node, have, want)
		}
	case []any:
		if have, ok := have.([]any); ok && len(have) == len(node.Content) {
			return changeList(node, have, want)
		}
	}
	old := *node
	err := node.Encode(want)
	node.HeadComment, node.LineComment, node.FootComment = old.HeadComment, old.LineComment, old.FootComment
	return err
}

func changeMapping(node *yaml.Node, have, want object) error {
	pairs := slices.DeleteFunc(slices.Collect(slices.Chunk(node.Content, 2)), func(pair []*yaml.Node) bool {
		return have[pair[0].Value] != nil && want[pair[0].Value] == nil
	})
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if reflect.DeepEqual(have[key], want[key]) {
			continue
		}
		at := slices.IndexFunc(pairs, func(pair []*yaml.Node) bool { return pair[0].Value == key })
		if at < 0 { // kubeadm sorts the keys
			for at = len(pairs); at > 0 && pairs[at-1][0].Value > key; {
				at--
			}
			pairs = slices.Insert(pairs, at, []*yaml.Node{{Kind: yaml.ScalarNode, Value: key}, {}})
		}
		if err := change(pairs[at][1], have[key], want[key]); err != nil {
			return err
		}
	}
	node.Content = slices.Concat(pairs...)
	return nil
}

// changeList matches items by their name, or else by their whole value.
func changeList(node *yaml.Node, have, want []any) error {
	identity := func(item any) any {
		if fields, ok := item.(object); ok && fields["name"] != nil {
			return fields["name"]
		}
		return item
	}
	left, have := node.Content, slices.Clone(have)
	node.Content = nil
	for _, wanted := range want {
		item, had := &yaml.Node{}, any(nil)
		if i := slices.IndexFunc(have, func(other any) bool { return reflect.DeepEqual(identity(other), identity(wanted)) }); i >= 0 {
			item, had = left[i], have[i]
			left, have = slices.Delete(left, i, i+1), slices.Delete(have, i, i+1)
		}
		if err := change(item, had, wanted); err != nil {
			return err
		}
		node.Content = append(node.Content, item)
	}
	return nil
}

// lostComments returns the comment lines of before that after lacks: those in removed
// nodes, and some oddly indented ones that the parser drops.
func lostComments(before, after []byte) (lost []byte) {
	kept := map[string]int{}
	for line := range bytes.Lines(after) {
		kept[string(bytes.TrimSpace(line))]++
	}
	for line := range bytes.Lines(before) {
		comment := string(bytes.TrimSpace(line))
		if kept[comment]--; strings.HasPrefix(comment, "#") && kept[comment] < 0 {
			lost = append(lost, comment+"\n"...)
		}
	}
	return lost
}
