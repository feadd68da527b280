package load

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/traffic"
)

const shortTTL = time.Second

func shortCaches(args ...string) []string {
	ttl := shortTTL.String()
	return append(args, "--token-cache-ttl="+ttl, "--authorized-cache-ttl="+ttl, "--unauthorized-cache-ttl="+ttl)
}

// expectPromptly wants status within 5 s. A busy machine may delay one try, but
// can never change its status.
func (g *target) expectPromptly(client *gate.Client, status int) {
	g.t.Helper()
	for try := 1; ; try++ {
		began := time.Now()
		client.Expect(g.url, status)
		took := time.Since(began)
		if took < 5*time.Second {
			return
		}
		if try == 5 {
			g.t.Fatalf("status %d took %s", status, took)
		}
	}
}

// expectClosed wants status once the caches have expired, and no 200 from then on.
// Only a review that timed out on a busy machine may come between.
func (g *target) expectClosed(client *gate.Client, status int) {
	g.t.Helper()
	time.Sleep(shortTTL)
	gate.Eventually(g.t, func() error {
		got := client.Get(g.url).Status
		if got != status && got != http.StatusServiceUnavailable {
			g.t.Fatalf("status %d after the TTL, want %d", got, status)
		} else if got != status {
			return fmt.Errorf("status %d, want %d", got, status)
		}
		return nil
	})
}

func TestAPIServerOutage(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	strict := start(t, c, nil, shortCaches()...)
	graceful := start(t, c, nil, shortCaches("--outage-grace=1h")...)
	brief := start(t, c, nil, shortCaches("--outage-grace=2s")...)
	callers := map[*target]*gate.Client{}
	for _, g := range []*target{strict, graceful, brief} {
		callers[g] = g.knownCaller(gate.ClientOptions{})
	}
	unknown := graceful.client(otherAddress, gate.ClientOptions{Token: strict.caller.Token})
	account := c.T(t).Caller()
	revoke := c.T(t).Grant(cluster.User(account.User), cluster.GetPaths("/metrics"))
	revoked := graceful.client(otherAddress, gate.ClientOptions{Token: account.Token})
	graceful.await(revoked, http.StatusOK)
	revoke()
	graceful.await(revoked, http.StatusForbidden)
	awaitBaseline := strict.baseline()

	for _, outage := range []struct {
		name  string
		begin func()
		end   func() error
	}{
		{"hanging", c.PauseAPIServer, func() error { c.ResumeAPIServer(); return nil }},
		{"down, and restarted with a new certificate", c.StopAPIServer, c.RotateAPIServerCertificate},
	} {
		t.Log(outage.name)
		outage.begin()
		time.Sleep(2 * shortTTL)
		strict.expectPromptly(callers[strict], http.StatusServiceUnavailable)
		brief.expectPromptly(callers[brief], http.StatusServiceUnavailable)
		graceful.expectPromptly(callers[graceful], http.StatusOK)
		graceful.expectPromptly(unknown, http.StatusServiceUnavailable)
		graceful.expectPromptly(revoked, http.StatusServiceUnavailable)
		// Neither the upstream's probe nor the gate's own needs the API server.
		unknown.Expect(graceful.URL("default")+"/healthz", http.StatusOK)
		unknown.Expect(graceful.URL("proxy-endpoints")+"/livez", http.StatusOK)

		must.Succeed(t, outage.end())
		for g, client := range callers {
			g.await(client, http.StatusOK)
		}
		graceful.await(revoked, http.StatusForbidden)
	}
	graceful.await(unknown, http.StatusOK)
	strict.WaitLog("the API server cannot answer")
	graceful.WaitLog("serving known callers on grace")
	awaitBaseline()
}

// A starting API server refuses everyone until it has loaded the roles, and with etcd away it never does.
func TestGraceLastsWhileTheAPIServerStarts(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	g := start(t, c, nil, "--token-cache-ttl=0", "--authorized-cache-ttl=0", "--outage-grace=1h")
	known := g.knownCaller(gate.ClientOptions{})
	c.StopAPIServer()
	started := make(chan error, 1)
	go func() { started <- c.StartAPIServer() }()
	// With no pause between scrapes, some meet the moment in which it refuses.
	for len(started) == 0 {
		if err := known.Check(g.url, http.StatusOK); err != nil {
			t.Error(err)
			break
		}
	}
	must.Succeed(t, <-started)
	if lines := g.Lines("lacks the permission"); len(lines) > 0 {
		t.Errorf("the log blames the gate's rights: %s", lines[0])
	}
}

func TestSlowAPIServer(t *testing.T) {
	t.Parallel()
	var latency atomic.Int64
	kubeconfig := behind(t, func(http.ResponseWriter, *http.Request) bool {
		time.Sleep(time.Duration(latency.Load()))
		return true
	})
	strict, graceful := start(t, shared, nil, kubeconfig), start(t, shared, nil, shortCaches(kubeconfig, "--outage-grace=1h")...)
	known := graceful.knownCaller(gate.ClientOptions{})
	latency.Store(int64(3500 * time.Millisecond))
	strict.knownCaller(gate.ClientOptions{})
	latency.Store(int64(2700 * time.Millisecond))
	for range 3 {
		graceful.expectPromptly(known, http.StatusOK)
	}
	graceful.WaitLog("on grace", "too slow")
}

// behind returns a --kubeconfig flag for a proxy to the API server, which passes
// on the requests for which fault returns true.
func behind(t *testing.T, fault func(http.ResponseWriter, *http.Request) bool) string {
	apiServer, err := url.Parse(shared.URL)
	must.Succeed(t, err)
	proxy := httputil.NewSingleHostReverseProxy(apiServer)
	proxy.Transport = gate.NewClient(t, gate.ClientOptions{CA: shared.CA}).Transport
	server := gate.NewUpstream(t, gate.UpstreamOptions{
		TLS: &tls.Config{Certificates: []tls.Certificate{shared.CA.Server().TLS()}},
		Handler: func(w http.ResponseWriter, r *http.Request) {
			if fault(w, r) {
				proxy.ServeHTTP(w, r)
			}
		},
	})
	self := shared.T(t).Caller()
	shared.T(t).Grant(cluster.User(self.User), cluster.CreateReviews())
	config := strings.Replace(string(shared.KubeconfigFor(cluster.Credential{Token: self.Token})), shared.URL, server.URL, 1)
	return "--kubeconfig=" + pki.TempFile(t, "kubeconfig", config)
}

func TestOnlyAnOutageGivesGrace(t *testing.T) {
	t.Parallel()
	var fault atomic.Int32
	kubeconfig := behind(t, func(w http.ResponseWriter, r *http.Request) bool {
		status := int(fault.Load())
		if status == 0 || r.URL.Path == "/readyz" {
			return true
		}
		if status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "1")
		}
		w.WriteHeader(status)
		return false
	})
	var g *target
	for answer, reason := range map[int32]string{
		http.StatusInternalServerError: "",
		http.StatusServiceUnavailable:  "",
		http.StatusTooManyRequests:     names.ReasonAPIServerUnavailable,
		http.StatusUnauthorized:        names.ReasonGateUnauthorized,
		http.StatusForbidden:           names.ReasonGateForbidden,
	} {
		g = start(t, shared, nil, kubeconfig, "--token-cache-ttl=0", "--authorized-cache-ttl=0", "--outage-grace=1h")
		known := g.knownCaller(gate.ClientOptions{})
		fault.Store(answer)
		// On a busy machine a review may be so slow that it shows an outage, until the next is prompt.
		gate.Eventually(t, func() error {
			got := known.Get(g.url)
			if reason == "" && got.Status != http.StatusOK {
				t.Fatalf("the API server answers %d, and the gate %d", answer, got.Status)
			} else if got.Header.Get(names.ReasonHeader) != reason {
				return fmt.Errorf("the API server answers %d, and the gate %d %v", answer, got.Status, got.Header)
			}
			return nil
		})
		if answer == http.StatusTooManyRequests {
			g.WaitLog("the API server is throttling the gate")
		}
		fault.Store(0)
		g.await(known, http.StatusOK)
	}

	// However often a new caller retries, it is not told that its token is the trouble.
	fault.Store(http.StatusInternalServerError)
	newcomer := g.client(otherAddress, gate.ClientOptions{Token: g.largeToken()})
	for range 400 {
		if stage := newcomer.Expect(g.url, http.StatusServiceUnavailable).Header.Get(names.StageHeader); stage != "authentication" {
			t.Fatalf("stage %q", stage)
		}
	}
	fault.Store(0)
	g.await(newcomer, http.StatusOK)
}

func TestFloodCannotSwitchGraceOn(t *testing.T) {
	// With so low a rate, reviews queue in the gate.
	g := start(t, shared, nil, shortCaches("--outage-grace=1h", "--kube-api-qps=2", "--kube-api-burst=2")...)
	account := shared.T(t).Caller()
	revoke := shared.T(t).Grant(cluster.User(account.User), cluster.GetPaths("/metrics"))
	client := g.client(floodAddress, gate.ClientOptions{Token: account.Token})
	g.await(client, http.StatusOK)
	insider := g.knownCaller(gate.ClientOptions{HTTP2: true})

	var flooding sync.WaitGroup
	defer flooding.Wait()
	outsider := g.client(floodAddress, gate.ClientOptions{})
	flooding.Go(func() {
		traffic.Each(300, 50, func(i int) { _, _ = outsider.Try(http.MethodGet, g.url, "Authorization", fmt.Sprint("Bearer junk", i)) })
	})
	flooding.Go(func() {
		traffic.Each(300, 50, func(i int) { _, _ = insider.Try(http.MethodGet, fmt.Sprintf("%s/%d", g.url, i)) })
	})
	revoke()
	g.await(client, http.StatusForbidden)
	flooding.Wait()
	metrics := g.metrics()
	for _, kind := range []string{"kind=token", "kind=access"} {
		if metrics.Sum("rbacgate_reviews_total", kind, "result=throttled") == 0 {
			t.Errorf("%s: the flood did not reach the limit", kind)
		}
	}
	if graces := metrics.Sum("rbacgate_cache_lookups_total", "result=grace"); graces > 0 {
		t.Errorf("%v answers were given on grace", graces)
	}
}

func TestRevocationTakesEffectWithinTheTTL(t *testing.T) {
	t.Parallel()
	g, h := start(t, shared, nil, shortCaches()...), shared.T(t)
	account := h.Caller()
	revoke := h.Grant(cluster.User(account.User), cluster.GetPaths("/metrics"))
	client := g.client(otherAddress, gate.ClientOptions{Token: account.Token, HTTP2: true})
	g.await(client, http.StatusOK)

	// The TTL counts from when the API server, which has caches too, refuses.
	direct := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Token: account.Token})
	revoke()
	direct.Await(shared.URL+"/metrics", http.StatusForbidden)
	g.expectClosed(client, http.StatusForbidden)

	h.Grant(cluster.User(account.User), cluster.GetPaths("/metrics"))
	g.await(client, http.StatusOK)
	h.Kubectl("delete", "serviceaccount", "--namespace="+account.Namespace, account.Name)
	direct.Await(shared.URL+"/version", http.StatusUnauthorized)
	g.expectClosed(client, http.StatusUnauthorized)
}
