package conns

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	frames "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// clientStream returns HTTP/2 in every shape that headers can take, and its cost.
func clientStream() (stream []byte, cost int) {
	out, block := bytes.NewBufferString(preface), new(bytes.Buffer)
	framer, encoder := frames.NewFramer(out, nil), hpack.NewEncoder(block)
	field := hpack.HeaderField{Name: "cookie", Value: strings.Repeat("a", 3000)}
	encode := func() []byte {
		block.Reset()
		_ = encoder.WriteField(field) // one byte, from the second time on
		return block.Bytes()
	}
	_ = framer.WriteSettings()
	first := encode()
	_ = framer.WriteHeaders(frames.HeadersFrameParam{StreamID: 1, BlockFragment: first[:100], PadLength: 7})
	_ = framer.WriteContinuation(1, false, nil)
	_ = framer.WriteContinuation(1, true, first[100:])
	_ = framer.WriteData(1, true, []byte(preface))
	_ = framer.WriteHeaders(frames.HeadersFrameParam{StreamID: 3, BlockFragment: encode(), EndHeaders: true})
	_ = framer.WriteHeaders(frames.HeadersFrameParam{
		StreamID: 5, BlockFragment: encode(), EndHeaders: true, PadLength: 1, Priority: frames.PriorityParam{Weight: 1},
	})
	return out.Bytes(), 4*frameCost + 3*(requestCost+int(field.Size()))
}

func costInPieces(stream []byte, size int) (total int, err error) {
	m := newMeter()
	for piece := range slices.Chunk(stream, size) {
		cost, err := m.cost(piece)
		if err != nil {
			return 0, err
		}
		total += cost
	}
	return total, nil
}

func TestMeterChargesStreamsAndDecodedHeaders(t *testing.T) {
	stream, want := clientStream()
	for _, size := range []int{1, 2, frameHeaderSize, 1000, len(stream)} {
		if got, err := costInPieces(stream, size); got != want || err != nil {
			t.Errorf("in reads of %d bytes: cost %d, want %d; error %v", size, got, want, err)
		}
	}
}

func TestMeterRefusesWhatItCannotFollow(t *testing.T) {
	for name, stream := range map[string]string{
		"HTTP/1 after ALPN chose h2": "GET / HTTP/1.1\r\n",
		"too much padding":           preface + "\x00\x00\x01\x01\x0c\x00\x00\x00\x01\x09",
		"no room for the priority":   preface + "\x00\x00\x01\x01\x24\x00\x00\x00\x01\x00",
		"unknown header index":       preface + "\x00\x00\x01\x01\x04\x00\x00\x00\x01\xf0",
		"truncated header":           preface + "\x00\x00\x02\x01\x04\x00\x00\x00\x01\x00\x05",
	} {
		if _, err := costInPieces([]byte(stream), 1); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

// FuzzMeter checks that no way of cutting a stream into reads makes it cheaper.
func FuzzMeter(f *testing.F) {
	stream, _ := clientStream()
	f.Add(stream[len(preface):], uint8(0))
	f.Add([]byte("\x00\x00\x00\x01\x2c\x00\x00\x00\x01"), uint8(8))
	f.Fuzz(func(t *testing.T, rest []byte, size uint8) {
		stream := append([]byte(preface), rest...)
		whole, wholeErr := costInPieces(stream, len(stream))
		if cut, err := costInPieces(stream, int(size)+1); cut != whole || (err == nil) != (wholeErr == nil) {
			t.Errorf("whole: %d, %v; cut: %d, %v", whole, wholeErr, cut, err)
		}
	})
}
