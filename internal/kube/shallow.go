package kube

import "io"

// maxDepth is far beyond any field that we read.
const maxDepth = 100

// shallow passes JSON on with every object and array below maxDepth emptied.
//
// Whoever may write an object can nest its managedFields past the limit of
// encoding/json, and one such object would make every list of its kind unreadable.
type shallow struct {
	io.ReadCloser
	depth             int
	inString, escaped bool
}

func (s *shallow) Read(p []byte) (int, error) {
	for {
		n, err := s.ReadCloser.Read(p)
		kept := p[:0]
		for _, b := range p[:n] {
			before := s.depth
			if s.scan(b); min(before, s.depth) <= maxDepth {
				kept = append(kept, b)
			}
		}
		if len(kept) > 0 || n == 0 || err != nil {
			return len(kept), err
		}
	}
}

func (s *shallow) scan(b byte) {
	switch {
	case s.escaped:
		s.escaped = false
	case s.inString:
		s.escaped, s.inString = b == '\\', b != '"'
	case b == '"':
		s.inString = true
	case b == '{' || b == '[':
		s.depth++
	case b == '}' || b == ']':
		s.depth--
	}
}
