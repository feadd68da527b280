package certificates

import (
	"crypto/ecdsa"
	"crypto/tls"
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// A step is a point in a renewal, told by the gate's call to the API server.
type step struct {
	name string
	at   func(*http.Request) bool
	// forward lets the call take effect, and holds only its reply.
	forward bool
}

func TestGateKilledAtEachCallCarriesOn(t *testing.T) {
	t.Parallel()
	s := shared
	isCreate := func(r *http.Request) bool { return r.Method == http.MethodPost }
	isWatch := func(r *http.Request) bool { return r.URL.Query().Has("watch") }
	steps := []step{
		{"key saved", func(r *http.Request) bool { return r.Method == http.MethodGet }, false},
		{"about to create", isCreate, false},
		{"created", isCreate, true},
		{"waiting", isWatch, false},
		{"issued", isWatch, false},
	}
	for _, renewal := range []struct {
		name            string
		usage           certdir.Usage
		client, serving age
	}{
		{"bootstrap", certdir.Client, expired, young},
		{"client", certdir.Client, due, young},
		{"serving", certdir.Serving, young, due},
	} {
		for _, step := range steps {
			t.Run(renewal.name+"/"+step.name, func(t *testing.T) {
				t.Parallel()
				n := s.newNode(t).install(renewal.client, renewal.serving)
				if renewal.client == expired {
					n.withBootstrap()
				}
				n.killAt(step, renewal.usage)
			})
		}
	}
}

// killAt kills a gate at one step, and checks that the next finishes the same request.
func (n *node) killAt(step step, usage certdir.Usage) {
	t := n.t
	old := n.stored(usage)
	kubeconfig, held := n.relay(step)
	g := n.start("--kubeconfig=" + kubeconfig)
	select {
	case <-held:
	case <-time.After(proc.Timeout):
		t.Fatal("the gate did not get this far")
	}
	if step.name == "issued" {
		n.register()
		gate.Eventually(t, func() error {
			if len(n.requests(usage)[0].Status.Certificate) == 0 {
				return errors.New("not signed")
			}
			return nil
		})
	}
	g.Kill()

	key, err := n.store().PendingKey(usage)
	must.Succeed(t, err)
	if !n.stored(usage).Equal(old) {
		t.Error("the old pair is gone")
	}
	if step.name == "issued" {
		// As if it had been killed a moment later, with the new pair half written.
		n.writeFile("."+string(usage)+".pem.tmp-KILLED", n.requests(usage)[0].Status.Certificate)
	} else {
		n.register()
	}

	g = n.start()
	awaitIssued(g, usage)
	n.expectRenewed(g)
	if requests := n.requests(usage); len(requests) != 1 || !key.Public().(*ecdsa.PublicKey).Equal(n.stored(usage).PublicKey) {
		t.Errorf("%d CSRs, want one, for the key that was pending", len(requests))
	}
	if _, err := n.store().PendingKey(usage); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("pending key: %v, want none", err)
	}
}

// relay stands in front of the API server, and never answers the call at step.
// It passes a token on, and otherwise presents a certificate of the same gate.
func (n *node) relay(step step) (kubeconfig string, held <-chan struct{}) {
	t, s := n.t, n.site
	target, err := url.Parse(s.URL)
	must.Succeed(t, err)
	forwarder := func(cert *pki.Cert) http.Handler {
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.Transport = gate.NewClient(t, gate.ClientOptions{CA: s.CA, Cert: cert}).Transport
		return proxy
	}
	withToken, asGate := forwarder(nil), forwarder(n.issue(s.CA, certdir.Client, young))
	reached := make(chan struct{}, 1)
	relay := gate.NewUpstream(t, gate.UpstreamOptions{
		TLS: &tls.Config{Certificates: []tls.Certificate{s.CA.Server().TLS()}},
		Handler: func(w http.ResponseWriter, r *http.Request) {
			next := asGate
			if r.Header.Get("Authorization") != "" {
				next = withToken
			}
			if !step.at(r) {
				next.ServeHTTP(w, r)
				return
			}
			if step.forward {
				next.ServeHTTP(httptest.NewRecorder(), r)
			}
			select {
			case reached <- struct{}{}:
			default:
			}
			<-r.Context().Done()
		},
	})
	return pki.TempFile(t, "kubeconfig", strings.Replace(string(s.KubeconfigFor(cluster.Credential{})), s.URL, relay.URL, 1)), reached
}

// Each gate lives a little longer than the last, so the kills sweep over the
// whole of a bootstrap, the writes included.
func TestGateKilledAtAnyMomentLeavesWholeFiles(t *testing.T) {
	t.Parallel()
	s := shared
	n := s.newNode(t).register().withBootstrap()
	kills := 0
	for life := time.Millisecond; ; life += life/20 + time.Millisecond/2 {
		g := n.start()
		time.Sleep(life)
		g.Kill()
		kills++
		stored := 0
		for _, usage := range usages {
			if _, err := n.store().Load(usage, files.Read); err == nil {
				stored++
			} else if !errors.Is(err, fs.ErrNotExist) {
				t.Fatalf("killed after %s: %v", life, err)
			}
		}
		if stored == len(usages) || life > 3*time.Second {
			break
		}
	}
	t.Logf("%d kills", kills)
	n.expectRenewed(n.start())
	n.expectRequests(1, 1)
}
