package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/server/conns"
)

const (
	// connectTimeout is for the dial, and again for the TLS handshake.
	connectTimeout = 5 * time.Second
	// upstreamIdleTimeout outlives a one-minute scrape interval, and is shorter
	// than the 90 s after which Kubernetes components close a connection.
	upstreamIdleTimeout = 75 * time.Second
	maxIdleUpstream     = 256
	maxUpstreamHeader   = 1 << 20
	// upstreamReadBuffer takes in several chunks of a metrics page at once, which then go on in one write.
	upstreamReadBuffer = 16 << 10
	// upstreamWindow is what the gate holds of an HTTP/2 reply whose caller has
	// paused. net/http would hold 4 MiB.
	upstreamWindow = 256 << 10
)

// transports keeps connections apart by the credential they were opened with.
// Each is made on first use, and again when its CAs or certificate change.
type transports [credentialKinds]struct{ http1, http2 atomic.Pointer[transport] }

type transport struct {
	*http.Transport
	cas         *x509.CertPool
	certificate *tls.Certificate
}

// transport returns the one for out: HTTP/1.1, unless the upstream is h2c or the request is gRPC.
func (u *upstream) transport(c credential, out *http.Request) *transport {
	var cas *x509.CertPool
	if u.cas != nil {
		cas = u.cas.Get()
	}
	slot := &u.transports[c.kind].http1
	http2 := out.Header["Upgrade"] == nil && (u.H2C || isGRPC(out))
	if http2 {
		slot = &u.transports[c.kind].http2
	}
	current := slot.Load()
	if current != nil && current.cas == cas && current.certificate == c.certificate {
		return current
	}
	next := &transport{u.newTransport(u.tlsConfig(cas, c.certificate), http2), cas, c.certificate}
	if !slot.CompareAndSwap(current, next) {
		return u.transport(c, out)
	}
	if current != nil {
		current.CloseIdleConnections() // and the others as they finish
	}
	return next
}

func isGRPC(r *http.Request) bool {
	return strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc")
}

// retire closes the idle connections. Requests that are under way keep theirs, and
// may still open one; upstreamIdleTimeout closes those.
func (u *upstream) retire() {
	for i := range u.transports {
		for _, t := range []*transport{u.transports[i].http1.Load(), u.transports[i].http2.Load()} {
			if t != nil {
				t.CloseIdleConnections()
			}
		}
	}
}

func (u *upstream) newTransport(config *tls.Config, http2 bool) *http.Transport {
	t := &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return u.dial(ctx) },
		TLSClientConfig:        config,
		TLSHandshakeTimeout:    connectTimeout,
		ResponseHeaderTimeout:  u.Timeout,
		IdleConnTimeout:        upstreamIdleTimeout,
		MaxIdleConnsPerHost:    maxIdleUpstream,
		MaxResponseHeaderBytes: maxUpstreamHeader,
		ExpectContinueTimeout:  time.Second,
		DisableCompression:     true,
		ReadBufferSize:         upstreamReadBuffer,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: upstreamWindow},
		Protocols:              new(http.Protocols),
	}
	if http2 && u.H2C {
		t.Protocols.SetUnencryptedHTTP2(true)
		t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := u.dial(ctx)
			if err != nil {
				return nil, err
			}
			return &smallFrames{Conn: conn}, nil
		}
	} else {
		t.Protocols.SetHTTP1(true)
		t.Protocols.SetHTTP2(http2)
	}
	return t
}

// RoundTrip sends a probe.
func (u *upstream) RoundTrip(probe *http.Request) (*http.Response, error) {
	credential, err := u.credentialFor(route.Probe, probe.Method)
	if err != nil {
		return nil, noCredential(err)
	}
	probe = probe.Clone(probe.Context())
	probe.URL.Scheme = u.URL.Scheme // a redirect has that of X-Forwarded-Proto
	response, err := u.transport(credential, probe).RoundTrip(probe)
	if err == nil && u.APIServerHealth && response.StatusCode == http.StatusForbidden {
		response.StatusCode = http.StatusServiceUnavailable // its authorizer has not loaded the default roles yet
	}
	return response, err
}

func (u *upstream) tlsConfig(cas *x509.CertPool, certificate *tls.Certificate) *tls.Config {
	config := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		ServerName:         u.URL.Hostname(),
		RootCAs:            cas,
		InsecureSkipVerify: u.Unverified, //nolint:gosec // only ever set for a literal loopback address
	}
	if certificate != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil }
	}
	return config
}

// dial ignores $HTTP_PROXY: the upstream is next door, and may get our credential.
func (u *upstream) dial(ctx context.Context) (net.Conn, error) {
	dialer := net.Dialer{Timeout: connectTimeout}
	var first error
	for _, address := range u.Addresses {
		conn, err := dialer.DialContext(ctx, u.Network, address)
		if socket, ok := conn.(*net.TCPConn); ok {
			_ = socket.SetWriteBuffer(conns.SocketBuffer)
		}
		if err == nil {
			return conn, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}
