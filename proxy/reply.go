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
	// held is the connection, if it is collecting this reply's writes.
	held *conns.Conn

	// stallTimeout is set for HTTP/2, where flow control can stall one stream
	// of a healthy connection. A stalled connection is package conns' concern.
	stallTimeout time.Duration
	stall        *time.Timer
	mu           sync.Mutex
	finished     bool
}

func (r *reply) WriteHeader(status int) {
	r.status = status // the last one wins: only 1xx can be followed by another
	r.ResponseWriter.WriteHeader(status)
}

func (r *reply) Write(p []byte) (int, error) {
	if r.status == 0 {
		r.status = http.StatusOK
	}
	r.watch()
	defer r.unwatch()
	return r.ResponseWriter.Write(p)
}

func (r *reply) FlushError() error {
	r.watch()
	defer r.unwatch()
	return http.NewResponseController(r.ResponseWriter).Flush()
}

// hold makes an HTTP/1 connection collect writes until passOn or finish.
func (r *reply) hold(conn *conns.Conn) {
	r.held = conn
	conn.Hold()
}

// passOn sends all that has been written. If that fails, so does the next Write.
func (r *reply) passOn() {
	_ = r.FlushError()
	if r.held != nil {
		r.held.Release()
		r.held.Hold()
	}
}

func (r *reply) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err == nil {
		r.status, r.hijacked = http.StatusSwitchingProtocols, true
	}
	return conn, buffered, err
}

func (r *reply) watch() {
	switch {
	case r.stallTimeout == 0:
	case r.stall == nil:
		r.stall = time.AfterFunc(r.stallTimeout, func() { r.resetStreamIn(-time.Second) })
	default:
		r.stall.Reset(r.stallTimeout)
	}
}

func (r *reply) unwatch() {
	if r.stall != nil {
		r.stall.Stop()
	}
}

// finish sends what is held, and bounds the last flush of HTTP/2, which happens
// after the handler returns.
//
// A deadline set on a closed stream keeps its whole connection in memory until
// it passes. So there is none if the caller left, and none for a stranger, who
// could time its resets, and whose connection package conns ends.
func (r *reply) finish(needsDeadline bool) {
	if r.held != nil {
		_ = r.FlushError()
		r.held.Release()
	}
	if r.stallTimeout == 0 {
		return
	}
	if needsDeadline {
		r.resetStreamIn(r.stallTimeout)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = true
}

func (r *reply) resetStreamIn(wait time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.finished { // net/http has reused the ResponseWriter after that
		_ = http.NewResponseController(r.ResponseWriter).SetWriteDeadline(time.Now().Add(wait))
	}
}
