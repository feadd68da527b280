package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/scraper"
)

const (
	// maxHeaderFields bounds what a request holds while it waits for a decision.
	maxHeaderFields = 256
	// reviewsAtOnce is how many of a request's rewrite values are reviewed together.
	reviewsAtOnce = 32
)

// Access decides what the routes' own rules do not grant, as review.Access does.
type Access interface {
	Authorize(context.Context, authorizer.Attributes) (review.Verdict, error)
	Reauthorize(context.Context, authorizer.Attributes) (review.Verdict, error)
}

// Gate is one version of a listener's routes, in front of one handler.
type Gate struct {
	Listener *route.Listener
	// Authenticator reports a bad credential as authn.ErrRejected.
	Authenticator authenticator.Request
	Access        Access
	Observer      *Observer
	// Audit is told of each decision on an authorized route, with nil for a yes. That
	// comes before the handler runs, and a refusal may follow it.
	Audit func(*Exchange, *Refusal)
	// Probes answers the probes of an upstream, and Next all else that is let through.
	Probes *Prober
	Next   func(*Exchange)
	// Replaced is for Replace to close. It is nil where routes never change.
	Replaced chan struct{}

	successor *Gate
}

// Serve decides a request, and answers it or has the handler do so. conn may be nil.
func (g *Gate) Serve(w http.ResponseWriter, r *http.Request, conn Conn) {
	x := g.begin(w, r, conn)
	defer x.end()
	if refused := g.handle(x); refused != nil {
		x.Refuse(refused)
	}
}

// handle is a request's whole way: check the path and route it, authenticate,
// authorize, and only then call the handler, for as long as the permission lasts.
func (g *Gate) handle(x *Exchange) (refused *Refusal) {
	if x.Route, refused = g.match(x.Request); refused != nil {
		return refused
	}
	switch x.Route.Access {
	case route.Probe:
		x.decision = "probe"
		if x.Route.Target == route.ToUpstream {
			return g.Probes.answer(x)
		}
	case route.Public:
		x.decision = "public"
		if g.Replaced != nil {
			x.keepAuthorized(nil)
		}
	default:
		if refused = g.admit(x); refused != nil {
			return refused
		}
		x.decision = "allowed"
		g.Audit(x, nil)
	}
	g.Next(x)
	return nil
}

func (g *Gate) match(r *http.Request) (*route.Route, *Refusal) {
	fields := 0
	for _, values := range r.Header {
		fields += len(values)
	}
	if fields > maxHeaderFields {
		return nil, Invalid(http.StatusRequestHeaderFieldsTooLarge, fmt.Errorf("more than %d header fields", maxHeaderFields))
	}

	found, err := g.Listener.Match(r.Method, r.URL)
	if err == nil {
		return found, nil
	}
	if wrongMethod, ok := errors.AsType[*route.MethodError](err); ok {
		return nil, notFound(http.StatusMethodNotAllowed, err).with("Allow", strings.Join(wrongMethod.Allowed, ", "))
	}
	if errors.Is(err, route.ErrNoRoute) {
		return nil, notFound(http.StatusNotFound, err)
	}
	return nil, Invalid(http.StatusBadRequest, err)
}

func (g *Gate) admit(x *Exchange) *Refusal {
	if refused := g.authenticate(x); refused != nil {
		if secure := x.Request.TLS; secure != nil && len(secure.PeerCertificates) > 0 {
			// A connection keeps its certificate, so only a new one can bring a better.
			return refused.with("Connection", "close")
		}
		return refused
	}
	var err error
	if x.Values, err = rewriteValues(x.Route.Resource, x.Request); err != nil {
		return Invalid(http.StatusBadRequest, err)
	}
	needs := x.permissions(x.Route, x.Values)
	if refused := g.authorizeAll(x, needs); refused != nil {
		return refused
	}
	x.conn.Allowed(x.Caller.GetName())
	x.keepAuthorized(needs)
	return x.watchForm()
}

func (g *Gate) authenticate(x *Exchange) *Refusal {
	response, ok, err := g.Authenticator.AuthenticateRequest(x.Request)
	switch {
	case errors.Is(err, authn.ErrRejected):
		return rejected(x.Request, err)
	case errors.Is(err, review.ErrThrottled):
		return throttled(err)
	case err != nil:
		return undecided(stageAuthentication, err)
	case !ok:
		return unauthenticated()
	}
	x.Caller = response.User
	return nil
}

// authorizeAll checks every permission, and stops at the first refusal.
func (g *Gate) authorizeAll(x *Exchange, needs []*authorizer.AttributesRecord) (refused *Refusal) {
	if len(needs) == 1 {
		x.Reason, refused = g.authorize(x.Request.Context(), x.Route, needs[0])
		return refused
	}
	reviews, ctx := errgroup.WithContext(x.Request.Context())
	reviews.SetLimit(reviewsAtOnce)
	for _, need := range needs {
		reviews.Go(func() error {
			if err := ctx.Err(); err != nil {
				return undecided(stageAuthorization, err)
			}
			if _, refused := g.authorize(ctx, x.Route, need); refused != nil {
				return refused
			}
			return nil
		})
	}
	refused, _ = errors.AsType[*Refusal](reviews.Wait())
	return refused
}

// authorize checks one permission, and returns why it was granted.
func (g *Gate) authorize(ctx context.Context, on *route.Route, need *authorizer.AttributesRecord) (string, *Refusal) {
	if why := grantedHere(on, need); why != "" {
		return why, nil
	}
	verdict, err := g.Access.Authorize(ctx, need)
	switch {
	case err != nil:
		return "", undecided(stageAuthorization, err)
	case !verdict.Allowed:
		return "", denied(need, verdict.Reason)
	}
	return verdict.Reason, nil
}

// grantedHere says why a permission needs no review, or returns "". It knows the scraper
// by the type that only a listed certificate gives, and never by a name.
func grantedHere(on *route.Route, need *authorizer.AttributesRecord) string {
	switch _, listed := need.User.(*scraper.Caller); {
	case listed && on.AdmitsScraper:
		return "allowed by the signer's list of scrapers' certificates"
	case on.Rules.Allow(need):
		return "allowed by a rule in the gate's config file"
	default:
		return ""
	}
}

// permissions are what a route asks of the caller: for each value, the method's verb and the resource's own.
func (x *Exchange) permissions(on *route.Route, values []string) (needs []*authorizer.AttributesRecord) {
	for _, value := range values {
		need := x.Permission(on, value)
		needs = append(needs, need)
		if r := on.Resource; r != nil && r.Verb != "" && r.Verb != need.Verb {
			second := *need
			second.Verb = r.Verb
			needs = append(needs, &second)
		}
	}
	return needs
}

// Permission is the one for the method; value fills the route's templates.
func (x *Exchange) Permission(on *route.Route, value string) *authorizer.AttributesRecord {
	need := &authorizer.AttributesRecord{Path: cmp.Or(on.AuthorizeAs, x.Request.URL.Path)}
	if on.Resource != nil {
		need = on.Resource.Attributes(value)
	}
	need.User, need.Verb = x.Caller, cmp.Or(on.Verb, verbOf(x.Request.Method))
	return need
}

func verbOf(method string) string {
	switch method {
	case http.MethodGet, http.MethodHead:
		return "get"
	case http.MethodPost:
		return "create"
	case http.MethodPut:
		return "update"
	case http.MethodPatch:
		return "patch"
	case http.MethodDelete:
		return "delete"
	default:
		return "*"
	}
}
