package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/guard"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
)

// Guard decides which requests reach a handler. It is safe for concurrent use,
// and the handlers that it wraps share its caches.
type Guard struct {
	// gate lacks only its handler.
	gate guard.Gate
}

// NewGuard returns a Guard that asks the API server of config about its callers.
// It makes no call itself, so it succeeds while the API server is down.
//
// When ctx ends, the Guard closes its idle connections. It goes on deciding, so
// that a server can finish its requests.
func NewGuard(ctx context.Context, config *rest.Config, options GuardOptions) (*Guard, error) {
	g, err := newGuard(ctx, config, options)
	if err != nil {
		return nil, fmt.Errorf("proxy.NewGuard: %w", err)
	}
	return g, nil
}

func newGuard(ctx context.Context, config *rest.Config, options GuardOptions) (*Guard, error) {
	if ctx == nil || config == nil || config.Host == "" {
		return nil, errors.New("needs a context, and a config with a Host, such as rest.InClusterConfig returns")
	}
	routes, err := options.routes()
	if err = errors.Join(err, options.check(), ctx.Err()); err != nil {
		return nil, err
	}
	api, err := kube.New(config)
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}

	log, metrics := cmp.Or(options.Logger, slog.Default()), prometheus.NewRegistry()
	reviewer := review.New(api, options.reviews(), log, metrics)
	g := &Guard{guard.Gate{
		Listener:      &route.Listener{Name: "default", Routes: routes},
		Authenticator: authn.New(options.clientCAs(), reviewer.Tokens(slices.Clone(options.Audiences))),
		Access:        reviewer.Access(),
		Observer:      guard.NewObserver(log, metrics),
		Audit:         func(*guard.Exchange, *guard.Refusal) {},
	}}
	if options.Registerer != nil {
		if err := options.Registerer.Register(metrics); err != nil {
			return nil, fmt.Errorf("options.Registerer (to share one, use prometheus.WrapRegistererWith): %w", err)
		}
	}
	context.AfterFunc(ctx, api.Close)
	return g, nil
}

// Wrap returns a handler that passes on to next only what the Guard allows, without
// the caller's token and without headers that claim an identity, such as X-Remote-User.
// Put it outside anything that changes the path, such as http.StripPrefix, and not
// inside another Guard, which would leave it no token.
//
// If the caller loses the permission while next runs, the request's context is cancelled,
// its reads and writes fail, and a connection that next has hijacked is closed.
//
// If next is nil, or the Guard did not come from NewGuard, every request gets 500.
func (g *Guard) Wrap(next http.Handler) http.Handler {
	if g == nil || g.gate.Listener == nil || next == nil {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "internal server error: Wrap needs a Guard from NewGuard, and a handler", http.StatusInternalServerError)
		})
	}
	gate := g.gate
	gate.Probes = guard.NewProber(&url.URL{Scheme: "http", Host: "localhost"}, guard.InProcess{Handler: next}, nil, 0)
	gate.Next = func(x *guard.Exchange) {
		r := x.Request.WithContext(context.WithValue(x.Request.Context(), callerKey{}, x.Caller))
		guard.Strip(r.Header, nil, nil)
		defer func() {
			// net/http removes the temporary files only of the request that it made.
			if r.MultipartForm != nil && r.MultipartForm != x.Request.MultipartForm {
				_ = r.MultipartForm.RemoveAll()
			}
		}()
		next.ServeHTTP(x.Writer(), r)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		own := *r // the original is not ours to change
		own.Header = r.Header.Clone()
		gate.Serve(w, &own, nil)
	})
}

type callerKey struct{}

// Caller returns the user whom a Guard allowed, given the context of the request.
// On a public path and in a probe there is none, whatever credential was sent.
func Caller(ctx context.Context) (user.Info, bool) {
	allowed, ok := ctx.Value(callerKey{}).(user.Info)
	if !ok {
		return nil, false
	}
	// A copy, since the original is in the cache.
	caller := &user.DefaultInfo{
		Name: allowed.GetName(), UID: allowed.GetUID(), Groups: slices.Clone(allowed.GetGroups()), Extra: map[string][]string{},
	}
	for key, values := range allowed.GetExtra() {
		caller.Extra[key] = slices.Clone(values)
	}
	return caller, true
}
