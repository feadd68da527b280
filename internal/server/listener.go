package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/server/conns"
)

// idleTimeout outlives the five minutes for which Prometheus keeps a connection.
const idleTimeout = 6 * time.Minute

// server is one listener's sockets and HTTP server.
type server struct {
	*process
	// listener is as it was at the start, which holds for its name and addresses.
	listener *route.Listener
	http     *http.Server
	sockets  []net.Listener
}

func newServer(p *process, listener *route.Listener) *server {
	h2 := p.Table.HTTP2
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(!h2.Disable)
	protocols.SetUnencryptedHTTP2(!h2.Disable && listener.Plaintext)
	p.listenerUp.WithLabelValues(listener.Name)

	// With less than its streams may hold together, uploads that the upstream is
	// not reading yet would stop every other on their connection.
	connectionWindow := int(min(int64(h2.MaxStreams)*int64(h2.StreamBuffer), math.MaxInt32))

	// There is no read or write timeout, which would cut streams short.
	s := &server{process: p, listener: listener}
	s.http = &http.Server{
		Handler:                      s,
		Protocols:                    protocols,
		ReadHeaderTimeout:            conns.FirstRequestTimeout,
		IdleTimeout:                  idleTimeout,
		MaxHeaderBytes:               p.Table.MaxHeaderBytes,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     p.noLog,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          h2.MaxStreams,
			MaxReadFrameSize:              h2.MaxFrame,
			MaxReceiveBufferPerStream:     h2.StreamBuffer,
			MaxReceiveBufferPerConnection: connectionWindow,
			PermitProhibitedCipherSuites:  true, // only --tls-cipher-suites can bring one in
		},
		ConnContext: connContext,
		ConnState:   p.countFailedHandshake,
	}
	return s
}

func connContext(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return authn.ConnContext(conn.(*conns.Conn).Context(ctx))
}

// countFailedHandshake logs nothing: port scans and TCP health checks end here.
func (p *process) countFailedHandshake(conn net.Conn, state http.ConnState) {
	if secure, ok := conn.(*tls.Conn); ok && state == http.StateClosed && !secure.ConnectionState().HandshakeComplete {
		p.handshakeErrors.Inc()
	}
}

func newTLSConfig(options Options) *tls.Config {
	config := &tls.Config{
		MinVersion:       options.Table.TLSMinVersion,
		CipherSuites:     options.Table.TLSCipherSuites,
		CurvePreferences: options.Table.TLSCurves,
		NextProtos:       []string{"h2", "http/1.1"},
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
	if config.MinVersion < tls.VersionTLS12 {
		// HTTP/2 needs TLS 1.2, so an older client is offered HTTP/1.1 alone.
		older := config.Clone()
		older.NextProtos = []string{"http/1.1"}
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if slices.Contains(hello.SupportedVersions, tls.VersionTLS12) || slices.Contains(hello.SupportedVersions, tls.VersionTLS13) {
				return nil, nil
			}
			return older, nil
		}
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

	s.listenerUp.WithLabelValues(s.listener.Name).Set(1)
	for _, socket := range sockets {
		s.serve(socket)
		s.Log.Info("listening", "listener", s.listener.Name, "address", socket.Addr().String())
	}
	return nil
}

func (s *server) serve(socket net.Listener) {
	accepted := s.conns.Listen(socket)
	if !s.listener.Plaintext {
		accepted = tls.NewListener(accepted, s.tls)
	}
	s.sockets = append(s.sockets, accepted)
	go func() {
		if err := s.http.Serve(accepted); !errors.Is(err, net.ErrClosed) && !errors.Is(err, http.ErrServerClosed) {
			s.listenerUp.WithLabelValues(s.listener.Name).Set(0)
			s.Log.Error("stopped listening", "listener", s.listener.Name, "error", err)
		}
	}()
}

// unbind frees the ports. Open connections carry on.
func (s *server) unbind() {
	closeAll(s.sockets)
	s.sockets = nil
	s.listenerUp.WithLabelValues(s.listener.Name).Set(0)
}

func closeAll(sockets []net.Listener) {
	for _, socket := range sockets {
		_ = socket.Close()
	}
}
