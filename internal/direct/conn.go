package direct

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// maxInterim is how many 1xx replies are skipped before the real one.
const maxInterim = 5

// Buffers belong to an exchange and not to its connection, so an idle one has none.
var (
	readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 32<<10) }}
	writers = sync.Pool{New: func() any { return bufio.NewWriter(nil) }}
)

// conn is one connection, used by one exchange at a time.
type conn struct {
	transport *Transport
	socket    *socket
	// stream is the socket, or TLS on it.
	stream    net.Conn
	idleSince time.Time

	// received counts the reply's bytes, of which there may be limit.
	received, limit int64
	peek            [1]byte
}

func (t *Transport) connect(ctx context.Context) (*conn, error) {
	dialled, err := t.Dial(ctx)
	if err != nil {
		return nil, err
	}
	c := &conn{transport: t}
	c.socket, err = newSocket(dialled)
	c.stream = c.socket
	if err == nil && t.Secure != nil {
		c.stream, err = t.Secure(ctx, c.socket)
	}
	if err != nil {
		_ = dialled.Close()
		return nil, err
	}
	return c, nil
}

// close never blocks, and may be called while another goroutine reads.
func (c *conn) close() { _ = c.socket.Close() }

// isQuiet reports whether the upstream has neither closed the connection nor
// sent anything since its last reply. Stray bytes would be taken for the reply
// to the next request, which may be another caller's.
func (c *conn) isQuiet() bool {
	c.socket.impatient = true
	n, err := c.stream.Read(c.peek[:])
	c.socket.impatient = false
	return n == 0 && errors.Is(err, os.ErrDeadlineExceeded)
}

func (c *conn) lostUnanswered(r *http.Request, err error) bool {
	return c.received == 0 && r.Context().Err() == nil && !errors.Is(err, os.ErrDeadlineExceeded)
}

func (c *conn) Read(p []byte) (int, error) {
	if c.received >= c.limit {
		return 0, fmt.Errorf("the reply's headers are over %d bytes", c.limit)
	}
	n, err := c.stream.Read(p)
	c.received += int64(n)
	return n, err
}

// exchange closes the connection if it fails, and otherwise leaves it to the Body.
func (c *conn) exchange(r *http.Request) (*http.Response, error) {
	body := &Body{conn: c, ctx: r.Context()}
	body.stopWatch = context.AfterFunc(body.ctx, body.Interrupt)
	response, err := body.start(r)
	if err != nil {
		body.release(false)
		return nil, body.explain(err)
	}
	body.content, body.reusable = response.Body, !response.Close
	if response.Body == http.NoBody {
		body.release(true)
		body.err = io.EOF
	}
	response.Body = body
	return response, nil
}

// Body is a reply's content. Unlike http.Transport's, it must be read and
// closed by one goroutine; others stop it by Interrupt or the request's context.
type Body struct {
	conn *conn
	// over is set by whichever comes first, Interrupt or release, and that one
	// decides what becomes of the connection.
	over      atomic.Bool
	ctx       context.Context
	stopWatch func() bool
	reader    *bufio.Reader
	content   io.Reader
	reusable  bool
	err       error
}

func (b *Body) start(r *http.Request) (*http.Response, error) {
	c := b.conn
	c.received, c.limit = 0, int64(c.transport.MaxHeaderBytes)
	if timeout := c.transport.HeaderTimeout; timeout > 0 {
		// A request with no body fits the socket's buffer, so only reading can wait.
		_ = c.socket.SetReadDeadline(time.Now().Add(timeout))
		defer func() { _ = c.socket.SetReadDeadline(time.Time{}) }()
	}
	if err := c.send(r); err != nil {
		return nil, err
	}

	b.reader = readers.Get().(*bufio.Reader)
	b.reader.Reset(c)
	for range maxInterim + 1 {
		response, err := http.ReadResponse(b.reader, r)
		switch {
		case err != nil:
			return nil, err
		case response.StatusCode >= http.StatusOK:
			c.limit = math.MaxInt64
			return response, nil
		case response.StatusCode == http.StatusSwitchingProtocols || response.StatusCode < http.StatusContinue:
			return nil, fmt.Errorf("status %d, which was not asked for", response.StatusCode)
		}
	}
	return nil, errors.New("too many 1xx replies")
}

func (c *conn) send(r *http.Request) error {
	writer := writers.Get().(*bufio.Writer)
	defer writers.Put(writer)
	writer.Reset(c.stream)
	if err := r.Write(writer); err != nil {
		return err
	}
	return writer.Flush()
}

// BeforeWait has f called whenever Read is about to wait for the upstream. That
// is the moment to pass on what was read so far, and no earlier one is needed.
func (b *Body) BeforeWait(f func()) {
	if b.err == nil {
		b.conn.socket.beforeWait = f
	}
}

// Interrupt makes Read fail. Any goroutine may call it, at any time.
func (b *Body) Interrupt() {
	if !b.over.Swap(true) {
		b.conn.close()
	}
}

func (b *Body) Read(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.content.Read(p)
	if err != nil {
		b.release(err == io.EOF)
		b.err = b.explain(err)
	}
	return n, b.err
}

// Close closes the connection too, unless the content was read to its end.
func (b *Body) Close() error {
	if b.err == nil {
		b.release(false)
		b.err = http.ErrBodyReadAfterClose
	}
	return nil
}

func (b *Body) explain(err error) error {
	if cause := b.ctx.Err(); cause != nil && err != io.EOF { //nolint:errorlint // io.Reader promises the bare value
		return cause
	}
	return err
}

func (b *Body) release(complete bool) {
	c := b.conn
	c.socket.beforeWait = nil
	b.stopWatch()
	reusable := !b.over.Swap(true) && complete && b.reusable && b.reader.Buffered() == 0
	if b.reader != nil {
		b.reader.Reset(nil)
		readers.Put(b.reader)
	}
	if reusable {
		c.transport.putIdle(c)
	} else {
		c.close()
	}
}
