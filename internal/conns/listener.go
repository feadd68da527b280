package conns

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// FirstRequestTimeout is what a new connection gets for its handshake and the
// headers of its first request together.
const FirstRequestTimeout = 10 * time.Second

const (
	recordHeaderSize = 5
	recordHandshake  = 22
	maxRecordSize    = 16 << 10
	// lineCost is about what net/http holds for a header besides its text.
	lineCost = 100
)

// listener hands on connections whose handshake is done.
type listener struct {
	net.Listener
	table     *Table
	tls       *tls.Config
	ready     chan net.Conn
	closed    chan struct{}
	closeOnce sync.Once
}

// Listen returns a listener for http.Server whose connections are in the table.
// They speak TLS unless config is nil.
func (t *Table) Listen(tcp net.Listener, config *tls.Config) net.Listener {
	l := &listener{Listener: tcp, table: t, tls: config, ready: make(chan net.Conn), closed: make(chan struct{})}
	go l.accept()
	return l
}

// Of returns the Conn under a connection from Listen.
func Of(accepted net.Conn) *Conn {
	if secure, ok := accepted.(*tls.Conn); ok {
		return secure.NetConn().(*Conn)
	}
	return accepted.(interface{ raw() *Conn }).raw()
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.ready:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.closeOnce.Do(func() {
		close(l.closed)
		_ = l.Listener.Close()
	})
	return nil
}

func (l *listener) accept() {
	for {
		tcp, err := l.Listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			l.table.shed()
			continue
		}
		address := tcp.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
		c := &Conn{Conn: tcp, table: l.table, address: address, host: address.String(), closed: make(chan struct{})}
		c.firstRequest = time.AfterFunc(FirstRequestTimeout, func() { c.drop("timeout") })
		if !l.table.add(c) {
			c.firstRequest.Stop()
			_ = tcp.Close()
			continue
		}
		go l.greet(c)
	}
}

func (l *listener) greet(c *Conn) {
	served, err := l.handshake(c)
	if err != nil {
		// Counted and not logged: port scans and TCP health checks end here.
		if l.tls != nil {
			l.table.handshakeErrors.Inc()
		}
		_ = c.Close()
		return
	}
	select {
	case l.ready <- served:
	case <-l.closed:
		_ = c.Close()
	}
}

func (l *listener) handshake(c *Conn) (net.Conn, error) {
	if err := l.awaitHello(c); err != nil {
		return nil, err
	}
	if !l.table.startSession(c) {
		return nil, net.ErrClosed
	}
	if l.tls == nil {
		return http1{c, c}, nil
	}
	secure := tls.Server(c, l.tls)
	if err := secure.Handshake(); err != nil {
		return nil, err
	}
	l.table.mu.Lock()
	c.safeUntil = time.Now().Add(stepGrace)
	l.table.mu.Unlock()
	if secure.ConnectionState().NegotiatedProtocol == "h2" {
		return secure, nil // net/http speaks HTTP/2 only on a *tls.Conn itself
	}
	return secureHTTP1{http1{secure, c}}, nil
}

// awaitHello reads the caller's first TLS record, so that one who is silent or
// trickles it never takes a session.
func (l *listener) awaitHello(c *Conn) error {
	hello := make([]byte, recordHeaderSize)
	if _, err := io.ReadFull(c, hello); err != nil {
		return err
	}
	if l.tls != nil {
		size := int(binary.BigEndian.Uint16(hello[3:]))
		if hello[0] != recordHandshake || size > maxRecordSize {
			c.refusePlaintext()
			return errors.New("not TLS")
		}
		l.table.charge(c, size)
		hello = append(hello, make([]byte, size)...)
		if _, err := io.ReadFull(c.Conn, hello[recordHeaderSize:]); err != nil {
			return err
		}
	}
	c.unread = hello
	return nil
}

// refusePlaintext tells someone who typed http:// what went wrong.
func (c *Conn) refusePlaintext() {
	_, _ = io.WriteString(c, "HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\nThis port speaks HTTPS.\n")
	// Closing with the request unread would reset the connection and lose the reply.
	_ = c.CloseWrite()
	_ = c.SetReadDeadline(time.Now().Add(stepGrace))
	_, _ = io.CopyN(io.Discard, c, maxRecordSize)
}

type closeWriter interface{ CloseWrite() error }

// http1 is the plaintext of an HTTP/1 connection.
type http1 struct {
	net.Conn
	tcp *Conn
}

func (h http1) raw() *Conn { return h.tcp }

// Read charges a stranger for lines, since a header of five bytes costs twenty
// times that once it is parsed.
func (h http1) Read(p []byte) (int, error) {
	n, err := h.Conn.Read(p)
	if h.tcp.IsStranger() {
		h.tcp.table.charge(h.tcp, lineCost*bytes.Count(p[:n], []byte{'\n'}))
	}
	return n, err
}

func (h http1) CloseWrite() error { return h.Conn.(closeWriter).CloseWrite() }

type secureHTTP1 struct{ http1 }

// ConnectionState is where net/http finds Request.TLS.
func (h secureHTTP1) ConnectionState() tls.ConnectionState {
	return h.Conn.(*tls.Conn).ConnectionState()
}
