package server_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

// countingUpstream answers with status, and counts its open connections.
func countingUpstream(t *testing.T, status int) (flag string, open *atomic.Int32) {
	open = new(atomic.Int32)
	upstream := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "a body")
	}))
	upstream.Config.Protocols = new(http.Protocols)
	upstream.Config.Protocols.SetHTTP1(true)
	upstream.Config.Protocols.SetUnencryptedHTTP2(true)
	upstream.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		open.Add(map[http.ConnState]int32{http.StateNew: 1, http.StateClosed: -1}[state])
	}
	upstream.Start()
	t.Cleanup(upstream.Close)
	return "--upstream=" + upstream.URL, open
}

func TestRequestKeepsTheTableItBeganWith(t *testing.T) {
	t.Parallel()
	for _, h2c := range []bool{false, true} {
		old, _ := countingUpstream(t, 201)
		next, _ := countingUpstream(t, 202)
		waiting, resume := make(chan struct{}), make(chan struct{})
		g := setup{flags: []string{old, "--upstream-force-h2c=" + strconv.FormatBool(h2c)}, onAuthorize: func() { close(waiting); <-resume }}.serve(t)
		g.expect(t, 201, testkit.Request("GET /healthz", ""))
		go func() {
			defer close(resume)
			<-waiting
			if err := g.reload(next, "--ignore-paths=/a"); err != nil {
				t.Error(err)
			}
		}()
		g.expect(t, 201, testkit.Request("GET /a", "", as("alice")))
		g.expect(t, 202, testkit.Request("GET /a", ""))
		g.expect(t, 202, testkit.Request("GET /healthz", "")) // not the old upstream's answer of a moment ago
	}
}

// Closing the old connections must not catch one that a request has just opened.
func TestReloadsFailNoUpload(t *testing.T) {
	t.Parallel()
	for _, h2c := range []bool{false, true} {
		upstream, _ := countingUpstream(t, 200)
		g := serve(t, upstream, "--upstream-force-h2c="+strconv.FormatBool(h2c))
		var callers sync.WaitGroup
		var left atomic.Int32
		left.Store(1000)
		for range 8 {
			callers.Go(func() {
				for left.Add(-1) >= 0 {
					if r, err := g.try(t, testkit.Request("POST /a", "a body", as("alice"))); err != nil || r.StatusCode != http.StatusOK {
						t.Errorf("h2c %v: got %q, %v\n%s", h2c, r.body, err, &g.log)
						left.Store(0)
					}
				}
			})
		}
		for i := 0; left.Load() > 0; i++ {
			testkit.Check(t, g.reload("--ignore-paths=/"+strconv.Itoa(i)))
		}
		callers.Wait()
	}
}

func TestReloadClosesOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	g := serve(t)
	from := func() string { return g.pass(t, testkit.Request("GET /a", "", as("alice"))).RemoteAddr }
	first := from()
	testkit.Check(t, g.reload())
	if from() != first {
		t.Error("a listener that did not change lost its upstream connection")
	}

	idle, open := countingUpstream(t, 201)
	testkit.Check(t, g.reload(idle))
	g.expect(t, 201, testkit.Request("GET /a", "", as("alice")))
	testkit.Check(t, g.reload())
	testkit.Eventually(t, "the idle connection to close", func() bool { return open.Load() == 0 })
}

func TestReloadWatchesTheNewUpstreamsFiles(t *testing.T) {
	t.Parallel()
	served, other := testkit.SelfSigned(t, "upstream"), testkit.SelfSigned(t, "other")
	oldCA, newCA := testkit.File(t, served.CertPEM), testkit.File(t, other.CertPEM)
	g := setup{upstreamCert: served, flags: []string{"--upstream-ca-file=" + oldCA}}.serve(t)
	testkit.Check(t, g.reload("--upstream-ca-file="+newCA))
	g.expect(t, 502, testkit.Request("GET /a", "", as("alice")))

	testkit.Write(t, oldCA, "no longer watched")
	testkit.Write(t, newCA, served.CertPEM)
	g.files.Poll()
	g.expect(t, 200, testkit.Request("GET /a", "", as("alice")))
	if testkit.Sum(t, g.metrics, "rbacgate_file_reloads_total", "result=rejected") != 0 {
		t.Errorf("the old CA file was read:\n%s", &g.log)
	}
}
