package load

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/traffic"
)

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func TestUpstreamHangingOrDown(t *testing.T) {
	t.Parallel()
	g := start(t, shared, hang, append(longCaches(), "--upstream-timeout=1s")...)
	awaitBaseline := g.baseline()
	expect := func(status int) {
		for _, h2 := range []bool{false, true} {
			client := g.client(otherAddress, gate.ClientOptions{Token: g.caller.Token, HTTP2: h2, NewConnections: true})
			g.await(client, status)
			client.Await(g.URL("default")+"/healthz", status)
		}
	}
	expect(http.StatusGatewayTimeout)
	g.upstream.Close()
	expect(http.StatusBadGateway)

	back := gate.NewUpstream(t, gate.UpstreamOptions{Address: g.upstream.Address, Handler: unpooled(nil)})
	g.knownCaller(gate.ClientOptions{NewConnections: true})
	back.Close()
	awaitBaseline()
}

// cutOff sends ?size bytes of its reply and dies. With ?declared, it had promised more.
func cutOff(w http.ResponseWriter, r *http.Request) {
	var size int
	if _, err := fmt.Sscan(r.FormValue("size"), &size); err != nil {
		return
	}
	if r.FormValue("declared") == "true" {
		w.Header().Set("Content-Length", fmt.Sprint(size+1))
	}
	_, _ = io.WriteString(w, strings.Repeat("\n", size))
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}

func TestCutOffReplyNeverLooksWhole(t *testing.T) {
	t.Parallel()
	for _, upstreamFlag := range []string{"--upstream-force-h2c=false", "--upstream-force-h2c=true"} {
		g := start(t, shared, cutOff, append(longCaches(), upstreamFlag)...)
		g.knownCaller(gate.ClientOptions{NewConnections: true})
		awaitBaseline := g.baseline()
		for _, query := range []string{
			"?size=0", "?size=10", "?size=300000", "?declared=true&size=0", "?declared=true&size=10", "?declared=true&size=300000",
		} {
			for _, h2 := range []bool{false, true} {
				client := g.client(otherAddress, gate.ClientOptions{Token: g.caller.Token, HTTP2: h2, NewConnections: true})
				if response, err := client.Try(http.MethodGet, g.url+query); err == nil && response.Status != http.StatusBadGateway {
					t.Errorf("%s %s: a whole %s reply, status %d", upstreamFlag, query, response.Proto, response.Status)
				}
			}

			// HTTP/1.0 has no chunks, so only the connection's end can tell.
			conn := g.connect(otherAddress, "http/1.1")
			_, _ = io.WriteString(conn, strings.Replace(traffic.Get("/metrics"+query, g.caller.Token), "HTTP/1.1", "HTTP/1.0", 1))
			if response, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
				if _, err := io.ReadAll(response.Body); err == nil && response.StatusCode != http.StatusBadGateway {
					t.Errorf("%s %s: a whole HTTP/1.0 reply, status %d", upstreamFlag, query, response.StatusCode)
				}
				_ = response.Body.Close()
			}
		}
		if len(g.upstream.Requests()) < 18 {
			t.Error("not every request reached the upstream")
		}
		awaitBaseline()
	}
}

func TestDeadUpstreamDoesNotHoldUpAnotherListener(t *testing.T) {
	t.Parallel()
	const stuck = 200
	dead, alive := gate.NewUpstream(t, gate.UpstreamOptions{Handler: hang}), gate.NewUpstream(t, gate.UpstreamOptions{})
	config := fmt.Sprintf(`{apiVersion: rbacgate/v1, kind: Config, listeners: [
  {name: dead, address: "127.0.0.1:0", upstream: {url: %q}, routes: [{path: /metrics}]},
  {name: alive, address: "127.0.0.2:0", upstream: {url: %q}, routes: [{path: /metrics}]}]}`, dead.URL, alive.URL)
	g := gate.Serve(t, shared, append(longCaches(), "--config-file="+pki.TempFile(t, "config.yaml", config))...)
	client := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Token: shared.T(t).Caller("/metrics").Token})
	deadURL, aliveURL := g.URL("dead")+"/metrics", g.URL("alive")+"/metrics"
	client.Await(aliveURL, http.StatusOK)

	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer dead.Close()
	for range stuck {
		waiting.Go(func() {
			if err := client.Check(deadURL, http.StatusBadGateway); err != nil {
				t.Error(err)
			}
		})
	}
	awaitRequests(t, dead, stuck)
	// Those never end by themselves, so anything shared would stop these for good.
	for range 100 {
		client.Expect(aliveURL, http.StatusOK)
	}
}

func awaitRequests(t *testing.T, upstream *gate.Upstream, count int) {
	t.Helper()
	gate.Eventually(t, func() error {
		if seen := len(upstream.Requests()); seen < count {
			return fmt.Errorf("the upstream has seen %d of %d requests", seen, count)
		}
		return nil
	})
}
