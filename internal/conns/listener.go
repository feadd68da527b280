package conns

import (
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
// They speak TLS unless config is nil. HTTP/2 is handed on decrypted, so the
// server must accept it unencrypted; on TLS only ALPN selects it all the same.
func (t *Table) Listen(tcp net.Listener, config *tls.Config) net.Listener {
	if config != nil {
		config = config.Clone()
		config.VerifyPeerCertificate = checkCertificateCost //nolint:gosec // a resumed session passed it when it began
	}
	l := &listener{Listener: tcp, table: t, tls: config, ready: make(chan net.Conn), closed: make(chan struct{})}
	go l.accept()
	return l
}

// Of returns the Conn under a connection from Listen.
func Of(accepted net.Conn) *Conn { return accepted.(interface{ raw() *Conn }).raw() }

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
		if c := l.table.add(tcp); c != nil {
			go l.greet(c)
		} else {
			_ = tcp.Close()
		}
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
		if string(c.unread) == preface[:recordHeaderSize] {
			return newHTTP2(c, c), nil
		}
		return http1{plaintext{c, c}}, nil
	}

	secure := tls.Server(c, l.tls)
	c.weight = certificateByteCost
	if err := secure.Handshake(); err != nil {
		return nil, err
	}
	c.weight, c.tls = byteCost, new(secure.ConnectionState())
	c.stepForward()
	c.settleHandshake()
	if c.tls.NegotiatedProtocol == "h2" {
		return newHTTP2(secure, c), nil
	}
	return secureHTTP1{http1{plaintext{secure, c}}}, nil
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
		if err := c.charge(size * byteCost); err != nil {
			return err
		}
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
