package conns

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"

	"golang.org/x/net/http2/hpack"
)

type closeWriter interface{ CloseWrite() error }

// plaintext is what net/http reads and writes: TLS over tcp, or tcp itself.
type plaintext struct {
	net.Conn
	tcp *Conn
}

func (p plaintext) raw() *Conn { return p.tcp }

func (p plaintext) CloseWrite() error { return p.Conn.(closeWriter).CloseWrite() }

// http1 charges a stranger for each line.
type http1 struct{ plaintext }

func (h http1) Read(p []byte) (int, error) {
	n, err := h.Conn.Read(p)
	if n > 0 && h.tcp.IsStranger() {
		if err := h.tcp.charge(lineCost * bytes.Count(p[:n], []byte{'\n'})); err != nil {
			return 0, err
		}
	}
	return n, err
}

type secureHTTP1 struct{ http1 }

// ConnectionState is where net/http finds Request.TLS. Having it also keeps
// net/http from taking the connection for unencrypted HTTP/2.
func (h secureHTTP1) ConnectionState() tls.ConnectionState { return *h.tcp.tls }

// http2 charges a stranger for each stream and its decompressed headers. No
// handler could: a dozen bytes open a stream, and net/http answers some streams
// by itself, and holds them for as long as the client's window is closed.
type http2 struct {
	plaintext
	meter *meter
}

func newHTTP2(conn net.Conn, tcp *Conn) *http2 {
	tcp.multiplexed = true
	return &http2{plaintext{conn, tcp}, newMeter()}
}

func (h *http2) Read(p []byte) (int, error) {
	n, err := h.Conn.Read(p)
	if !h.tcp.IsStranger() {
		h.meter = nil
		return n, err
	}
	cost, refusal := h.meter.cost(p[:n])
	if refusal == nil && cost > 0 {
		refusal = h.tcp.charge(cost)
	}
	if refusal != nil {
		// Closed, or net/http would go on to try HTTP/1.
		_ = h.tcp.Close()
		return 0, net.ErrClosed
	}
	return n, err
}

// From RFC 9113.
const (
	preface         = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
	frameHeaderSize = 9
	headerTableSize = 4096

	frameHeaders      = 0x1
	frameContinuation = 0x9

	flagEndHeaders = 0x4
	flagPadded     = 0x8
	flagPriority   = 0x20
	prioritySize   = 5
)

var errMalformed = errors.New("malformed HTTP/2")

// meter follows a client's side of HTTP/2, however it is cut into reads.
type meter struct {
	// expected is the rest of the preface.
	expected string
	// frame is the current one's header, and its payload if that has headers.
	frame []byte
	// left is how much of its payload is yet to come.
	left    int
	decoder *hpack.Decoder
	owed    int
}

func newMeter() *meter {
	m := &meter{expected: preface}
	m.decoder = hpack.NewDecoder(headerTableSize, func(field hpack.HeaderField) { m.owed += int(field.Size()) })
	return m
}

// cost returns what the next bytes of the stream cost, besides their own size.
func (m *meter) cost(p []byte) (int, error) {
	m.owed = 0
	n := min(len(p), len(m.expected))
	if string(p[:n]) != m.expected[:n] {
		return 0, errMalformed
	}
	p, m.expected = p[n:], m.expected[n:]

	for len(p) > 0 {
		if n := min(len(p), frameHeaderSize-len(m.frame)); n > 0 {
			if m.frame, p = append(m.frame, p[:n]...), p[n:]; len(m.frame) < frameHeaderSize {
				break
			}
			m.left = int(m.frame[0])<<16 | int(m.frame[1])<<8 | int(m.frame[2])
		}
		n := min(len(p), m.left)
		if kind := m.frame[3]; kind == frameHeaders || kind == frameContinuation {
			m.frame = append(m.frame, p[:n]...)
		}
		if p, m.left = p[n:], m.left-n; m.left > 0 {
			break
		}
		if err := m.endFrame(m.frame[3], m.frame[4], m.frame[frameHeaderSize:]); err != nil {
			return 0, err
		}
		m.frame = m.frame[:0]
	}
	return m.owed, nil
}

func (m *meter) endFrame(kind, flags byte, block []byte) error {
	switch kind {
	case frameHeaders:
		m.owed += requestCost
		start, end := 0, len(block)
		if flags&flagPadded != 0 && len(block) > 0 {
			start, end = 1, end-int(block[0])
		}
		if flags&flagPriority != 0 {
			start += prioritySize
		}
		if start > end {
			return errMalformed
		}
		block = block[start:end]
	case frameContinuation:
		m.owed += frameCost
	default:
		m.owed += frameCost
		return nil
	}
	if _, err := m.decoder.Write(block); err != nil || flags&flagEndHeaders == 0 {
		return err
	}
	return m.decoder.Close()
}
