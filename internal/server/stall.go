package server

import (
	"net/http"
	"sync"
	"time"

	"github.com/rbacgate/rbacgate/internal/server/conns"
)

// stallWriter gives up on an HTTP/2 reply that its caller takes none of. Flow control
// can stall one while the rest go on; a stalled connection is package conns' concern.
type stallWriter struct {
	http.ResponseWriter
	conn      *conns.Conn
	unflushed bool
	timer     *time.Timer

	mu       sync.Mutex
	finished bool
}

// Unwrap is for http.ResponseController.
func (w *stallWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *stallWriter) Write(p []byte) (int, error) {
	w.unflushed = true
	w.watch()
	defer w.unwatch()
	return w.ResponseWriter.Write(p)
}

func (w *stallWriter) FlushError() error {
	w.unflushed = false
	w.watch()
	defer w.unwatch()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *stallWriter) watch() {
	switch timeout := w.conn.WriteTimeout(); {
	case timeout == 0:
	case w.timer == nil:
		w.timer = time.AfterFunc(timeout, w.cut)
	default:
		w.timer.Reset(timeout)
	}
}

func (w *stallWriter) unwatch() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (w *stallWriter) cut() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.finished { // net/http has reused the ResponseWriter after that
		w.conn.LogStall()
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(-time.Second))
	}
}

// finish must be called before the handler returns. net/http would send the rest with no limit.
func (w *stallWriter) finish(r *http.Request) {
	switch timeout := w.conn.WriteTimeout(); {
	case timeout == 0 || !w.unflushed:
	case isGRPC(r):
		// A flush would end the stream in an empty frame, at which grpc-go forgets a refusal's status.
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(timeout))
	default:
		_ = w.FlushError()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.finished = true
}
