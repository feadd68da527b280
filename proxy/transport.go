package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rbacgate/rbacgate/internal/direct"
)

const (
	eventStream = "text/event-stream"

	// connectTimeout is for the dial, and again for the TLS handshake.
	connectTimeout = 5 * time.Second
	// upstreamIdleTimeout outlasts a one-minute scrape interval, and is shorter
	// than the 90 s after which Kubernetes components close a connection.
	upstreamIdleTimeout = 75 * time.Second
	maxIdleUpstream     = 64
	maxUpstreamHeader   = 1 << 20
)

// traffic is a kind of request that needs a transport of its own.
type traffic int

const (
	ordinary traffic = iota
	upgrade          // HTTP/1.1, whatever else the upstream speaks
	events           // no reply timeout: headers may wait for the first event
	grpc             // no reply timeout, and HTTP/2 where TLS offers it
	trafficKinds
)

func trafficOf(out *http.Request) traffic {
	switch {
	case out.Header["Upgrade"] != nil:
		return upgrade
	case strings.HasPrefix(out.Header.Get("Content-Type"), "application/grpc"):
		return grpc
	case strings.Contains(strings.Join(out.Header["Accept"], ","), eventStream):
		return events
	default:
		return ordinary
	}
}

// transports keeps connections apart by the credential they were opened with.
// Each is made on first use, and again when its CAs or certificate change.
type transports [credentialKinds][trafficKinds]atomic.Pointer[transport]

type transport struct {
	general *http.Transport
	// scrapes, if set, takes the requests that it can.
	scrapes *direct.Transport

	cas         *x509.CertPool
	certificate *tls.Certificate
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if t.scrapes != nil && direct.Takes(r) {
		return t.scrapes.RoundTrip(r)
	}
	return t.general.RoundTrip(r)
}

// retire closes the idle connections, and the others as they finish.
func (t *transport) retire() {
	t.general.CloseIdleConnections()
	if t.scrapes != nil {
		t.scrapes.Retire()
	}
}

func (u *upstream) transport(c credential, kind traffic) http.RoundTripper {
	var cas *x509.CertPool
	if u.cas != nil {
		cas = u.cas.Get()
	}
	slot := &u.transports[c.kind][kind]
	current := slot.Load()
	if current != nil && current.cas == cas && current.certificate == c.certificate {
		return current
	}
	next := &transport{general: u.newTransport(u.tlsConfig(cas, c.certificate), kind), cas: cas, certificate: c.certificate}
	if kind == ordinary && !u.H2C {
		next.scrapes = u.newDirectTransport(u.tlsConfig(cas, c.certificate))
	}
	if !slot.CompareAndSwap(current, next) {
		return u.transport(c, kind)
	}
	if current != nil {
		current.retire()
	}
	return next
}

func (u *upstream) newTransport(config *tls.Config, kind traffic) *http.Transport {
	t := &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return u.dial(ctx) },
		TLSClientConfig:        config,
		TLSHandshakeTimeout:    connectTimeout,
		IdleConnTimeout:        upstreamIdleTimeout,
		MaxIdleConnsPerHost:    maxIdleUpstream,
		MaxResponseHeaderBytes: maxUpstreamHeader,
		ExpectContinueTimeout:  time.Second,
		DisableCompression:     true,
		Protocols:              new(http.Protocols),
	}
	if u.H2C && kind != upgrade {
		t.Protocols.SetUnencryptedHTTP2(true)
	} else {
		t.Protocols.SetHTTP1(true)
		t.Protocols.SetHTTP2(kind == grpc)
	}
	if kind == ordinary || kind == upgrade {
		t.ResponseHeaderTimeout = u.timeout
	}
	return t
}

func (u *upstream) newDirectTransport(config *tls.Config) *direct.Transport {
	t := &direct.Transport{Dial: u.dial, HeaderTimeout: u.timeout, MaxHeaderBytes: maxUpstreamHeader, IdleTimeout: upstreamIdleTimeout}
	if u.URL.Scheme == "https" {
		t.Secure = func(ctx context.Context, conn net.Conn) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, connectTimeout)
			defer cancel()
			secure := tls.Client(conn, config)
			return secure, secure.HandshakeContext(ctx)
		}
	}
	return t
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
		if err == nil {
			return conn, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}
