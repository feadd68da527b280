package compat

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

const (
	seed             = 5
	requestsPerSetup = 300
	requestHost      = "localhost:8443"
	upstreamUser     = "proxy"
)

func upstreamStatus(path string) int {
	if strings.HasSuffix(path, "/missing") {
		return http.StatusGone
	}
	return http.StatusOK
}

// TestDifferential sends the same requests through each program, and holds both to the model.
func TestDifferential(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	callers := newCallers(t, i)
	var met sync.Map
	t.Cleanup(func() {
		for _, name := range differencesIn(t, "model_test.go") {
			if _, found := met.Load(name); !found && !t.Failed() {
				t.Errorf("no request showed the difference %q", name)
			}
		}
	})
	for n, s := range setups() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			m := model{setup: s, allowed: rememberRights(t)}
			must.Succeed(t, yaml.Unmarshal([]byte(s.file), &m.configFile))
			for _, p := range programs() {
				exchange := p.startSetup(t, s, i)
				random, forwarded, wrong := rand.New(rand.NewPCG(seed, uint64(n))), 0, 0
				for range requestsPerSetup {
					r := generate(random, callers)
					var names []string
					m.differs = func(name string) bool { names = append(names, name); return p == ours }
					got, want := exchange(r), m.predict(r)
					if show(got) != show(want) {
						t.Errorf("%s, as %s: %s %s %q\n got %s\nwant %s", p, r.caller.label, r.method, r.target, r.body, show(got), show(want))
						if wrong++; wrong == 3 {
							t.FailNow()
						}
					}
					if got.Seen != nil {
						forwarded++
					}
					// A name counts where it alone changes the outcome.
					for _, name := range names {
						m.differs = func(other string) bool { return (p == ours) != (other == name) }
						if show(m.predict(r)) != show(want) {
							met.Store(name, true)
						}
					}
				}
				if t.Logf("%s forwarded %d of %d", p, forwarded, requestsPerSetup); forwarded < 3 {
					t.Error("too few to compare")
				}
			}
		})
	}
}

func show(o outcome) string {
	text, _ := json.Marshal(o)
	return string(text)
}

func rememberRights(t *testing.T) func(identity, right) bool {
	known := map[string]bool{}
	return func(who identity, need right) bool {
		key := fmt.Sprintf("%q %q", who, need)
		if _, found := known[key]; !found {
			known[key] = hasRight(t, who.name, who.groups, need)
		}
		return known[key]
	}
}

// startSetup returns what sends one request through a new proxy.
func (p program) startSetup(t *testing.T, s setup, i *issuer) func(request) outcome {
	t.Helper()
	options := gate.UpstreamOptions{Handler: func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(upstreamStatus(r.URL.Path))
		_, _ = io.WriteString(w, gate.UpstreamBody)
	}}
	// kube-rbac-proxy would otherwise send 5 reviews a second.
	flags, plain := append(strings.Fields(s.flags), "--kube-api-qps=1000", "--kube-api-burst=1000"), proc.Loopback(proc.FreePort())
	if s.file != "" {
		flags = append(flags, configFlag(t, s.file))
	}
	if s.clientCA {
		flags = append(flags, clientCA())
	}
	if s.oidc {
		flags = i.flags(flags...)
	}
	if s.plaintext {
		flags = append(flags, "--secure-listen-address=", "--insecure-listen-address="+plain)
	}
	if s.tlsUpstream {
		options.TLS = &tls.Config{Certificates: []tls.Certificate{shared.CA.Server().TLS()}, ClientCAs: shared.CA.Pool(), ClientAuth: tls.VerifyClientCertIfGiven}
		certFile, keyFile := shared.CA.Client(upstreamUser).Files(t)
		flags = append(flags, "--upstream-ca-file="+shared.CAFile, "--upstream-client-cert-file="+certFile, "--upstream-client-key-file="+keyFile)
	}
	upstream := gate.NewUpstream(t, options)
	proxy := p.launch(t, nil, append(flags, "--upstream="+upstream.URL+s.upstreamPath)...)
	if s.plaintext {
		proxy.address, proxy.url = plain, "http://"+plain
	}
	must.Succeed(t, proxy.await())
	if s.oidc {
		proxy.eventually(t, i.token(nil), http.StatusForbidden)
	}

	clients := map[string]*gate.Client{}
	return func(r request) outcome {
		http2 := r.http2 && !s.plaintext && !strings.Contains(s.flags, "--http2-disable")
		key := fmt.Sprint(r.caller.label, http2)
		if clients[key] == nil {
			clients[key] = gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Cert: r.caller.cert, HTTP2: http2})
		}
		return observe(t, clients[key], proxy.url, upstream, r)
	}
}

func observe(t *testing.T, c *gate.Client, base string, upstream *gate.Upstream, r request) outcome {
	t.Helper()
	out, err := http.NewRequest(r.method, base+r.target.RequestURI(), strings.NewReader(r.body))
	must.Succeed(t, err)
	out.Host, out.Header = requestHost, r.header.Clone()
	before := len(upstream.Requests())
	response, err := c.Send(out)
	must.Succeed(t, err)
	result := outcome{Status: response.Status}
	if response.Body == gate.UpstreamBody {
		result.Reply = response.Body
	}
	// A probe is the gate's own request, which callers share.
	seen := slices.DeleteFunc(upstream.Requests()[before:], func(r gate.Request) bool { return r.Header.Get("User-Agent") == "rbacgate-probe" })
	if len(seen) > 0 {
		expect.Equal(t, "requests at the upstream", len(seen), 1)
		result.Seen = &seen[0]
		result.Seen.Header.Del("Content-Length") // framing; the body is compared
	}
	return result
}
