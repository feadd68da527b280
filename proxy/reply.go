package proxy

import (
	"bufio"
	"net"
	"net/http"
	"sync"
	"time"
)

// reply is a ResponseWriter that remembers its status and gives up on a caller
// who stops reading.
type reply struct {
	http.ResponseWriter
	status   int
	hijacked bool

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

// finish bounds the last flush, which happens after the handler returns.
func (r *reply) finish() {
	if r.stallTimeout == 0 {
		return
	}
	r.resetStreamIn(r.stallTimeout)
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
