package validate

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxSize is the most that a set reads, over all its inputs.
	MaxSize = 64 << 20
	// MaxObjectSize is the most that is decoded at once. An API server takes 3 MiB, with no indentation.
	MaxObjectSize = 8 << 20
	// lookahead is how much of a document shows whether it is JSON.
	lookahead = 64 << 10
)

var (
	errTooLarge       = fmt.Errorf("the manifests are larger than %d MiB", MaxSize>>20)
	errObjectTooLarge = fmt.Errorf("an object is larger than %d MiB; only a list as kubectl writes it with -o yaml or -o json may be", MaxObjectSize>>20)
	errNoObject       = errors.New("not a Kubernetes object")
)

// read adds YAML documents or JSON values, split as kubectl splits them. source names them in reports.
// It decodes a list item by item, and keeps only ConfigMaps, Secrets and gates.
func (s *set) read(source string, input io.Reader) error {
	// Windows PowerShell's > writes UTF-16.
	lines := bufio.NewReader(transform.NewReader(&limited{input, &s.size, MaxSize, errTooLarge}, unicode.BOMOverride(transform.Nop)))
	text := bufio.NewReaderSize(nil, lookahead)
	for number, last := 1, false; !last; {
		d := &document{lines: lines}
		text.Reset(d)
		head, _ := text.Peek(lookahead) // the next read gets the error again
		read, empty := s.readYAML, len(head) == 0
		if isJSON(head) {
			read = s.readJSON
		}
		if err := read(source, text); err != nil {
			return fmt.Errorf("document %d: %w", number, err)
		}
		if last = d.last; !empty {
			number++
		}
	}
	return nil
}

// limited fails once the count of bytes, which its owner may reset or add to, is past most.
type limited struct {
	io.Reader
	count *int
	most  int
	err   error
}

// Read fills p, since a JSON decoder goes over white space again after each short read.
func (l *limited) Read(p []byte) (int, error) {
	if *l.count > l.most {
		return 0, l.err
	}
	n, err := io.ReadFull(l.Reader, p[:min(len(p), l.most-*l.count+1)])
	if *l.count += n; errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return n, err
}

// document reads up to the next line that starts with ---.
type document struct {
	lines   *bufio.Reader
	rest    []byte // of the current line
	midLine bool
	err     error
	last    bool
}

func (d *document) Read(p []byte) (int, error) {
	if len(d.rest) == 0 && d.err == nil {
		d.nextLine()
	}
	if len(d.rest) == 0 {
		return 0, d.err
	}
	n := copy(p, d.rest)
	d.rest = d.rest[n:]
	return n, nil
}

func (d *document) nextLine() {
	line, err := d.lines.ReadSlice('\n')
	after, separates := bytes.CutPrefix(line, []byte("---"))
	if after = bytes.TrimSpace(after); separates && !d.midLine {
		if d.err = io.EOF; len(after) > 0 && after[0] != '#' {
			d.err = errors.New("only a comment may follow --- on its line")
		}
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = d.lines.ReadSlice('\n')
		}
		return
	}
	if d.rest, d.midLine = line, errors.Is(err, bufio.ErrBufferFull); !d.midLine {
		d.err, d.last = err, err != nil
	}
}

// list takes the objects of one document. The items of a PodList have no kind of
// their own, and wait for the list's if that comes after them.
type list struct {
	set      *set
	source   string
	itemKind string
	ended    bool
	waiting  [][]byte
}

func (l *list) setKind(document map[string]any) {
	kind, _ := document["kind"].(string)
	if itemKind, isList := strings.CutSuffix(kind, "List"); isList {
		l.itemKind = itemKind
	}
}

// addDocument takes a whole document, or one part of a long list.
func (l *list) addDocument(document any) error {
	fields, _ := document.(map[string]any)
	l.setKind(fields)
	return l.add(document)
}

// add takes an object or, as kubectl does, the items of whatever has some.
func (l *list) add(value any) error {
	switch value := value.(type) {
	case nil:
	case []any:
		for _, item := range value {
			if err := l.add(item); err != nil {
				return err
			}
		}
	case map[string]any:
		kind, _ := value["kind"].(string)
		if items, isList := value["items"]; isList {
			return l.add(items)
		}
		if kind = cmp.Or(kind, l.itemKind); kind == "" && !l.ended {
			l.waiting = append(l.waiting, encode(value))
		} else {
			l.set.add(l.source, kind, value)
		}
	default:
		return errNoObject
	}
	return nil
}

func (l *list) end() error {
	l.ended = true
	for _, data := range l.waiting {
		var item any
		_ = json.Unmarshal(data, &item) // what encode wrote
		if err := l.add(item); err != nil {
			return err
		}
	}
	return nil
}

// encode takes what was decoded from JSON, and so cannot fail.
func encode(value any) []byte {
	data, _ := json.Marshal(value)
	return data
}
