package proxy

import (
	"bufio"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/rbacgate/rbacgate/internal/conns"
)

// reply is a ResponseWriter that remembers its status and gives up on a caller
// who stops reading.
type reply struct {
	http.ResponseWriter
	status   int
	hijacked bool

	// stream is the connection if it is HTTP/2, where flow control can stall one
	// reply while the rest go on. A stalled connection is package conns' concern.
	stream    *conns.Conn
	unflushed bool
	stall     *time.Timer
	mu        sync.Mutex
	finished  bool
}

// Unwrap is for http.ResponseController.
func (r *reply) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *reply) begun() bool { return r.status >= http.StatusOK || r.hijacked }

func (r *reply) begin(status int) {
	if !r.begun() {
		r.status = status
	}
}

func (r *reply) WriteHeader(status int) {
	r.ResponseWriter.WriteHeader(status)
	r.begin(status)
}

func (r *reply) Write(p []byte) (int, error) {
	r.begin(http.StatusOK)
	r.unflushed = true
	r.watch()
	defer r.unwatch()
	return r.ResponseWriter.Write(p)
}

func (r *reply) Flush() { _ = r.FlushError() }

func (r *reply) FlushError() error {
	r.begin(http.StatusOK)
	r.unflushed = false
	r.watch()
	defer r.unwatch()
	return http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *reply) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err == nil {
		r.status, r.hijacked = http.StatusSwitchingProtocols, true
	}
	return conn, buffered, err
}

func (r *reply) watch() {
	switch timeout := r.stream.WriteTimeout(); {
	case timeout == 0:
	case r.stall == nil:
		r.stall = time.AfterFunc(timeout, r.cutStalled)
	default:
		r.stall.Reset(timeout)
	}
}

func (r *reply) unwatch() {
	if r.stall != nil {
		r.stall.Stop()
	}
}

func (r *reply) cutStalled() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.finished { // net/http has reused the ResponseWriter after that
		r.stream.LogStall()
		_ = http.NewResponseController(r.ResponseWriter).SetWriteDeadline(time.Now().Add(-time.Second))
	}
}

// finish must be called before the handler returns.
func (r *reply) finish() {
	r.begin(http.StatusOK)
	if r.stall == nil {
		return
	}
	if r.unflushed {
		r.Flush() // or net/http would, with no limit
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = true
}
