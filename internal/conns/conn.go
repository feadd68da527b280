package conns

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"time"
)

// Standing is the best that a connection's requests have been granted.
type Standing int32

// A Stranger is charged for memory. Anyone can become Public, so only an
// Authorized connection is safe from a flood.
const (
	Stranger Standing = iota
	Public
	Authorized
)

// Conn is a caller's TCP connection.
type Conn struct {
	net.Conn
	table   *Table
	address netip.Addr
	host    string
	closed  chan struct{}
	// expiry closes a stranger that is too slow to make its first request, or
	// to take the replies to its HTTP/2 streams.
	expiry         *time.Timer
	requested      atomic.Bool
	rank, requests atomic.Int32

	// These are set before net/http sees the connection.
	tls         *tls.ConnectionState
	multiplexed bool
	// unread is the start of the stream, read while waiting for a whole hello.
	unread []byte
	// weight is what each byte that a stranger sends is taken to cost.
	weight int

	batch         batch
	writeDeadline time.Time

	// Guarded by table.mu.
	source              *source
	accepted, safeUntil time.Time
	hasSession          bool
	cancel              context.CancelFunc
	// memory is what the connection is charged, and lasting the most of that
	// which stays between HTTP/1 requests.
	memory, lasting int
}

// Host returns the caller's IP address.
func (c *Conn) Host() string { return c.host }

// TLS returns the result of the handshake, or nil on a plaintext listener.
// net/http does not fill in Request.TLS for HTTP/2, since it is handed plaintext.
func (c *Conn) TLS() *tls.ConnectionState { return c.tls }

// Context returns a context that ends when the connection is closed. net/http
// stops watching for that once a caller has sent a byte past its request, and a
// request that outlives its connection would be counted nowhere.
func (c *Conn) Context(parent context.Context) context.Context {
	ctx, cancel := context.WithCancel(parent)
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	if c.cancel = cancel; !c.table.all.has(c) {
		cancel()
	}
	return ctx
}

func (c *Conn) standing() Standing { return Standing(c.rank.Load()) }

func (c *Conn) isBusy() bool { return c.requests.Load() > 0 }

// IsStranger reports whether no request on the connection was ever let through.
func (c *Conn) IsStranger() bool { return c.standing() == Stranger }

// BeginRequest must be paired with EndRequest. Neither takes a lock once the
// connection is admitted.
func (c *Conn) BeginRequest() {
	c.requests.Add(1)
	if !c.IsStranger() {
		return
	}
	if !c.requested.Swap(true) {
		c.expiry.Stop()
		c.stepForward()
	}
	if !c.multiplexed {
		_ = c.charge(requestCost) // closing cancels the request
	}
}

// EndRequest frees what a stranger's HTTP/1 request held. An HTTP/2 stream can
// outlast its handler, so it stays charged; the caller must have sent GOAWAY,
// and the connection is closed if that does not end it.
func (c *Conn) EndRequest() {
	c.requests.Add(-1)
	if !c.IsStranger() {
		return
	}
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	if !c.multiplexed {
		c.table.setMemory(c, min(c.memory, c.lasting))
	} else if c.IsStranger() && c.table.all.has(c) {
		c.expiry.Reset(FirstRequestTimeout)
	}
}

// Admit records that a request was let through.
func (c *Conn) Admit(standing Standing) {
	if c.standing() >= standing {
		return
	}
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.all.has(c) {
		t.forgive(c)
		if standing == Authorized {
			t.release(c)
		}
	}
	c.rank.Store(int32(max(standing, c.standing())))
}

// stepForward renews the connection's protection.
func (c *Conn) stepForward() {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	c.safeUntil = time.Now().Add(stepGrace)
}

func (c *Conn) Read(p []byte) (n int, err error) {
	if len(c.unread) > 0 {
		n = copy(p, c.unread)
		if c.unread = c.unread[n:]; len(c.unread) == 0 {
			c.unread = nil
		}
		return n, nil
	}
	if n, err = c.Conn.Read(p); n > 0 {
		if err := c.charge(n * c.weight); err != nil {
			return 0, err
		}
	}
	return n, err
}

// send fails, and closes the connection, once the caller has taken nothing for
// the table's write timeout. It needs batch.mu.
//
// Linux wakes a writer only once a third of its buffer is free, which can be over
// a megabyte. So send tries again several times within the timeout, or a slow
// reader would look stalled, both here and to the timers of its HTTP/2 streams.
func (c *Conn) send(p []byte) (int, error) {
	timeout, written, now := c.table.writeTimeout, 0, time.Now()
	for progressed := now; ; {
		// Moving a deadline has a cost, so it moves only in steps.
		if deadline := now.Add(timeout / 8); deadline.After(c.writeDeadline) {
			c.writeDeadline = deadline.Add(timeout / 16)
			_ = c.Conn.SetWriteDeadline(c.writeDeadline)
		}
		n, err := c.Conn.Write(p[written:])
		written += n
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
		if now = time.Now(); n > 0 {
			progressed = now
		} else if now.Sub(progressed) >= timeout {
			c.drop("stalled")
			return written, err
		}
	}
}

// SetWriteDeadline does nothing: send keeps its own.
func (c *Conn) SetWriteDeadline(time.Time) error { return nil }

// SetDeadline sets the read deadline.
func (c *Conn) SetDeadline(deadline time.Time) error { return c.SetReadDeadline(deadline) }

// CloseWrite shuts down the sending side.
func (c *Conn) CloseWrite() error { return c.Conn.(closeWriter).CloseWrite() }

// Close closes the connection and frees its place.
func (c *Conn) Close() error {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	c.table.remove(c)
	return nil
}

// Reset ends the connection so that the caller sees an error, not an end.
func (c *Conn) Reset() {
	c.discardUnsent()
	_ = c.Close()
}

// discardUnsent makes closing a reset, which frees the kernel's buffers at once.
func (c *Conn) discardUnsent() {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
}

func (c *Conn) drop(reason string) {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	c.table.drop(c, reason)
}
