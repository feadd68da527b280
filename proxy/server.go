package proxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/conns"
	"github.com/rbacgate/rbacgate/internal/route"
)

const (
	// idleTimeout outlives the five minutes for which Prometheus keeps a connection.
	idleTimeout = 6 * time.Minute
	// connectionBuffer is the least that HTTP/2 may buffer of a connection's uploads.
	connectionBuffer = 1 << 20
)

// server is one listener's sockets and HTTP server.
type server struct {
	*gate
	http    *http.Server
	sockets []net.Listener
}

func newServer(p *process, listener *route.Listener) (*server, error) {
	g := &gate{process: p, listener: listener, reserved: newReservedHeaders(p.Table.IdentityHeaders, listener)}
	if listener.Upstream != nil {
		var err error
		if g.upstream, err = newUpstream(listener.Upstream, p.Options); err != nil {
			return nil, err
		}
	}
	h2 := p.Table.HTTP2
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(!h2.Disable)
	protocols.SetUnencryptedHTTP2(!h2.Disable) // package conns decrypts it, and checks ALPN
	p.observer.listenerUp.WithLabelValues(listener.Name)

	// There is no read or write timeout, which would cut streams short.
	return &server{gate: g, http: &http.Server{
		Handler:                      g,
		Protocols:                    protocols,
		ReadHeaderTimeout:            conns.FirstRequestTimeout,
		IdleTimeout:                  idleTimeout,
		MaxHeaderBytes:               p.Table.MaxHeaderBytes,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     p.errorLog,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          h2.MaxStreams,
			MaxReadFrameSize:              h2.MaxFrame,
			MaxReceiveBufferPerStream:     h2.StreamBuffer,
			MaxReceiveBufferPerConnection: max(connectionBuffer, h2.StreamBuffer),
		},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			c := conns.Of(conn)
			return context.WithValue(authn.ConnContext(c.Context(ctx)), connKey{}, c)
		},
	}}, nil
}

func newTLSConfig(options Options) *tls.Config {
	config := &tls.Config{
		MinVersion:   options.Table.TLSMinVersion,
		CipherSuites: options.Table.TLSCipherSuites,
		NextProtos:   []string{"h2", "http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return options.Identity.ServingCertificate(), nil
		},
	}
	if options.Table.HTTP2.Disable {
		config.NextProtos = []string{"http/1.1"}
	}
	if options.Table.AskForCertificates {
		// Verified by package authn, so that a bad certificate gets a 401 that
		// says so, and does not stop a probe or a good token.
		config.ClientAuth = tls.RequestClientCert
	}
	return config
}

// bind starts to serve on all of the listener's addresses, or on none.
func (s *server) bind(ctx context.Context) error {
	if s.sockets != nil {
		return nil
	}
	var sockets []net.Listener
	for _, address := range s.listener.Addresses {
		socket, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			closeAll(sockets)
			return fmt.Errorf("listener %s: %w", s.listener.Name, err)
		}
		sockets = append(sockets, socket)
	}

	config := s.tls
	if s.listener.Plaintext {
		config = nil
	}
	s.observer.listenerUp.WithLabelValues(s.listener.Name).Set(1)
	for _, socket := range sockets {
		accepted := s.conns.Listen(socket, config)
		s.sockets = append(s.sockets, accepted)
		go func() { _ = s.http.Serve(accepted) }() // it returns only once accepted is closed
		s.Log.Info("listening", "listener", s.listener.Name, "address", socket.Addr().String())
	}
	return nil
}

// unbind frees the ports. Open connections carry on.
func (s *server) unbind() {
	closeAll(s.sockets)
	s.sockets = nil
	s.observer.listenerUp.WithLabelValues(s.listener.Name).Set(0)
}

func closeAll(sockets []net.Listener) {
	for _, socket := range sockets {
		_ = socket.Close()
	}
}
