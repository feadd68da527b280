package compat

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

func firstGroups(text, pattern string) []string {
	var found []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func differencesIn(t *testing.T, file string) []string {
	t.Helper()
	return firstGroups(must.Read(t, file), `\bdiffers\("([a-z0-9-]+)"`)
}

func TestEveryDifferenceIsInTheManual(t *testing.T) {
	t.Parallel()
	tested := slices.Concat(differencesIn(t, "model_test.go"), differencesIn(t, "differences_test.go"))
	_, section, _ := strings.Cut(must.Read(t, must.Repo(t, "docs/configuration.md")), "\n## Differences from kube-rbac-proxy\n")
	listed := firstGroups(section, "(?m)^\\| `([a-z][a-z0-9-]+)` \\|")
	for _, name := range slices.Concat(tested, listed) {
		if !slices.Contains(tested, name) || !slices.Contains(listed, name) {
			t.Errorf("%q needs both a test and a row in docs/configuration.md", name)
		}
	}
	if len(tested) == 0 {
		t.Error("found no difference")
	}
}

// starts observes whether a program gets as far as listening.
func starts(flags ...string) func(*testing.T, program) any {
	return func(t *testing.T, p program) any { return p.launch(t, nil, flags...).await() == nil }
}

// TestDifferences shows those that no single generated request can.
func TestDifferences(t *testing.T) {
	t.Parallel()
	const open = "--ignore-paths=/open"
	differs := func(name string, their, our any, observe func(*testing.T, program) any) {
		for _, p := range programs() {
			t.Run(name+"/"+string(p), func(t *testing.T) {
				t.Parallel()
				expect.Equal(t, name, observe(t, p), map[program]any{theirs: their, ours: our}[p])
			})
		}
	}

	differs("strict-file", true, false, starts(configFlag(t, "authorization: {static: [{user: {nam: alice}, path: /x}]}")))
	differs("value-only-templates", true, false, starts(configFlag(t,
		`authorization: {rewrites: {byQueryParameter: {name: n}}, resourceAttributes: {resource: pods, name: '{{ printf "%.3s" .Value }}'}}`)))
	differs("strict-flags", true, false, starts("--upstream=localhost:8080"))
	differs("allow-with-ignore", false, true, starts("--allow-paths=/metrics", "--ignore-paths=/healthz"))
	differs("ecdsa-self-signed", "RSA", "ECDSA", func(t *testing.T, p program) any {
		r := p.start(t, "--tls-cert-file=", "--tls-private-key-file=")
		conn, err := tls.Dial("tcp", r.address, &tls.Config{InsecureSkipVerify: true})
		must.Succeed(t, err)
		defer func() { _ = conn.Close() }()
		return conn.ConnectionState().PeerCertificates[0].PublicKeyAlgorithm.String()
	})
	differs("aead-suites", true, false, func(t *testing.T, p program) any {
		c := client(t, "")
		c.Transport.TLSClientConfig.MaxVersion = tls.VersionTLS12
		c.Transport.TLSClientConfig.CipherSuites = []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA}
		return c.Check(p.start(t).url+"/x", http.StatusUnauthorized) == nil
	})
	differs("keeps-last-certificate", false, true, func(t *testing.T, p program) any {
		certFile, keyFile := shared.CA.Server().Files(t)
		r := p.start(t, "--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile, "--tls-reload-interval=20ms")
		must.Succeed(t, pki.WriteFile(certFile, shared.CA.Server().CertPEM))
		r.WaitLog("private key does not match")
		next := shared.CA.Server()
		must.Succeed(t, next.Write(certFile, keyFile))
		c := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, NewConnections: true})
		// Await gives up as soon as the process ends.
		return r.Await(func() error {
			response, err := c.Try(http.MethodGet, r.url+"/x")
			if err == nil && !response.TLS.PeerCertificates[0].Equal(next.Leaf) {
				return errors.New("still the first certificate")
			}
			return err
		}) == nil
	})
	differs("undecided-is-503", 401, 503, func(t *testing.T, p program) any {
		return client(t, shared.T(t).Caller("/x").Token).Get(p.start(t, kubeconfigWith(t, "subjectaccessreviews")).url + "/x").Status
	})
	differs("cache-lifetimes", 403, 200, func(t *testing.T, p program) any {
		r, caller := p.start(t), shared.T(t).Caller()
		client(t, caller.Token).Expect(r.url+"/x", http.StatusForbidden)
		shared.T(t).Grant(cluster.User(caller.User), cluster.GetPaths("/x"))
		// Between the two lifetimes of a denial, 10 and 30 seconds.
		_ = proc.Poll(12*time.Second, func() error { return client(t, caller.Token).Check(r.url+"/x", http.StatusOK) })
		return client(t, caller.Token).Get(r.url + "/x").Status
	})
	differs("streams-end", false, true, func(t *testing.T, p program) any {
		caller, flags := shared.T(t).Caller(), []string{"--upstream=" + gate.NewUpstream(t, gate.UpstreamOptions{Handler: echoWebSocket}).URL}
		if p == ours {
			flags = append(flags, shortLived)
		}
		revoke := shared.T(t).Grant(cluster.User(caller.User), everyPath())
		s := openWebSocket(t, p.start(t, flags...), caller.Token)
		revoke()
		return proc.Poll(15*time.Second, s.ended) == nil
	})
	differs("write-timeout", false, true, func(t *testing.T, p program) any {
		cut := make(chan struct{})
		endless := gate.NewUpstream(t, gate.UpstreamOptions{Handler: func(w http.ResponseWriter, _ *http.Request) {
			defer close(cut)
			for range 1024 {
				if _, err := w.Write(make([]byte, 1<<20)); err != nil {
					return
				}
			}
		}})
		fmt.Fprint(p.start(t, open, "--upstream="+endless.URL).dial(t), "GET /open HTTP/1.1\r\nHost: app\r\n\r\n")
		select {
		case <-cut:
			return true
		case <-time.After(time.Minute):
			return false
		}
	})
	differs("oidc-reserved-names", 200, 401, func(t *testing.T, p program) any {
		i := newIssuer(t)
		r := p.start(t, i.flags(admitAll(t))...)
		r.eventually(t, i.token(nil), http.StatusOK)
		return client(t, i.token(claims{"groups": "system:masters"})).Get(r.url + "/x").Status
	})
	differs("refusal-text", "Unauthorized\n", "unauthorized: no bearer token or client certificate\n", func(t *testing.T, p program) any {
		return client(t, "").Get(p.start(t).url + "/x").Body
	})
	differs("header-size", 200, 431, func(t *testing.T, p program) any {
		return p.start(t, open).raw(t, "GET /open", "Cookie: "+strings.Repeat("x", 80<<10))
	})
	differs("header-timeout", true, false, func(t *testing.T, p program) any {
		conn := p.start(t).dial(t)
		fmt.Fprint(conn, "GET / HTTP/1.1\r\n")
		must.Succeed(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
		_, err := io.ReadAll(conn)
		return os.IsTimeout(err)
	})
	differs("upgrades", 101, 200, func(t *testing.T, p program) any {
		return p.start(t, open, "--upstream="+switching(t).URL).raw(t, "GET /open", "Connection: Upgrade", "Upgrade: h2c")
	})
	differs("identity-survives-connection", false, true, func(t *testing.T, p program) any {
		r, caller := p.start(t, "--auth-header-fields-enabled"), shared.T(t).Caller("/x")
		r.raw(t, "GET /x", "Authorization: Bearer "+caller.Token, "Connection: X-Remote-User")
		return r.upstream.Last().Header.Get("X-Remote-User") == caller.User
	})
	differs("no-http-proxy", 1, 0, func(t *testing.T, p program) any {
		forwarder, upstream := gate.NewUpstream(t, gate.UpstreamOptions{}), gate.NewUpstream(t, gate.UpstreamOptions{})
		// Go uses no proxy for 127.0.0.1. This spelling reaches the same socket.
		r := p.launch(t, []string{"HTTP_PROXY=" + forwarder.URL}, open, "--upstream="+strings.Replace(upstream.URL, "127.0.0.1", "0.0.0.0", 1))
		must.Succeed(t, r.await())
		client(t, "").Expect(r.url+"/open", http.StatusOK)
		return len(forwarder.Requests())
	})
	differs("quiet-handshakes", true, false, func(t *testing.T, p program) any {
		r := p.start(t)
		for range 50 {
			r.knock(t, "")
		}
		r.Stop()
		return len(r.Lines("handshake")) > 25
	})
	differs("no-distributed-claims", 200, 401, func(t *testing.T, p program) any {
		i := newIssuer(t)
		groups := i.token(claims{"groups": "ops"})
		i.override.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/groups" {
				_, _ = io.WriteString(w, groups)
			}
			return r.URL.Path == "/groups"
		}))
		r := p.start(t, i.flags(admitAll(t))...)
		r.eventually(t, i.token(nil), http.StatusOK)
		c := client(t, i.token(claims{"_claim_names": claims{"groups": "a"}, "_claim_sources": claims{"a": claims{"endpoint": i.URL + "/groups"}}}))
		if p == theirs { // it refuses at first, while it looks up the second issuer
			c.Await(r.url+"/x", http.StatusOK)
		}
		return c.Get(r.url + "/x").Status
	})
}
