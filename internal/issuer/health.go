package issuer

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rbacgate/rbacgate/internal/server/conns"
)

const (
	healthTimeout = 10 * time.Second
	// Any pod can connect. Past this many, the oldest is closed.
	healthConnections = 128
)

// serveHealth serves until stop is called. Nothing here is secret or changes
// anything: no metric names a node or a request.
func serveHealth(ctx context.Context, address string, ready func() bool, metrics prometheus.Gatherer, log *slog.Logger) (stop func(), err error) {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--health-listen-address: %w", err)
	}
	alive := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", alive)
	mux.HandleFunc("GET /livez", alive)
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if !ready() {
			http.Error(w, "not ready; the log says why", http.StatusServiceUnavailable)
			return
		}
		alive(w, r)
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 4}))
	server := &http.Server{
		Handler:        mux,
		ReadTimeout:    healthTimeout,
		WriteTimeout:   healthTimeout,
		MaxHeaderBytes: 32 << 10,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	log.Info("listening", "listener", "health", "address", listener.Addr().String())
	server.SetKeepAlivesEnabled(false)
	// The table's metrics are the gate's, so they are not served.
	table := conns.NewTable(conns.Limits{Connections: healthConnections}, log, prometheus.NewCounter(prometheus.CounterOpts{}), prometheus.NewRegistry())
	go func() { _ = server.Serve(table.Listen(listener)) }()
	return func() { _ = server.Close() }, nil
}
