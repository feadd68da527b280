package conns

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// Standing is the best that a connection's requests have been granted.
type Standing int32

// The standings, in the order in which connections are given up.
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
	// firstRequest closes a connection that is too slow to make one.
	firstRequest *time.Timer
	rank         atomic.Int32

	// unread is the start of the stream, read while waiting for a whole hello.
	unread []byte

	batch         batch
	writeMu       sync.Mutex
	writeDeadline time.Time

	// Guarded by table.mu.
	source              *source
	accepted, safeUntil time.Time
	bytes, requests     int
}

// Host returns the caller's IP address.
func (c *Conn) Host() string { return c.host }

func (c *Conn) standing() Standing { return Standing(c.rank.Load()) }

// IsStranger reports whether no request on the connection was ever let through.
func (c *Conn) IsStranger() bool { return c.standing() == Stranger }

// BeginRequest must be paired with EndRequest.
func (c *Conn) BeginRequest() {
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	c.requests++
	if c.standing() != Stranger || !t.all.has(c) {
		return
	}
	if c.firstRequest.Stop() {
		c.safeUntil = time.Now()
	}
	if t.requests++; t.requests > maxRequests {
		t.drop(t.sessions.first(func(a, b *Conn) bool { return a.requests > b.requests }), "memory")
	}
}

// EndRequest frees what the request held.
func (c *Conn) EndRequest() {
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	c.requests--
	if c.standing() != Stranger || !t.all.has(c) {
		return
	}
	t.requests--
	if c.requests == 0 {
		t.bytes -= c.bytes
		c.bytes = 0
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
	if c.standing() == Stranger && t.all.has(c) {
		t.release(c)
	}
	c.rank.Store(int32(max(standing, c.standing())))
}

func (c *Conn) Read(p []byte) (int, error) {
	if len(c.unread) > 0 {
		n := copy(p, c.unread)
		if c.unread = c.unread[n:]; len(c.unread) == 0 {
			c.unread = nil
		}
		return n, nil
	}
	n, err := c.Conn.Read(p)
	c.table.charge(c, n)
	return n, err
}

// send fails, and closes the connection, once the caller has taken nothing for
// the table's write timeout.
func (c *Conn) send(p []byte) (int, error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	timeout, written := c.table.writeTimeout, 0
	for {
		// Moving a deadline has a cost, so it moves only in steps.
		if deadline := time.Now().Add(timeout); deadline.After(c.writeDeadline) {
			c.writeDeadline = deadline.Add(timeout / 16)
			_ = c.Conn.SetWriteDeadline(c.writeDeadline)
		}
		n, err := c.Conn.Write(p[written:])
		written += n
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
		if n == 0 {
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
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.Close()
}

func (c *Conn) drop(reason string) {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	c.table.drop(c, reason)
}
