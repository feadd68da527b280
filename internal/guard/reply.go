package guard

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"
)

// reply is a ResponseWriter that remembers its status, and can be stopped.
type reply struct {
	http.ResponseWriter
	// over, if set, is called once the handler has returned and any tunnel is closed.
	over func()

	// The handler's goroutine needs mu only to change these.
	mu     sync.Mutex
	status int
	tunnel *tunnel
	// stopped is why the handler may send no more.
	stopped *Refusal
	// returned is set when the handler has.
	returned bool
}

// Unwrap is for http.ResponseController.
func (r *reply) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *reply) begun() bool { return r.status >= http.StatusOK || r.tunnel != nil }

// begin must precede everything that is sent, and fails if the reply was stopped.
func (r *reply) begin(status int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped != nil {
		return r.stopped
	}
	if !r.begun() {
		r.status = status
	}
	return nil
}

func (r *reply) WriteHeader(status int) {
	if r.begin(status) == nil {
		r.ResponseWriter.WriteHeader(status)
	}
}

func (r *reply) Write(p []byte) (int, error) {
	if err := r.begin(http.StatusOK); err != nil {
		return 0, err
	}
	return r.ResponseWriter.Write(p)
}

func (r *reply) Flush() { _ = r.FlushError() }

func (r *reply) FlushError() error {
	if err := r.begin(http.StatusOK); err != nil {
		return err
	}
	return http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *reply) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped != nil {
		return nil, nil, r.stopped
	}
	conn, buffered, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	r.status, r.tunnel = http.StatusSwitchingProtocols, &tunnel{conn, r.over}
	return r.tunnel, buffered, nil
}

// tunnel is a hijacked connection, which a handler may hand on and outlive.
type tunnel struct {
	net.Conn
	over func()
}

func (t *tunnel) Close() error {
	if t.over != nil {
		t.over()
	}
	return t.Conn.Close()
}

// CloseWrite is for httputil.ReverseProxy, which passes on a half-close.
func (t *tunnel) CloseWrite() error {
	if half, ok := t.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// stop fails the handler's reads and writes, those under way too. It reports
// whether it closed a tunnel that had outlived the handler.
func (r *reply) stop(why *Refusal, hasBody bool) (outlived bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tunnel != nil {
		_ = r.tunnel.Close()
	}
	if r.returned || r.stopped != nil {
		return r.returned && r.tunnel != nil
	}
	r.stopped = why
	if r.tunnel != nil {
		return false
	}
	control, past := http.NewResponseController(r.ResponseWriter), time.Now().Add(-time.Second)
	if r.begun() {
		_ = control.SetWriteDeadline(past)
	}
	if hasBody {
		_ = control.SetReadDeadline(past)
	}
	return false
}

// handled takes the reply back from the handler, and returns why that was stopped, if it was.
func (r *reply) handled() (stopped *Refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.over != nil && r.tunnel == nil {
		r.over()
	}
	stopped, r.stopped, r.returned = r.stopped, nil, true
	return stopped
}

func (r *reply) hasReturned() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.returned
}
