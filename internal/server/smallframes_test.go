package server

import (
	"bytes"
	"io"
	"net"
	"testing"

	"golang.org/x/net/http2"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestOnlyTheUpstreamsFrameSizeIsChanged(t *testing.T) {
	announcing := func(frameSize uint32) string {
		var out bytes.Buffer
		framer := http2.NewFramer(&out, nil)
		testkit.Check(t, framer.WriteSettings(
			http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 5},
			http2.Setting{ID: http2.SettingMaxFrameSize, Val: frameSize},
			http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 20}))
		testkit.Check(t, framer.WriteData(1, true, []byte("\x00\x05 looks like that setting")))
		return out.String()
	}
	const http1 = "HTTP/1.1 400 Bad Request\r\n\r\n"
	for sent, want := range map[string]string{announcing(1 << 20): announcing(16 << 10), http1: http1} {
		near, far := net.Pipe()
		go func() {
			for i := range len(sent) {
				_, _ = io.WriteString(far, sent[i:i+1])
			}
			_ = far.Close()
		}()
		if got, err := io.ReadAll(&smallFrames{Conn: near}); string(got) != want || err != nil {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
}
