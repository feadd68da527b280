package proxy

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
)

// GuardOptions configure a Guard. The zero value behaves as the sidecar does by default.
type GuardOptions struct {
	// ProbePaths are exact paths on which GET and HEAD give anyone the handler's
	// status, and nothing else of its reply. Callers share one call of the handler
	// a second. Nil means /healthz, /livez and /readyz; an empty slice means none.
	//
	// That call is the Guard's own GET for the host localhost, with no RemoteAddr, TLS
	// state or context values. If the handler redirects it to another of its paths,
	// or to https, that is called too, with no Caller, and gives the status.
	ProbePaths []string
	// PublicPaths are open to anyone, for every method. Each is an exact path, or
	// a prefix such as /static/**.
	PublicPaths []string
	// Resource, if set, is what callers need permission on, in place of the path.
	// A grant on a path holds for every server that asks about it. A resource can be yours alone.
	Resource *Resource

	// Audiences are those of which a token must be meant for one. With none, it
	// must be meant for the API server, where your program could then use it too.
	Audiences []string
	// ClientCAs verify client certificates, which are otherwise ignored. The server
	// must ask for them, with tls.RequestClientCert.
	ClientCAs *x509.CertPool
	// GetClientCAs stands in for ClientCAs where those change. It is called for each request.
	GetClientCAs func() *x509.CertPool

	// TokenCacheTTL and AuthorizedCacheTTL are how long an accepted token and a granted
	// permission are remembered, and so how long a revoked one works. Zero means a minute.
	TokenCacheTTL, AuthorizedCacheTTL time.Duration
	// UnauthorizedCacheTTL is the same for a refusal of either. Zero means 10 seconds.
	UnauthorizedCacheTTL time.Duration
	// OutageGrace is how long after their last review a token and a permission stay
	// good while the API server cannot answer. With zero, callers then get 503.
	OutageGrace time.Duration

	// Logger gets a record of each refusal, at a bounded rate and with no
	// credential in it. Nil means slog.Default().
	Logger *slog.Logger
	// Registerer gets the rbacgate_* metrics of requests, reviews and caches. With nil, nothing does.
	Registerer prometheus.Registerer
}

// Resource is an object as RBAC names it. It need not exist. Only the field Resource
// is required. The verb follows from the method: get for GET, create for POST, and so on.
type Resource struct {
	Namespace, APIGroup, APIVersion, Resource, Subresource, Name string
}

func (o GuardOptions) check() error {
	switch {
	case o.Resource != nil && o.Resource.Resource == "":
		return errors.New(`options.Resource names no resource, such as "services"`)
	case slices.Contains(o.Audiences, ""):
		return errors.New("options.Audiences has an empty audience")
	case o.ClientCAs != nil && o.GetClientCAs != nil:
		return errors.New("options has both ClientCAs and GetClientCAs")
	case min(o.TokenCacheTTL, o.AuthorizedCacheTTL, o.UnauthorizedCacheTTL, o.OutageGrace) < 0:
		return errors.New("options has a negative duration")
	}
	return nil
}

func (o GuardOptions) routes() ([]*route.Route, error) {
	var routes []*route.Route
	for _, text := range o.PublicPaths {
		pattern, err := route.ParsePattern(text)
		if err != nil {
			return nil, fmt.Errorf("options.PublicPaths has %q: %w", text, err)
		}
		routes = append(routes, &route.Route{Path: pattern, AnyMethod: true, Access: route.Public})
	}
	if o.ProbePaths == nil {
		o.ProbePaths = route.HealthPaths()
	}
	for _, text := range o.ProbePaths {
		pattern, err := route.ParsePattern(text)
		if err != nil || !pattern.IsExact() {
			return nil, fmt.Errorf("options.ProbePaths has %q: %w", text, cmp.Or(err, errors.New("a probe is one exact path")))
		}
		routes = append(routes, &route.Route{Path: pattern, Methods: []string{http.MethodGet, http.MethodHead}, Yields: true, Access: route.Probe})
	}
	rest := &route.Route{Path: route.Prefix("/"), AnyMethod: true}
	if r := o.Resource; r != nil {
		rest.Resource = &route.Resource{
			Namespace: route.Literal(r.Namespace), APIGroup: route.Literal(r.APIGroup), APIVersion: route.Literal(r.APIVersion),
			Resource: route.Literal(r.Resource), Subresource: route.Literal(r.Subresource), Name: route.Literal(r.Name),
		}
	}
	return append(routes, rest), nil
}

func (o GuardOptions) reviews() review.Options {
	return review.Options{
		TokenTTL: cmp.Or(o.TokenCacheTTL, review.DefaultTokenTTL),
		AllowTTL: cmp.Or(o.AuthorizedCacheTTL, review.DefaultAllowTTL),
		DenyTTL:  cmp.Or(o.UnauthorizedCacheTTL, review.DefaultDenyTTL),
		Grace:    o.OutageGrace,
	}
}

func (o GuardOptions) clientCAs() func() *x509.CertPool {
	if o.GetClientCAs != nil {
		return o.GetClientCAs
	}
	return func() *x509.CertPool { return o.ClientCAs }
}
