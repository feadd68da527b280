package server_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

// presented is the credential that the upstream was shown.
func (f forwarded) presented() string {
	credential := f.Header.Get("Authorization")
	if f.TLS != nil && len(f.TLS.PeerCertificates) > 0 {
		credential += f.TLS.PeerCertificates[0].Subject.CommonName
	}
	return credential
}

func (g *gate) expectPresented(t *testing.T, path, want string) {
	t.Helper()
	if got := g.pass(t, testkit.Request("GET "+path, "", as("alice"))).presented(); got != want {
		t.Errorf("%s: the upstream was shown %q, want %q", path, got, want)
	}
}

func TestOwnCredentialGoesOnlyOnAuthorizedRequests(t *testing.T) {
	t.Parallel()
	g := setup{upstreamCert: testkit.SelfSigned(t, "upstream"), flags: []string{
		"--upstream-insecure-skip-verify", "--upstream-credential=self", "--allow-paths=/metrics", "--ignore-paths=/open", "--probe-paths=/healthz",
	}}.serve(t)
	g.expect(t, 503, testkit.Request("GET /metrics", "", as("alice")))

	g.ownToken.Store("own")
	g.expectPresented(t, "/metrics", "Bearer own")
	g.expectPresented(t, "/metrics", "Bearer own")
	g.expectPresented(t, "/open", "")
	if warnings := strings.Count(g.log.String(), "would learn it"); warnings != 1 {
		t.Errorf("%d warnings about the token", warnings)
	}
	// Each leaves an idle connection that the next must not use.
	for _, name := range []string{"first", "renewed"} {
		g.ownCertificate.Store(testkit.SelfSigned(t, name).Certificate)
		g.expectPresented(t, "/metrics", name)
		g.expectPresented(t, "/open", "")
	}
	g.expectPresented(t, "/healthz", "")
}

func TestUpstreamCAAndClientCertificateReload(t *testing.T) {
	t.Parallel()
	upstream, first, second := testkit.SelfSigned(t, "upstream"), testkit.SelfSigned(t, "first"), testkit.SelfSigned(t, "second")
	ca, pair := testkit.File(t, upstream.CertPEM), testkit.File(t, first.CertPEM+first.KeyPEM)
	g := setup{upstreamCert: upstream, flags: []string{
		"--upstream-ca-file=" + ca, "--upstream-client-cert-file=" + pair, "--upstream-client-key-file=" + pair,
	}}.serve(t)
	g.expectPresented(t, "/metrics", "first")
	g.expectPresented(t, "/healthz", "")

	testkit.Write(t, pair, second.CertPEM+second.KeyPEM)
	g.files.Poll()
	g.expectPresented(t, "/metrics", "second")

	testkit.Write(t, ca, first.CertPEM)
	g.files.Poll()
	for _, method := range []string{"GET", "POST"} {
		if r := g.expect(t, 502, testkit.Request(method+" /metrics", "", as("alice"))); len(r.forwarded) > 0 {
			t.Errorf("%s reached an upstream that is no longer trusted", method)
		}
	}
}

func TestRequestAndReplyPassUntouched(t *testing.T) {
	t.Parallel()
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Type"] = nil
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Set("Rbacgate-Stage", "forged")
		w.Header().Set("Rbacgate-Reason", "forged")
		w.Header().Set("Trailer", "X-Sum")
		body, _ := io.ReadAll(r.Body)
		w.WriteHeader(http.StatusTeapot)
		fmt.Fprintf(w, "%s%s %q %q %s", r.Host, r.RequestURI, r.Header["X-Forwarded-For"], r.Header["Accept-Encoding"], body)
		w.Header().Set("X-Sum", "7")
	}))
	defer upstream.Close()
	g := serve(t, "--upstream="+upstream.URL+"/base/")
	for method, body := range map[string]string{"GET": "", "PUT": "upload"} {
		r := g.expect(t, 418, testkit.Request(method+" /a%20b%2C?z=1;y=%zz&a", body, as("alice"), "X-Forwarded-For: 10.0.0.1"))
		if want := `app.example/base/a%20b%2C?z=1;y=%zz&a ["10.0.0.1, 127.0.0.1"] [] ` + body; r.body != want {
			t.Errorf("%s: got %s, want %s", method, r.body, want)
		}
		if r.Header.Get("Content-Encoding") != "gzip" || r.Header["Content-Type"] != nil || strings.Contains(fmt.Sprint(r.Header), "forged") || r.Trailer.Get("X-Sum") != "7" {
			t.Errorf("%s: got %v and %v", method, r.Header, r.Trailer)
		}
	}
}

func TestUpstreamFaults(t *testing.T) {
	t.Parallel()
	handler := func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/hang", "/livez":
			<-r.Context().Done()
		case "/short":
			w.Header().Set("Content-Length", "100")
			fallthrough
		case "/cut":
			fmt.Fprintln(w, "half a page")
			_ = http.NewResponseController(w).Flush()
		}
		panic(http.ErrAbortHandler)
	}
	g, impatient := setup{handler: handler}.serve(t), setup{handler: handler, flags: []string{"--upstream-timeout=50ms"}}.serve(t)
	g.expect(t, 502, testkit.Request("GET /healthz", ""))
	impatient.expect(t, 504, testkit.Request("GET /livez", ""))
	for _, method := range []string{"GET", "POST"} {
		g.expect(t, 502, testkit.Request(method+" /drop", "", as("alice")))
		impatient.expect(t, 504, testkit.Request(method+" /hang", "", as("alice")))
		for _, asksForAStream := range []string{"Accept: text/event-stream", "Content-Type: application/grpc"} {
			impatient.expect(t, 504, testkit.Request(method+" /hang", "", as("alice"), asksForAStream))
		}
		for _, path := range []string{"/short", "/cut"} {
			for _, version := range []string{"HTTP/1.1", "HTTP/1.0"} {
				if r, err := g.try(t, strings.Replace(testkit.Request(method+" "+path, "", as("alice")), "HTTP/1.1", version, 1)); err == nil {
					t.Errorf("%s %s %s: %q looks whole", method, path, version, r.body)
				}
			}
			if r, err := g.collect(g.client(t, true).Do(g.request(t, method, path))); err == nil {
				t.Errorf("%s %s over HTTP/2: %q looks whole", method, path, r.body)
			}
		}
	}
}

func TestRepliesStream(t *testing.T) {
	t.Parallel()
	g := setup{handler: func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", r.URL.RawQuery)
		fmt.Fprintln(w, "first")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}}.serve(t)
	for _, http2 := range []bool{false, true} {
		for _, method := range []string{"GET", "POST"} {
			for _, kind := range []string{"text/plain", "text/event-stream"} {
				response, err := g.client(t, http2).Do(g.request(t, method, "/?"+kind))
				testkit.Check(t, err)
				if line, err := bufio.NewReader(response.Body).ReadString('\n'); line != "first\n" {
					t.Errorf("%s %s %s: got %q, %v", response.Proto, method, kind, line, err)
				}
				_ = response.Body.Close()
			}
		}
	}
}

func TestUpstreamThatHadNotAnsweredIsAWarning(t *testing.T) {
	t.Parallel()
	arrived, done := make(chan struct{}), make(chan struct{})
	defer close(done)
	g := setup{handler: func(http.ResponseWriter, *http.Request) { arrived <- struct{}{}; <-done }}.serve(t)
	for _, path := range []string{"/metrics", "/healthz"} {
		conn := testkit.Dial(t, g.plain)
		fmt.Fprint(conn, testkit.Request("GET "+path, "", as("alice")))
		<-arrived
		_ = conn.Close()
		record := regexp.MustCompile(`level=WARN .* path=` + path + ` status=499 .*the upstream had not answered`)
		testkit.Eventually(t, "the warning", func() bool { return record.MatchString(g.log.String()) })
	}
}

func TestEarlyHintsPass(t *testing.T) {
	t.Parallel()
	g := setup{handler: func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", "</a.css>; rel=preload")
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusAccepted)
	}}.serve(t)
	r := g.expect(t, http.StatusEarlyHints, testkit.Request("GET /", "", as("alice")))
	testkit.Contains(t, r.Header.Get("Link"), "a.css")
	r, err := g.collect(g.client(t, true).Do(g.request(t, "GET", "/")))
	if testkit.Check(t, err); r.StatusCode != http.StatusAccepted {
		t.Errorf("the final status is %d", r.StatusCode)
	}
}

func TestProbeFollowsARedirectOnTheSameHost(t *testing.T) {
	t.Parallel()
	g := setup{flags: []string{"--probe-paths=/readyz,/away,/loop"}, handler: func(w http.ResponseWriter, r *http.Request) {
		if next, ok := map[string]string{"/readyz": "/-/ready", "/away": "http://localhost:1/", "/loop": "/loop"}[r.URL.Path]; ok {
			http.Redirect(w, r, next, http.StatusFound)
		} else {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}}.serve(t)
	for path, status := range map[string]int{"/readyz": 503, "/away": 302, "/loop": 502} {
		if r := g.expect(t, status, testkit.Request("GET "+path, "")); r.Header["Location"] != nil {
			t.Errorf("%s: got %v", path, r.Header)
		}
	}
}

func TestProbeOfAnApplicationThatInsistsOnHTTPS(t *testing.T) {
	t.Parallel()
	g := setup{handler: func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("X-Forwarded-Proto") != "https":
			http.Redirect(w, r, "https://app.example/", http.StatusFound)
		case r.URL.Path == "/readyz":
			http.Redirect(w, r, "https://"+r.Host+"/readyz/", http.StatusFound)
		default:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}}.serve(t)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: g.serving.Pool()}}}
	defer client.CloseIdleConnections()
	for _, path := range []string{"/healthz", "/readyz"} {
		if r, err := g.collect(client.Get("https://" + g.secure + path)); err != nil || r.StatusCode != http.StatusServiceUnavailable {
			t.Errorf("%s: got %q and %v, want 503", path, r.body, err)
		}
	}
}
