package load

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/traffic"
)

// longCaches keeps a busy machine's slow reviews out of tests that are not about them.
func longCaches() []string { return []string{"--token-cache-ttl=1h", "--authorized-cache-ttl=1h"} }

// withstand checks that scrapers are served during attack, that the gate stays within
// its memory, and that nothing is left afterwards.
func (g *target) withstand(attack func()) {
	g.t.Helper()
	awaitBaseline := g.baseline()
	stop := g.scrape(floodAddress, otherAddress)
	attack()
	stop()
	g.checkMemory()
	awaitBaseline()
}

func TestConnectionFloodDisplacesItself(t *testing.T) {
	for name, c := range map[string]struct {
		limit, count int
		open         traffic.Opening
	}{
		"silent":           {1024, 4000, traffic.Silent},
		"trickled hello":   {256, 2000, traffic.SlowHello},
		"trickled headers": {256, 1000, traffic.SendTLS(traffic.TLSConfig(shared.CA, "http/1.1"), traffic.UnfinishedRequest)},
	} {
		t.Run(name, func(t *testing.T) {
			g := start(t, shared, nil, append(longCaches(), fmt.Sprint("--max-connections=", c.limit))...)
			g.withstand(func() {
				defer g.flood(c.count, c.open)()
				gate.Eventually(t, func() error {
					if dropped := g.metrics().Sum("rbacgate_connections_dropped_total"); int(dropped) < c.count-c.limit {
						return fmt.Errorf("only %v connections were dropped", dropped)
					}
					return nil
				})
				if open := g.metrics().Sum("rbacgate_connections"); int(open) > c.limit {
					t.Errorf("%v connections are open", open)
				}
			})
			// It is one warning every ten seconds.
			if lines := g.Lines("from=127."); len(lines) == 0 || len(lines) > 10 || len(g.Lines("to make room")) != len(lines) {
				t.Errorf("want a few warnings and no more, got %q", lines)
			}
		})
	}
}

func TestNewScraperGetsIntoALargeFullTable(t *testing.T) {
	g := start(t, shared, nil, append(longCaches(), "--max-connections=10000")...)
	scraper := g.knownCaller(gate.ClientOptions{NewConnections: true})
	defer g.flood(12_000, traffic.Silent)()
	began := time.Now()
	scraper.Expect(g.url, http.StatusOK)
	t.Logf("it waited %s", time.Since(began))
}

func TestHandshakeAndHeadersGetTenSeconds(t *testing.T) {
	t.Parallel()
	g := start(t, shared, nil)
	g.knownCaller(gate.ClientOptions{})
	var waiting sync.WaitGroup
	for name, open := range map[string]traffic.Opening{
		"silent":                    traffic.Silent,
		"trickled hello":            traffic.SlowHello,
		"trickled headers":          g.sendTLS("http/1.1", traffic.UnfinishedRequest),
		"trickled second request":   g.sendTLS("http/1.1", traffic.Get("/metrics", g.caller.Token)+traffic.UnfinishedRequest),
		"trickled HTTP/2 headers":   g.sendTLS("h2", traffic.Frames(func(*traffic.Framer) {})+"\x00\x10\x00\x01\x04\x00\x00\x00\x01"),
		"HTTP/2 without a request":  g.sendTLS("h2", traffic.Frames(func(*traffic.Framer) {})),
		"trickled body after a 401": g.sendTLS("http/1.1", "POST /metrics HTTP/1.1\r\nHost: gate\r\nContent-Length: 1000\r\n\r\n"),
	} {
		waiting.Go(func() {
			began := time.Now()
			tcp := g.connect(floodAddress, "").NetConn()
			trickle, err := open(tcp)
			if err != nil {
				t.Errorf("%s: %v", name, err)
			}
			if strings.Contains(name, "without") {
				trickle = nil
			}
			traffic.Hold(t.Context(), tcp, trickle)
			if took := time.Since(began); took > 20*time.Second || took < 10*time.Second && !strings.Contains(name, "401") {
				t.Errorf("%s: closed after %s", name, took)
			}
		})
	}
	waiting.Wait()
}

func TestStalledReaderIsDropped(t *testing.T) {
	t.Parallel()
	for protocol, request := range map[string]func(token string) string{
		"http/1.1": func(token string) string { return traffic.Get("/metrics", token) },
		// This one stalls by flow control, on a connection that is healthy.
		"h2": func(token string) string {
			return traffic.Frames(func(f *traffic.Framer) { f.Request("/metrics", "authorization", "Bearer "+token) })
		},
	} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			released := make(chan struct{})
			g := start(t, shared, func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("X-Small") != "" {
					return
				}
				defer close(released)
				for range 1024 {
					if _, err := w.Write(make([]byte, 1<<20)); err != nil {
						return
					}
				}
				t.Error("the gate buffered a gigabyte")
			}, "--write-timeout=1s")
			warm := g.client(otherAddress, gate.ClientOptions{Token: g.caller.Token, NewConnections: true})
			awaitBaseline := g.baseline()
			warm.Expect(g.url, http.StatusOK, "X-Small", "yes")
			conn := g.connect(otherAddress, protocol)
			if _, err := io.WriteString(conn, request(g.caller.Token)); err != nil {
				t.Fatal(err)
			}
			select {
			case <-released:
			case <-time.After(proc.Timeout):
				t.Fatal("the upstream's reply is still held")
			}
			g.WaitLog("--write-timeout", "user="+g.caller.User)
			if protocol == http2.NextProtoTLS {
				_ = conn.Close() // only its stream was dropped
			}
			g.checkMemory()
			awaitBaseline()
		})
	}
}

// A short reply is still in net/http's buffer when its handler returns.
func TestStalledShortReplyIsCutAndLogged(t *testing.T) {
	t.Parallel()
	g := start(t, shared, nil, "--write-timeout=1s")
	_, _ = io.WriteString(g.connect(floodAddress, "h2"), traffic.Frames(func(f *traffic.Framer) { f.Request("/metrics") }))
	g.WaitLog("--write-timeout", "from="+floodAddress)
}

func TestUnauthenticatedConnectionsGoFirst(t *testing.T) {
	t.Parallel()
	var held atomic.Int32
	release := make(chan struct{})
	g := start(t, shared, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/open" {
			return
		}
		held.Add(1)
		defer held.Add(-1)
		select {
		case <-r.Context().Done():
		case <-release:
		}
	}, append(longCaches(), "--max-connections=512", "--ignore-paths=/open")...)
	g.withstand(func() {
		defer close(release)
		// Requests that anyone may make, and that never end, are no way to stay.
		// The byte after each keeps net/http from noticing that its connection closed.
		defer g.flood(600, g.sendTLS("http/1.1", traffic.Get("/open", "")+"a"))()
		gate.Eventually(t, func() error {
			if n := held.Load(); n > 512 {
				return fmt.Errorf("the upstream holds %d requests", n)
			}
			return nil
		})
	})
}
