package validate

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"

	yamlnodes "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

// partSize is where a long list is cut, at the start of its next item. A YAML library
// holds a whole document, in about forty times its size. A shorter list stays whole,
// so that one written by hand may have aliases from item to item.
const partSize = 256 << 10

var (
	itemsKey  = regexp.MustCompile(`^items:\s*(#.*\s*)?$`)
	itemStart = regexp.MustCompile(`^( *-)\s`)
)

func (s *set) readYAML(source string, text *bufio.Reader) error {
	l := &list{set: s, source: source}
	var (
		part    []byte
		size    int
		before  int // how many of the document's lines are not in part
		inItems bool
		dash    string // what starts each item
	)
	lines := bufio.NewReader(&limited{text, &size, MaxObjectSize, errObjectTooLarge})
	for number := 0; ; number++ {
		line, err := lines.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		switch content := bytes.TrimSpace(line); {
		case len(content) == 0 || content[0] == '#':
		case inItems && dash == "":
			if start := itemStart.FindSubmatch(line); start != nil {
				dash = string(start[1])
			}
			inItems = dash != ""
		case inItems && bytes.HasPrefix(line, []byte(dash)):
			if len(part) > partSize && itemStart.Match(line) {
				if err := s.addYAML(l, part, before); err != nil {
					return err
				}
				part, size, before = append(part[:0], "items:\n"...), len(line), number-1
			}
		case line[0] != ' ' && line[0] != '\t':
			inItems, dash = itemsKey.Match(line), ""
		}
		if part = append(part, line...); err != nil {
			break
		}
	}
	if err := s.addYAML(l, part, before); err != nil {
		return err
	}
	return l.end()
}

func (s *set) addYAML(l *list, part []byte, linesBefore int) error {
	repeated, err := repeatedByAliases(part)
	if s.size += repeated; s.size > MaxSize {
		return fmt.Errorf("%w with what their aliases repeat", errTooLarge)
	} else if len(part)+repeated > MaxObjectSize {
		return fmt.Errorf("it is larger than %d MiB with what its aliases repeat", MaxObjectSize>>20)
	}
	var document any
	if err == nil {
		err = yaml.Unmarshal(part, &document)
	}
	if err != nil {
		return withoutValues(err, linesBefore)
	}
	return l.addDocument(document)
}

var positioned = regexp.MustCompile(`yaml: line (\d+): ([ -~]*)$`)

// withoutValues returns what is safe to print of a decoder's error. Those with
// a position are fixed phrases. The others quote the input, which may be a Secret.
func withoutValues(err error, linesBefore int) error {
	if found := positioned.FindStringSubmatch(err.Error()); found != nil {
		line, _ := strconv.Atoi(found[1])
		return fmt.Errorf("yaml: line %d: %s", linesBefore+line, found[2])
	}
	const message = "not valid YAML or JSON; a value that starts with *, ! or { may need quotes"
	if linesBefore > 0 {
		return fmt.Errorf("%s, and in a list of over %d KiB an alias must be in the same item as its anchor", message, partSize>>10)
	}
	return errors.New(message)
}

// repeatedByAliases returns how many bytes the aliases in a document stand for, up to just over MaxSize.
func repeatedByAliases(data []byte) (repeated int, err error) {
	if !bytes.Contains(data, []byte("&")) || !bytes.Contains(data, []byte("*")) {
		return 0, nil
	}
	anchors := map[*yamlnodes.Node]int{}
	var measure func(*yamlnodes.Node) int
	measure = func(node *yamlnodes.Node) int {
		if node.Alias != nil {
			repeated = min(repeated+anchors[node.Alias], MaxSize+1)
			return anchors[node.Alias]
		}
		size := len(node.Value) + 1
		for _, child := range node.Content {
			size = min(size+measure(child), MaxSize+1)
		}
		if node.Anchor != "" {
			anchors[node] = size
		}
		return size
	}
	var document yamlnodes.Node
	if err := yamlnodes.Unmarshal(data, &document); err != nil {
		return 0, err
	}
	measure(&document)
	return repeated, nil
}
