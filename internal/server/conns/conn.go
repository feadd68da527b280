package conns

import (
	"container/list"
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/rbacgate/rbacgate/internal/log"
)

const (
	// FirstRequestTimeout is what a new connection gets for its handshake and the
	// headers of its first request together.
	FirstRequestTimeout = 10 * time.Second
	// SocketBuffer is the send buffer that is asked of the kernel. Left alone, one
	// for a slow reader grows to megabytes, which count against the container.
	SocketBuffer = 192 << 10
)

// Conn is a caller's TCP connection.
type Conn struct {
	net.Conn
	table *Table
	// ctx ends when the connection is closed.
	ctx    context.Context
	cancel context.CancelFunc
	// user is the first who was allowed, or nil.
	user atomic.Pointer[string]

	// These are guarded by table.mu. queue is nil unless the connection is in the table.
	queue        *list.List
	place        *list.Element
	requests     int
	firstRequest *time.Timer
}

type connKey struct{}

func newConn(t *Table, tcp net.Conn) *Conn {
	c := &Conn{Conn: tcp, table: t}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	if socket, ok := tcp.(*net.TCPConn); ok {
		_ = socket.SetWriteBuffer(SocketBuffer)
	}
	return c
}

// Context is for http.Server.ConnContext. It ends when the connection is closed,
// which net/http stops watching for once a caller has sent a byte past its request.
func (c *Conn) Context(parent context.Context) context.Context {
	ctx, cancel := context.WithCancel(context.WithValue(parent, connKey{}, c))
	context.AfterFunc(c.ctx, cancel)
	return ctx
}

// Of returns the connection that a request with this context came on.
func Of(ctx context.Context) *Conn { return ctx.Value(connKey{}).(*Conn) }

// BeginRequest must be paired with EndRequest.
func (c *Conn) BeginRequest() { c.update(+1) }

// EndRequest records that a handler has returned.
func (c *Conn) EndRequest() { c.update(-1) }

// Allowed records that a request was allowed. The user is for the log.
func (c *Conn) Allowed(user string) {
	if !c.Authenticated() {
		c.user.Store(new(user))
		c.update(0)
	}
}

// Authenticated reports whether Allowed was called.
func (c *Conn) Authenticated() bool { return c.user.Load() != nil }

// update adds to the count of requests, and moves c to the queue where it now belongs.
func (c *Conn) update(requests int) {
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.queue == nil {
		return
	}
	c.firstRequest.Stop()
	c.requests += requests
	queue := &t.busy
	if c.requests == 0 {
		queue = &t.idle
	}
	if c.Authenticated() && queue != c.queue {
		c.queue.Remove(c.place)
		c.queue, c.place = queue, queue.PushBack(c)
	}
}

// leave takes c out of the table, and reports whether it was in it. It needs table.mu.
func (c *Conn) leave() bool {
	if c.queue == nil {
		return false
	}
	c.queue.Remove(c.place)
	c.queue = nil
	c.firstRequest.Stop()
	c.table.open.Dec()
	return true
}

// WriteTimeout is how long the caller may now take none of a reply. Zero is no limit.
func (c *Conn) WriteTimeout() time.Duration {
	if c.Authenticated() {
		return c.table.limits.AllowedWriteTimeout
	}
	return c.table.limits.WriteTimeout
}

// Write closes the connection once the caller has taken nothing for WriteTimeout.
// Linux wakes a writer only when a third of its buffer is free, so a slow
// reader's progress shows only on trying again.
func (c *Conn) Write(p []byte) (written int, err error) {
	const tries = 4
	for idle := 0; idle < tries; {
		var n int
		timeout := c.WriteTimeout()
		if timeout == 0 {
			n, err = c.Conn.Write(p[written:])
			return written + n, err
		}
		_ = c.SetWriteDeadline(time.Now().Add(timeout / tries))
		n, err = c.Conn.Write(p[written:])
		_ = c.SetWriteDeadline(time.Time{})
		if written += n; !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
		if idle++; n > 0 {
			idle = 0
		}
	}
	c.LogStall()
	c.drop(reasonStalled)
	return written, err
}

// LogStall records that a reply is cut because WriteTimeout has passed.
func (c *Conn) LogStall() {
	c.table.stalls.Log(slog.LevelInfo, "cut a reply that its caller had stopped reading; see --write-timeout", func() []slog.Attr {
		user := ""
		if name := c.user.Load(); name != nil {
			user = *name
		}
		return []slog.Attr{slog.String("from", c.from()), log.Text("user", user), slog.Duration("waited", c.WriteTimeout())}
	})
}

func (c *Conn) from() string {
	host, _, _ := net.SplitHostPort(c.RemoteAddr().String())
	return host
}

// CloseWrite shuts down the sending side.
func (c *Conn) CloseWrite() error {
	if socket, ok := c.Conn.(*net.TCPConn); ok {
		return socket.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Close closes the connection and frees its place.
func (c *Conn) Close() error {
	c.table.mu.Lock()
	c.leave()
	c.table.mu.Unlock()
	defer c.cancel()
	return c.Conn.Close()
}

// Reset closes the connection so that the caller sees an error, and not an end.
// That also frees the kernel's buffers at once.
func (c *Conn) Reset() {
	if socket, ok := c.Conn.(*net.TCPConn); ok {
		_ = socket.SetLinger(0)
	}
	_ = c.Close()
}

func (c *Conn) drop(reason string) {
	c.table.mu.Lock()
	if c.leave() {
		c.table.dropped.WithLabelValues(reason).Inc()
	}
	c.table.mu.Unlock()
	c.Reset()
}
