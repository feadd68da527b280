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
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
)

// Guard decides which requests reach a handler. It is safe for concurrent use,
// and the handlers that it wraps share its caches.
type Guard struct {
	listener      *route.Listener
	authenticator authenticator.Request
	authorizer    access
	observer      *observer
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
	g := &Guard{
		listener:      &route.Listener{Name: "default", Routes: routes},
		authenticator: authn.New(options.clientCAs(), reviewer.Tokens(slices.Clone(options.Audiences))),
		authorizer:    reviewer.Access(),
		observer:      newObserver(log, metrics),
	}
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
	if g == nil || g.listener == nil || next == nil {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "internal server error: Wrap needs a Guard from NewGuard, and a handler", http.StatusInternalServerError)
		})
	}
	stripped := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		headerFilter{}.strip(r.Header)
		earlier := r.MultipartForm
		defer func() {
			// net/http removes the temporary files only of the request that it made.
			if r.MultipartForm != nil && r.MultipartForm != earlier {
				_ = r.MultipartForm.RemoveAll()
			}
		}()
		next.ServeHTTP(w, r)
	})
	guarded := &gate{Guard: g, next: stripped, probes: newProber(&url.URL{Scheme: "http", Host: "localhost"}, inProcess{next}, nil, 0)}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		own := *r // the original is not ours to change
		own.Header = r.Header.Clone()
		guarded.ServeHTTP(w, &own)
	})
}

// Caller returns the user whom a Guard allowed, given the context of the request.
// On a public path and in a probe there is none, whatever credential was sent.
func Caller(ctx context.Context) (user.Info, bool) {
	x := exchangeOf(ctx)
	if x == nil || x.caller == nil {
		return nil, false
	}
	// A copy, since the original is in the cache.
	caller := &user.DefaultInfo{
		Name: x.caller.GetName(), UID: x.caller.GetUID(), Groups: slices.Clone(x.caller.GetGroups()), Extra: map[string][]string{},
	}
	for key, values := range x.caller.GetExtra() {
		caller.Extra[key] = slices.Clone(values)
	}
	return caller, true
}
