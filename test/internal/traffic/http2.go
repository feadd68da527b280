package traffic

import (
	"bytes"
	"slices"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// Framer writes a client's side of HTTP/2, into memory.
type Framer struct {
	*http2.Framer
	block   bytes.Buffer
	encoder *hpack.Encoder
	stream  uint32
}

// Frames returns a preface and what write adds. The client's window is zero, so
// no reply with a body can ever finish.
func Frames(write func(f *Framer)) string {
	out := bytes.NewBufferString(http2.ClientPreface)
	f := &Framer{Framer: http2.NewFramer(out, nil), stream: 1}
	f.encoder = hpack.NewEncoder(&f.block)
	_ = f.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize})
	write(f)
	return out.String()
}

// Repeat is Frames with count calls of write.
func Repeat(count int, write func(f *Framer)) string {
	return Frames(func(f *Framer) {
		for range count {
			write(f)
		}
	})
}

// Headers opens the next stream. fields are names and values in turn.
func (f *Framer) Headers(params http2.HeadersFrameParam, fields ...string) uint32 {
	f.block.Reset()
	for field := range slices.Chunk(append([]string{":method", "GET", ":scheme", "https", ":authority", "gate"}, fields...), 2) {
		_ = f.encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
	}
	params.StreamID, params.BlockFragment = f.stream, f.block.Bytes()
	_ = f.WriteHeaders(params)
	f.stream += 2
	return params.StreamID
}

// Request is Headers for a whole request.
func (f *Framer) Request(path string, fields ...string) uint32 {
	return f.Headers(http2.HeadersFrameParam{EndHeaders: true, EndStream: true}, append([]string{":path", path}, fields...)...)
}

// RapidReset opens a stream and cancels it.
func RapidReset(f *Framer) { _ = f.WriteRSTStream(f.Request("/metrics"), http2.ErrCodeCancel) }

// Continuations adds fragment to headers that never end.
func Continuations(fragment []byte) func(f *Framer) {
	return func(f *Framer) {
		if f.stream == 1 {
			f.Headers(http2.HeadersFrameParam{}, ":path", "/metrics")
		}
		_ = f.WriteContinuation(1, false, fragment)
	}
}

// LiteralField is a header of 100 bytes that is not indexed.
func LiteralField() []byte { return []byte("\x00\x01a\x60" + strings.Repeat("b", 0x60)) }
