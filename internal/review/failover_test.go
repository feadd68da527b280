package review

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
)

// The first connections reach a server that fails, as a load balancer's might, and later ones a good one.
func TestReviewMovesToAnotherAPIServer(t *testing.T) {
	t.Parallel()
	type badKey struct{}
	die := func(_ http.ResponseWriter, r *http.Request) {
		_ = r.Context().Value(badKey{}).(*tls.Conn).NetConn().Close()
	}
	for name, c := range map[string]struct {
		bad         int32
		fail        http.HandlerFunc
		connections int32
		answered    bool
	}{
		"it dies":      {1, die, 2, true},
		"they all die": {100, die, maxTries, false},
		"it starts":    {2, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }, 3, true},
		"it is broken": {1, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }, 1, false},
		"it shuts down": {1, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Connection", "close")
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusServiceUnavailable)
		}, 2, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Context().Value(badKey{}) != nil {
					c.fail(w, r)
					return
				}
				fmt.Fprint(w, "{}")
			}))
			var connections atomic.Int32
			server.Config.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
				if connections.Add(1) <= c.bad {
					return context.WithValue(ctx, badKey{}, conn)
				}
				return ctx
			}
			server.EnableHTTP2 = true
			server.StartTLS()
			defer server.Close()
			api, err := kube.New(&rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
			if err != nil {
				t.Fatal(err)
			}
			defer api.Close()

			cache := newCache[string](New(api, defaults(), slog.New(slog.DiscardHandler), prometheus.NewRegistry()), kind{label: "token"}, DefaultTokenTTL)
			cache.allowed.put(key{}, &answer[string]{allowed: true, asked: time.Now().Add(-2 * DefaultTokenTTL)})
			_, err = cache.ask(t.Context(), key{}, func() question[string] {
				return question[string]{object: "token", read: func() (*answer[string], error) { return &answer[string]{allowed: true}, nil }}
			})
			if (err == nil) != c.answered || connections.Load() != c.connections {
				t.Errorf("got %v after %d connections, want %d", err, connections.Load(), c.connections)
			}
		})
	}
}
