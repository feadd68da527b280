package gate_test

import (
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// servesTLS is an upstream with that certificate, which asks for a client's and checks none.
func servesTLS(cert *pki.Cert) gate.UpstreamOptions {
	return gate.UpstreamOptions{TLS: &tls.Config{Certificates: []tls.Certificate{cert.TLS()}, ClientAuth: tls.RequestClientCert}}
}

func upstreamCAFlag(t *testing.T, ca *pki.CA) string {
	return "--upstream-ca-file=" + pki.TempFile(t, "ca.crt", ca.CertPEM)
}

func TestUpstreamKinds(t *testing.T) {
	t.Parallel()
	ca, token := pki.NewCA("upstream"), shared.T(t).Caller("/metrics").Token
	for name, test := range map[string]struct {
		upstream gate.UpstreamOptions
		flags    []string
		proto    string
	}{
		"http":       {gate.UpstreamOptions{}, nil, "HTTP/1.1"},
		"h2c":        {gate.UpstreamOptions{}, []string{"--upstream-force-h2c"}, "HTTP/2.0"},
		"unix":       {gate.UpstreamOptions{Unix: true}, nil, "HTTP/1.1"},
		"https":      {servesTLS(ca.Server()), []string{upstreamCAFlag(t, ca)}, "HTTP/"},
		"unverified": {servesTLS(ca.Server("elsewhere")), []string{"--upstream-insecure-skip-verify"}, "HTTP/"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serveWith(t, test.upstream, test.flags...)
			if got := withToken(t, token).Expect(s.url+"/metrics", 200).Body; got != gate.UpstreamBody {
				t.Errorf("got %q, want the upstream's reply", got)
			}
			if seen := s.upstream.Last(); !strings.HasPrefix(seen.Proto, test.proto) || seen.User != "" || seen.Header.Get("Authorization") != "" {
				t.Errorf("want %s and no credential, but the upstream saw %+v", test.proto, seen)
			}
			anonymous(t).Expect(s.url+"/healthz", 200)
			s.upstream.Close()
			expectRefusal(t, withToken(t, token), s.url+"/metrics", 502, "upstream")
		})
	}
}

// The file is as Notepad saves it, and names its certificates relative to itself.
func TestUpstreamsFromFile(t *testing.T) {
	t.Parallel()
	ca, dir := pki.NewCA("upstream"), t.TempDir()
	must.Succeed(t, pki.WriteFile(filepath.Join(dir, "ca.crt"), ca.CertPEM))
	must.Succeed(t, ca.Client("the-gate").Write(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")))
	user, flags := gate.Credentials(t, shared)
	cases := []struct {
		name, keys  string
		options     gate.UpstreamOptions
		proto, user string
	}{
		{"unix", "h2c: true", gate.UpstreamOptions{Unix: true}, "HTTP/2.0", ""},
		{"mutual", "caFile: ca.crt, clientCertFile: tls.crt, clientKeyFile: tls.key", servesTLS(ca.Server()), "HTTP/", "the-gate"},
		{"self", "insecureSkipVerify: true, credential: self", servesTLS(pki.NewCA("throwaway").Server()), "HTTP/", user},
	}
	config, upstreams := "\ufeff---\r\n# Three at once.\r\napiVersion: rbacgate/v1\r\nkind: Config\r\nlisteners:\r\n", map[string]*gate.Upstream{}
	for _, test := range cases {
		upstreams[test.name] = gate.NewUpstream(t, test.options)
		config += fmt.Sprintf("- {name: %s, address: '127.0.0.1:0', upstream: {url: %q, %s}, routes: [{path: /metrics}]}\r\n", test.name, upstreams[test.name].URL, test.keys)
	}
	must.Succeed(t, pki.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config)))
	g, client := gate.Start(t, append(flags, "--config-file="+filepath.Join(dir, "config.yaml"))...), reader(t, "/metrics")
	for _, test := range cases {
		client.Expect(g.URL(test.name)+"/metrics", 200)
		if seen := upstreams[test.name].Last(); !strings.HasPrefix(seen.Proto, test.proto) || seen.User != test.user {
			t.Errorf("%s: the upstream saw %s from %q, want %s from %q", test.name, seen.Proto, seen.User, test.proto, test.user)
		}
	}
}

func TestSilentUpstreamIs504(t *testing.T) {
	t.Parallel()
	s := serveWith(t, gate.UpstreamOptions{Handler: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }}, "--upstream-timeout=200ms")
	expectRefusal(t, reader(t, "/metrics"), s.url+"/metrics", 504, "upstream")
	expectRefusal(t, anonymous(t), s.url+"/healthz", 504, "upstream")
}

func TestUpstreamIsVerified(t *testing.T) {
	t.Parallel()
	ca, token := pki.NewCA("upstream"), shared.T(t).Caller("/metrics").Token
	for name, test := range map[string]struct {
		cert  *pki.Cert
		flags []string
	}{
		"another CA":   {pki.NewCA("upstream").Server(), []string{upstreamCAFlag(t, ca)}},
		"another host": {ca.Server("elsewhere"), []string{upstreamCAFlag(t, ca)}},
		"no CA given":  {shared.CA.Server(), nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serveWith(t, servesTLS(test.cert), test.flags...)
			expectRefusal(t, withToken(t, token), s.url+"/metrics", 502, "upstream")
			anonymous(t).Expect(s.url+"/healthz", 502)
			s.WaitLog("x509")
			expectUntouched(t, s.upstream)
		})
	}
}

func TestUpstreamClientCertificate(t *testing.T) {
	t.Parallel()
	ca := pki.NewCA("upstream")
	certFile, keyFile := ca.Client("the-gate").Files(t)
	s := serveWith(t, servesTLS(ca.Server()), upstreamCAFlag(t, ca), "--upstream-client-cert-file="+certFile, "--upstream-client-key-file="+keyFile)
	reader(t, "/metrics").Expect(s.url+"/metrics", 200)
	if got := s.upstream.Last().User; got != "the-gate" {
		t.Errorf("the upstream saw user %q, want the-gate", got)
	}
	anonymous(t).Expect(s.url+"/healthz", 200)
	if got := s.upstream.Last().User; got != "" {
		t.Errorf("a probe carried the certificate of %q", got)
	}
}

func TestOwnCredential(t *testing.T) {
	t.Parallel()
	h := shared.T(t)
	own, caller := h.Caller(), h.Caller()
	h.Grant(cluster.User(own.User), cluster.CreateReviews())
	h.Grant(cluster.User(caller.User), rbacv1.PolicyRule{Verbs: []string{"*"}, NonResourceURLs: []string{"*"}})

	for _, kind := range []string{"certificate", "token"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			flags := []string{"--upstream-credential=self", "--upstream-insecure-skip-verify", "--allow-paths=/metrics", "--ignore-paths=/open", "--probe-paths=/healthz"}
			if kind == "token" {
				flags = append(flags, "--kubeconfig="+shared.T(t).Kubeconfig(cluster.Credential{Token: own.Token}))
			}
			s, client := serveWith(t, servesTLS(pki.NewCA("throwaway").Server()), flags...), withToken(t, caller.Token)
			want := s.User
			if kind == "token" {
				want = "Bearer " + own.Token
			}

			for _, path := range []string{"/metrics", "/open", "/healthz", "/metrics"} {
				client.Expect(s.url+path, 200)
			}
			client.Expect(s.url+"/other", 404)
			client.Do(http.MethodPost, s.url+"/metrics")
			reader(t).Expect(s.url+"/metrics", 403)
			for _, seen := range s.upstream.Requests() {
				got := seen.User + seen.Header.Get("Authorization")
				if due := seen.Method+seen.URI == "GET/metrics"; due && got != want || !due && got != "" {
					t.Errorf("%s %s carried the credential %.30q", seen.Method, seen.URI, got)
				}
			}
			s.Stop() // so that the log is whole
			if warnings := len(s.Lines("WARN", "token")); warnings != strings.Count(kind, "token") {
				t.Errorf("%d warnings about sending a token to an unverified upstream", warnings)
			}
		})
	}
}

func TestRequestAndReplyPassUnchanged(t *testing.T) {
	t.Parallel()
	var compressed bytes.Buffer
	zip := gzip.NewWriter(&compressed)
	fmt.Fprint(zip, strings.Repeat(gate.UpstreamBody, 1000))
	must.Succeed(t, zip.Close())
	s, account := serveWith(t, gate.UpstreamOptions{Handler: func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(http.StatusFound)
		_, _ = w.Write(compressed.Bytes())
	}}), shared.T(t).Caller()
	shared.T(t).Grant(cluster.User(account.User), rbacv1.PolicyRule{Verbs: []string{"create"}, NonResourceURLs: []string{"/files/*"}})

	const uri = "/files/a%20b?match%5B%5D=up&z=1&a=2"
	body := strings.Repeat("0123456789", 100_000)
	for _, http2 := range []bool{false, true} {
		request := newRequest(t, http.MethodPost, s.url+uri, body)
		request.Header.Set("X-Custom", "kept")
		got, err := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Token: account.Token, HTTP2: http2}).Send(request)
		must.Succeed(t, err)
		if got.Status != http.StatusFound || got.Body != compressed.String() || got.Header.Get("Content-Encoding") != "gzip" || got.Header.Get("Location") != "/elsewhere" {
			t.Errorf("the reply changed: %d %v", got.Status, got.Header)
		}
		seen := s.upstream.Last()
		if seen.URI != uri || seen.Body != body || seen.Host != s.Address("default") || seen.Header.Get("X-Custom") != "kept" || seen.Header.Get("Accept-Encoding") != "" {
			t.Errorf("the request changed: %s, host %s, %d bytes, %v", seen.URI, seen.Host, len(seen.Body), seen.Header)
		}
	}
}
