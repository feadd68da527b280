package validate

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// isJSON is false of YAML that only starts like JSON, such as {kind: Pod}.
func isJSON(head []byte) bool {
	if head = bytes.TrimSpace(head); len(head) == 0 || head[0] != '{' && head[0] != '[' {
		return false
	}
	for decoder := json.NewDecoder(bytes.NewReader(head)); ; {
		if err := decoder.Decode(new(json.RawMessage)); err != nil {
			return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		}
	}
}

// jsonStream decodes values of at most MaxObjectSize each.
type jsonStream struct {
	*json.Decoder
	read int
}

func (s *set) readJSON(source string, text *bufio.Reader) error {
	stream := &jsonStream{}
	stream.Decoder = json.NewDecoder(&limited{text, &stream.read, MaxObjectSize, errObjectTooLarge})
	for {
		l := &list{set: s, source: source}
		opening, err := stream.Token()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case opening == json.Delim('{'):
			err = stream.readObject(l)
		default:
			err = stream.readItems(opening, l)
		}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("not valid JSON after byte %d: %w", stream.InputOffset(), syntax)
		} else if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err = cmp.Or(err, l.end()); err != nil {
			return err
		}
		stream.read = 0
	}
}

// readObject reads what follows an opening brace.
func (j *jsonStream) readObject(l *list) error {
	fields := map[string]any{}
	for j.More() {
		key, err := j.Token()
		var value any
		switch {
		case err != nil:
		case key != "items":
			err = j.Decode(&value)
		default:
			var opening json.Token
			if opening, err = j.Token(); err == nil {
				l.setKind(fields)
				err = j.readItems(opening, l)
			}
		}
		if err != nil {
			return err
		}
		fields[fmt.Sprint(key)] = value
	}
	_, err := j.Token()
	return cmp.Or(err, l.addDocument(fields))
}

func (j *jsonStream) readItems(opening json.Token, l *list) error {
	if opening == nil {
		return nil
	} else if opening != json.Delim('[') {
		return errNoObject
	}
	for j.More() {
		var item any
		if err := j.Decode(&item); err != nil {
			return err
		}
		if err := l.add(item); err != nil {
			return err
		}
		j.read = 0
	}
	_, err := j.Token()
	return err
}
