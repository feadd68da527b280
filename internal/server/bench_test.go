package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

// BenchmarkProxy runs the binary's whole request path with warm caches. Its CPU
// profile is what the binary is optimized for: see make pgo.
func BenchmarkProxy(b *testing.B) {
	page := []byte(strings.Repeat("scheduler_pending_pods 0\n", 4400))
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.RawQuery)
		w.Header().Set("Content-Type", "text/plain")
		w.Header().Set("Content-Length", r.URL.RawQuery)
		_, _ = w.Write(page[:size])
	}))
	defer upstream.Close()

	api := &testkit.API{Status: func(any) (string, error) {
		return `{"allowed": true, "authenticated": true, "user": {"username": "prometheus"}}`, nil
	}}
	reviewer, serving := api.Reviewer(review.Options{TokenTTL: time.Hour, AllowTTL: time.Hour}), testkit.SelfSigned(b, "gate")
	table := testkit.MustCompile(b, "--secure-listen-address=:0", "--upstream="+upstream.URL).Table
	p := newProcess(Options{
		Table: table, Identity: servingOnly{serving}, Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry(),
		Authenticator: authn.New(func() *x509.CertPool { return nil }, reviewer.Tokens(nil)), Authorizer: reviewer.Access(),
	})
	s := serverOf(b, p, table.Listeners[0])
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(b, err)
	s.serve(socket)
	defer p.shutDown([]*server{s})

	for name, c := range map[string]struct {
		size  int
		http2 bool
	}{"1KiB": {1 << 10, false}, "page": {len(page), false}, "gzipped page, HTTP2": {15 << 10, true}} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetParallelism(8)
			b.RunParallel(func(pb *testing.PB) {
				client := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: serving.Pool()}, ForceAttemptHTTP2: c.http2}
				defer client.CloseIdleConnections()
				request, _ := http.NewRequestWithContext(context.Background(), http.MethodGet, "https://"+socket.Addr().String()+"/metrics?"+strconv.Itoa(c.size), nil)
				request.Header.Set("Authorization", "Bearer "+strings.Repeat("a", 1000))
				for pb.Next() {
					response, err := client.RoundTrip(request)
					if err != nil {
						b.Error(err)
						return
					}
					if n, _ := io.Copy(io.Discard, response.Body); response.Body.Close() != nil || int(n) != c.size {
						b.Errorf("%s, with %d bytes", response.Status, n)
						return
					}
				}
			})
		})
	}
}
