package proxy

import (
	"context"
	"crypto/tls"
	"log"
	"log/slog"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/internal/conns"
	"github.com/rbacgate/rbacgate/internal/reload"
	"github.com/rbacgate/rbacgate/internal/route"
)

// Options are what Serve needs. All are required.
type Options struct {
	Table *route.Table
	// Identity is who the gate itself is.
	Identity Identity
	// Authenticator reports a bad credential as authn.ErrRejected.
	Authenticator authenticator.Request
	// Authorizer decides what the routes' local rules do not grant.
	Authorizer authorizer.UnconditionalAuthorizer
	// Files keeps the upstreams' CAs and client certificates current.
	Files *reload.Poller
	Log   *slog.Logger
	// Metrics gets the proxy's metrics, and is what the gate's own /metrics serves.
	Metrics *prometheus.Registry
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
	// stopping ends when shutdown begins.
	stopping   context.Context
	tls        *tls.Config
	conns      *conns.Table
	observer   *observer
	errorLog   *log.Logger
	ownMetrics http.Handler
	buffers    bufferPool
}

func newProcess(ctx context.Context, options Options) *process {
	p := &process{
		Options:  options,
		stopping: ctx,
		tls:      newTLSConfig(options),
		conns:    conns.NewTable(options.Table.MaxConnections, options.Table.WriteTimeout, options.Metrics),
		observer: newObserver(options.Log, options.Metrics),
		// The page is a few kilobytes, and a gzip writer is most of a megabyte.
		ownMetrics: promhttp.HandlerFor(options.Metrics, promhttp.HandlerOpts{DisableCompression: true}),
	}
	p.errorLog = p.observer.errorLog()
	return p
}

// Serve serves the table until ctx ends. It then stops accepting, gives the
// requests in flight the table's shutdown timeout, closes what is left and
// returns nil. An error means that it could not start.
func Serve(ctx context.Context, options Options) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	p := newProcess(ctx, options)

	var servers []*server
	for _, listener := range options.Table.Listeners {
		s, err := newServer(p, listener)
		if err != nil {
			return err
		}
		servers = append(servers, s)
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
	defer context.AfterFunc(ctx, func() {
		p.Log.Warn("closing the requests that outlasted --shutdown-timeout")
		p.conns.CloseAll()
	})()

	var draining sync.WaitGroup
	for _, s := range servers {
		s.unbind()
		draining.Go(func() { _ = s.http.Shutdown(ctx) })
	}
	draining.Wait()
	p.conns.CloseAll() // Shutdown does not know of upgraded connections
}
