// Package server is the gate's network side: its listeners, TLS and limits, and the
// forwarding of what package guard lets through. It touches its own ports, the
// upstreams, and the files that those name.
//
// # Why it is safe
//
//   - Every request goes to a guard.Gate, and nothing else calls the forwarder.
//   - A forwarded request is edited after hop-by-hop headers are dropped, so a caller
//     can neither add an identity nor take ours away.
//   - The gate's own credential has upstream connections of its own, which only
//     authorized GET and HEAD requests use.
package server

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apiserver/pkg/authentication/authenticator"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/guard"
	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/server/audit"
	"github.com/rbacgate/rbacgate/internal/server/conns"
)

// Options are what Serve needs. All are required, unless they say otherwise.
type Options struct {
	Table *route.Table
	// Identity is who the gate itself is.
	Identity Identity
	// Authenticator reports a bad credential as authn.ErrRejected.
	Authenticator authenticator.Request
	// Authorizer decides what the routes' local rules do not grant.
	Authorizer guard.Access
	// Files keeps the upstreams' CAs and client certificates current.
	Files *files.Poller
	Log   *slog.Logger
	// Metrics gets the proxy's metrics, and is what the gate's own /metrics serves.
	Metrics *prometheus.Registry
	// Audit, unless nil, gets an event for each decision on an authorized route.
	Audit *audit.Log
	// Reload, unless nil, supplies the tables that follow Table.
	Reload Reloader
}

// Reloader supplies new versions of a table.
type Reloader interface {
	// Watch is called once, and may from then on call apply with one table at a time.
	// Each may differ from the first only in its listeners' routes and upstreams.
	Watch(apply func(*route.Table) error)
}

// Identity supplies the gate's own credentials, each the same pointer until it changes.
type Identity interface {
	// ServingCertificate is never nil.
	ServingCertificate() *tls.Certificate
	// UpstreamCredential is a certificate or a token, or an error until there is one.
	UpstreamCredential() (*tls.Certificate, string, error)
	// Ready is the answer of /readyz.
	Ready() error
}

// process is what all listeners share.
type process struct {
	Options
	frontends                  atomic.Pointer[frontends]
	tls                        *tls.Config
	conns                      *conns.Table
	observer                   *guard.Observer
	ownMetrics                 http.Handler
	smallBuffers, largeBuffers bufferPool
	// noLog is for net/http, whose complaints quote what callers sent, headers included.
	noLog *log.Logger

	listenerUp      *prometheus.GaugeVec
	handshakeErrors prometheus.Counter
}

func newProcess(options Options) *process {
	p := &process{
		Options:  options,
		tls:      newTLSConfig(options),
		observer: guard.NewObserver(options.Log, options.Metrics),
		// The page is a few kilobytes, and a gzip writer is most of a megabyte.
		ownMetrics:   promhttp.HandlerFor(options.Metrics, promhttp.HandlerOpts{DisableCompression: true}),
		smallBuffers: bufferPool{size: smallBuffer}, largeBuffers: bufferPool{size: largeBuffer},
		noLog: log.New(io.Discard, "", 0),
		listenerUp: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "rbacgate_listener_up",
			Help: "1 while a listener holds its port. A preset lets go while its component is away.",
		}, []string{"listener"}),
		handshakeErrors: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "rbacgate_tls_handshake_errors_total",
			Help: "Connections that ended before a TLS handshake completed, silent ones included.",
		}),
	}
	p.conns = conns.NewTable(conns.Limits{
		Connections:  options.Table.MaxConnections,
		WriteTimeout: options.Table.WriteTimeout, AllowedWriteTimeout: options.Table.AllowedWriteTimeout,
	}, options.Log, p.observer.Dropped, options.Metrics)
	p.frontends.Store(&frontends{})
	options.Metrics.MustRegister(p.listenerUp, p.handshakeErrors)
	return p
}

// Serve serves the table until ctx ends. It then stops accepting, gives the
// requests in flight the table's shutdown timeout, closes what is left and
// returns nil. An error means that it could not start.
func Serve(ctx context.Context, options Options) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	p := newProcess(options)
	if err := p.use(options.Table); err != nil {
		return err
	}
	options.Files.Each(p.pollFiles)
	if options.Reload != nil {
		options.Reload.Watch(p.use)
	}

	var servers []*server
	for _, listener := range options.Table.Listeners {
		servers = append(servers, newServer(p, listener))
	}

	var sharing sync.WaitGroup
	var err error
	for _, s := range servers {
		if s.listener.SharesPort {
			sharing.Go(func() { s.sharePort(ctx) })
		} else if err = s.bind(ctx); err != nil {
			stop()
			break
		}
	}
	<-ctx.Done()
	sharing.Wait()
	p.shutDown(servers)
	return err
}

func (p *process) shutDown(servers []*server) {
	p.Log.Info("shutting down")
	ctx, cancel := context.WithTimeout(context.Background(), p.Table.ShutdownTimeout)
	defer cancel()
	var draining sync.WaitGroup
	for _, s := range servers {
		s.unbind()
		draining.Go(func() { _ = s.http.Shutdown(ctx) })
	}
	draining.Wait()
	if p.conns.Drain(ctx) { // Shutdown does not know of upgraded connections
		p.Log.Warn("closed the requests that were still running after --shutdown-timeout")
	}
}
