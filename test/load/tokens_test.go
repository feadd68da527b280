package load

import (
	"bufio"
	"crypto/rand"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/traffic"
)

// sendJunk sends count distinct tokens of about that size from floodAddress, and
// fails the test unless each is refused.
func (g *target) sendJunk(count, size int) {
	const connections, pipelined = 10, 25
	padding := strings.Repeat("a", size)
	var sending sync.WaitGroup
	for range connections {
		conn := g.connect(floodAddress, "http/1.1")
		sending.Go(func() {
			defer func() { _ = conn.Close() }()
			replies := bufio.NewReader(conn)
			for range count / connections / pipelined {
				var requests strings.Builder
				for range pipelined {
					requests.WriteString(traffic.Get("/metrics", rand.Text()+padding))
				}
				_ = conn.SetDeadline(time.Now().Add(time.Minute))
				_, _ = io.WriteString(conn, requests.String()) // a failure shows in the replies
				for range pipelined {
					if status, err := traffic.ReadStatus(replies); status < http.StatusBadRequest {
						g.t.Errorf("a junk token got status %d, error %v", status, err)
						return
					}
				}
			}
		})
	}
	sending.Wait()
}

func TestJunkTokens(t *testing.T) {
	// The scrapers' answers expire, and must be renewed, during the flood.
	g := start(t, shared, nil, "--token-cache-ttl=3s", "--authorized-cache-ttl=3s", "-v=10")
	newcomer := g.client("127.0.0.8", gate.ClientOptions{Token: shared.T(t).Caller("/metrics").Token, NewConnections: true})
	g.withstand(func() {
		began := time.Now()
		before, _ := shared.T(t).Reviews(g.User)
		g.sendJunk(2000, 12<<10)
		g.sendJunk(18_000, 0)
		early := g.PeakResidentMiB()

		var flooding sync.WaitGroup
		flooding.Go(func() { g.sendJunk(80_000, 0) })
		if err := newcomer.Check(g.url, http.StatusOK); err != nil {
			t.Errorf("a new caller at another address: %v", err)
		}
		flooding.Wait()

		after, _ := shared.T(t).Reviews(g.User)
		seconds := time.Since(began).Seconds()
		lines := len(g.Lines(floodAddress))
		t.Logf("%.0f s: %d TokenReviews, %d log lines; peak %.1f MiB after 20,000 tokens", seconds, after-before, lines, early)
		if after == before || float64(after-before) > 300+10*seconds {
			t.Error("want some TokenReviews, and at most 10 a second after the first 300")
		}
		// Keeping 64 bytes for each token would be 5 MiB.
		if grown := g.PeakResidentMiB() - early; grown > 4 {
			t.Errorf("80,000 more tokens took %.1f MiB", grown)
		}
		// For each of 401, 429 and 503: a burst of 30, then 2 a second.
		if lines == 0 || float64(lines) > 3*(30+2*seconds) {
			t.Error("want the flood in the log, at a bounded rate")
		}
		metrics := g.metrics()
		if metrics.Sum("rbacgate_requests_total", "code=429", "decision=throttled") == 0 || metrics.Sum("rbacgate_log_records_dropped_total") == 0 {
			t.Error("the metrics do not show the flood")
		}
	})
}

func TestIdenticalColdRequestsShareTheirReviews(t *testing.T) {
	for name, h2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) {
			g := start(t, shared, nil, longCaches()...)
			clients := make([]*gate.Client, 20)
			for i := range clients {
				clients[i] = g.client(otherAddress, gate.ClientOptions{Token: g.caller.Token, HTTP2: h2})
				clients[i].Transport.MaxConnsPerHost = 10
			}
			traffic.Each(1000, 1000, func(i int) {
				if err := clients[i%len(clients)].Check(g.url, http.StatusOK); err != nil {
					t.Error(err)
				}
			})
			if token, access := shared.T(t).Reviews(g.User); token != 1 || access != 1 {
				t.Errorf("%d TokenReviews and %d SubjectAccessReviews, want one of each", token, access)
			}
		})
	}
}

// A TokenReview of a token that starts with a blank says yes, as system:anonymous.
func TestBlankTokenIsNobody(t *testing.T) {
	t.Parallel()
	g := start(t, shared, nil)
	g.client(otherAddress, gate.ClientOptions{Token: "\t x"}).Expect(g.URL("default")+"/api", http.StatusUnauthorized)
}
