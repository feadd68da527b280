package gate

import (
	"bytes"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// UpstreamBody is what an upstream with no handler answers.
const UpstreamBody = "upstream_up 1\n"

// UpstreamOptions say how an upstream listens and answers. By default it is
// HTTP/1.1 and h2c on a free port of 127.0.0.1.
type UpstreamOptions struct {
	Handler http.HandlerFunc
	Address string
	TLS     *tls.Config
	Unix    bool
}

// Request is what an upstream saw.
type Request struct {
	Method, URI, Host, Proto string
	Header                   http.Header
	Body                     string
	// User is the common name of the client certificate, if there was one.
	User string
}

// Upstream is a server that records its requests, reading each body before its handler runs.
type Upstream struct {
	// URL suits --upstream.
	URL     string
	Address string

	t        testing.TB
	server   *http.Server
	mu       sync.Mutex
	requests []Request
}

// NewUpstream starts an upstream, which closes with the test.
func NewUpstream(t testing.TB, options UpstreamOptions) *Upstream {
	t.Helper()
	listener := listen(t, options)
	u := &Upstream{t: t, Address: listener.Addr().String()}
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	u.server = &http.Server{
		Handler: u.record(options.Handler), TLSConfig: options.TLS.Clone(), Protocols: &protocols,
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	scheme, serve := "http://", u.server.Serve
	if options.Unix {
		scheme = "unix://"
	} else if options.TLS != nil {
		scheme, serve = "https://", func(l net.Listener) error { return u.server.ServeTLS(l, "", "") }
	}
	u.URL = scheme + u.Address
	go func() { _ = serve(listener) }()
	t.Cleanup(u.Close)
	return u
}

func listen(t testing.TB, options UpstreamOptions) net.Listener {
	t.Helper()
	network, address := "tcp", options.Address
	if options.Unix {
		// t.TempDir can be longer than a socket's path may be.
		dir, err := os.MkdirTemp("", "upstream")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		network, address = "unix", filepath.Join(dir, "socket")
	} else if address == "" {
		// Once a test has closed its upstream, the kernel could give an ephemeral port to another's.
		address = proc.Loopback(proc.FreePort())
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func (u *Upstream) record(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // broken off, and so no request
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		seen := Request{Method: r.Method, URI: r.RequestURI, Host: r.Host, Proto: r.Proto, Header: r.Header.Clone(), Body: string(body)}
		if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
			seen.User = r.TLS.PeerCertificates[0].Subject.CommonName
		}
		u.mu.Lock()
		u.requests = append(u.requests, seen)
		u.mu.Unlock()
		if next == nil {
			_, _ = io.WriteString(w, UpstreamBody)
			return
		}
		next(w, r)
	}
}

// Close closes the listener and every connection.
func (u *Upstream) Close() { _ = u.server.Close() }

// Requests returns those seen so far.
func (u *Upstream) Requests() []Request {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.requests)
}

// Last returns the latest request, and fails the test if there was none.
func (u *Upstream) Last() Request {
	u.t.Helper()
	requests := u.Requests()
	if len(requests) == 0 {
		u.t.Fatal("no request has reached the upstream")
	}
	return requests[len(requests)-1]
}
