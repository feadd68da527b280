package server_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

// client talks to the TLS listener.
func (g *gate) client(t *testing.T, http2 bool) *http.Client {
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: g.serving.Pool()}, ForceAttemptHTTP2: http2}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: testkit.Timeout}
}

type roundTrip func(*http.Request) (*http.Response, error)

// connect opens one connection to the TLS listener, for any number of requests.
// http.Transport would give up an HTTP/1 connection if its own writing goroutine
// were 50 ms late.
func (g *gate) connect(t *testing.T, http2 bool, certificate *testkit.Cert) roundTrip {
	config := &tls.Config{RootCAs: g.serving.Pool(), ServerName: "127.0.0.1", Certificates: []tls.Certificate{*certificate.Certificate}}
	if http2 {
		conn, err := (&http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}).NewClientConn(t.Context(), "https", g.secure)
		testkit.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn.RoundTrip
	}
	conn := tls.Client(testkit.Dial(t, g.secure), config)
	replies := bufio.NewReader(conn)
	return func(request *http.Request) (*http.Response, error) {
		if err := request.Write(conn); err != nil {
			return nil, err
		}
		return http.ReadResponse(replies, request)
	}
}

// request is alice's, for the TLS listener.
func (g *gate) request(t *testing.T, method, path string) *http.Request {
	request, err := http.NewRequestWithContext(t.Context(), method, "https://"+g.secure+path, nil)
	testkit.Check(t, err)
	request.Header.Set("Authorization", "Bearer secret-alice")
	return request
}

func TestClientCertificateBelongsToItsConnection(t *testing.T) {
	t.Parallel()
	carol := testkit.SelfSigned(t, "carol")
	g := serve(t, "--client-ca-file="+testkit.File(t, carol.CertPEM))
	for _, http2 := range []bool{false, true} {
		g.clientCAs.Store(carol.Pool())
		withCertificate, withAnother := g.connect(t, http2, carol), g.connect(t, http2, testkit.SelfSigned(t, "carol"))
		expect := func(send roundTrip, want string) {
			t.Helper()
			r, err := g.collect(send(g.request(t, "GET", "/")))
			testkit.Check(t, err)
			if got := r.asked[0].GetUser().GetName(); got != want || r.ProtoAtLeast(2, 0) != http2 {
				t.Errorf("%s: the caller is %s, want %s", r.Proto, got, want)
			}
			if token := r.forwarded[0].presented(); token != "" {
				t.Errorf("the upstream got %q", token)
			}
		}
		expect(withCertificate, "carol")
		expect(withAnother, "alice") // by her token
		expect(withCertificate, "carol")
		g.clientCAs.Store(g.serving.Pool())
		expect(withCertificate, "alice")
	}
}

// The space would end the target in the upstream's request line, before the namespace.
func TestSpaceInAnHTTP2QueryIsRefused(t *testing.T) {
	t.Parallel()
	g := serve(t, rewrites(t, "byQueryParameter: {name: ns}"))
	request := g.request(t, "GET", "/q")
	request.URL.RawQuery = "x= &ns=a"
	r, err := g.collect(g.client(t, true).Do(request))
	if testkit.Check(t, err); r.StatusCode != http.StatusBadRequest || r.Header.Get("Rbacgate-Stage") != "request" {
		t.Errorf("got %d %q", r.StatusCode, r.body)
	}
}

func TestTLSSettings(t *testing.T) {
	t.Parallel()
	cbc := []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA}
	for _, test := range []struct {
		flag   string
		client *tls.Config
		// want is the protocol agreed on, or "" for a failed handshake.
		want string
	}{
		{"", &tls.Config{MaxVersion: tls.VersionTLS12}, "h2"},
		{"", &tls.Config{MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11}, ""},
		{"", &tls.Config{MaxVersion: tls.VersionTLS12, CipherSuites: cbc}, ""},
		{"--tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA", &tls.Config{MaxVersion: tls.VersionTLS12, CipherSuites: cbc}, "h2"},
		{"--tls-min-version=VersionTLS13", &tls.Config{MaxVersion: tls.VersionTLS12}, ""},
		{"--tls-min-version=VersionTLS10", &tls.Config{MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11}, "http/1.1"},
		{"--tls-min-version=VersionTLS10", &tls.Config{MinVersion: tls.VersionTLS10}, "h2"},
		{"--http2-disable", &tls.Config{}, "http/1.1"},
	} {
		g := serve(t, test.flag)
		test.client.RootCAs, test.client.ServerName, test.client.NextProtos = g.serving.Pool(), "127.0.0.1", []string{"h2", "http/1.1"}
		conn, got := tls.Client(testkit.Dial(t, g.secure), test.client), ""
		if conn.Handshake() == nil {
			got = conn.ConnectionState().NegotiatedProtocol
		}
		if got != test.want {
			t.Errorf("%q, up to %s with %v: got %q, want %q", test.flag, tls.VersionName(test.client.MaxVersion), test.client.CipherSuites, got, test.want)
		}
	}
}

func TestShutdownWaitsForRequestsAndStreams(t *testing.T) {
	t.Parallel()
	finish := make(chan struct{})
	g := setup{flags: []string{"--shutdown-timeout=1h"}, handler: func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/tunnel" {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer func() { _ = conn.Close() }()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = bufio.NewReader(conn).ReadString('\n')
			fmt.Fprint(conn, "whole")
			return
		}
		w.Header().Set("Content-Type", r.URL.RawQuery)
		_ = http.NewResponseController(w).Flush()
		select {
		case <-finish:
			fmt.Fprint(w, "whole")
		case <-r.Context().Done():
		}
	}}.serve(t)
	open := func(target string, headers ...string) (io.WriteCloser, io.Reader) {
		conn := testkit.Dial(t, g.plain)
		fmt.Fprint(conn, testkit.Request("GET "+target, "", append(headers, as("alice"))...))
		stream := bufio.NewReader(conn)
		response, err := http.ReadResponse(stream, nil)
		testkit.Check(t, err)
		t.Cleanup(func() { _ = response.Body.Close() })
		if response.StatusCode == http.StatusSwitchingProtocols {
			return conn, stream
		}
		return conn, response.Body
	}
	_, page := open("/?text/plain")
	_, events := open("/?text/event-stream")
	conn, tunnel := open("/tunnel", "Connection: Upgrade", "Upgrade: websocket")

	go func() { _ = g.stop() }() // the test's cleanup checks its result
	testkit.Eventually(t, "the ports to close", func() bool { return testkit.Sum(t, g.metrics, "rbacgate_listener_up") == 0 })
	expectWhole := func(stream io.Reader) {
		if body, err := io.ReadAll(stream); string(body) != "whole" || err != nil {
			t.Errorf("got %q, %v", body, err)
		}
	}
	close(finish)
	expectWhole(page)
	expectWhole(events)
	// Only the tunnel is left now, of which http.Server knows nothing.
	testkit.Eventually(t, "the others to end", func() bool { return testkit.Sum(t, g.metrics, "rbacgate_connections") <= 1 })
	fmt.Fprintln(conn, "go on")
	expectWhole(tunnel)
	_ = conn.Close()
}

func TestCallerWhoLeftUnnoticedGivesUpItsPlace(t *testing.T) {
	t.Parallel()
	polling := make(chan struct{})
	g := setup{flags: []string{"--max-connections=1"}, handler: func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/poll" {
			close(polling)
			<-r.Context().Done()
		}
	}}.serve(t)
	conn := testkit.Dial(t, g.plain)
	_, err := io.WriteString(conn, testkit.Request("GET /poll", "", as("alice")))
	testkit.Check(t, err)
	<-polling
	_, err = io.WriteString(conn, "after one byte of this, net/http reads no more")
	testkit.Check(t, err)
	next := func() bool {
		other, err := net.Dial("tcp", g.plain)
		if err != nil {
			return false
		}
		defer func() { _ = other.Close() }()
		_, _ = io.WriteString(other, testkit.Request("GET /metrics", "", as("bob")))
		n, _ := other.Read(make([]byte, 1))
		return n > 0
	}
	if next() {
		t.Fatal("a caller who is still there lost its place")
	}
	testkit.Check(t, conn.(*net.TCPConn).CloseWrite())
	testkit.Eventually(t, "a place for the next caller", next)
}
