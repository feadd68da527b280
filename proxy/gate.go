package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/server/audit"
)

const (
	// maxHeaderFields bounds what a request holds while it waits for a decision.
	maxHeaderFields = 256
	// reviewsAtOnce is how many of a request's rewrite values are reviewed together.
	reviewsAtOnce = 32
)

// access decides what the routes' own rules do not grant, as review.Access does.
type access interface {
	Authorize(context.Context, authorizer.Attributes) (review.Verdict, error)
	Reauthorize(context.Context, authorizer.Attributes) (review.Verdict, error)
}

// gate is a Guard in front of one handler.
type gate struct {
	*Guard
	next   http.Handler
	probes *prober
	// audit is nil if there is no audit log.
	audit *audit.Log
	// replaced closes once a reload has set successor. It is nil where there are no reloads.
	replaced  chan struct{}
	successor *gate
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := g.begin(w, r)
	defer x.end()
	if refused := g.handle(x); refused != nil {
		x.refuse(refused)
	}
}

// handle is a request's whole way: check the path and route it, authenticate,
// authorize, and only then call the handler, for as long as the permission lasts.
func (g *gate) handle(x *exchange) (refused *refusal) {
	if x.route, refused = g.match(x.request); refused != nil {
		return refused
	}
	switch x.route.Access {
	case route.Probe:
		x.decision = "probe"
		if x.route.Target == route.ToUpstream {
			return g.probes.answer(x)
		}
	case route.Public:
		x.decision = "public"
		if g.replaced != nil {
			x.keepAuthorized(nil)
		}
	default:
		if refused = g.admit(x); refused != nil {
			return refused
		}
		x.decision = "allowed"
		x.audit(nil)
	}
	g.next.ServeHTTP(&x.reply, x.request)
	return nil
}

func (g *gate) match(r *http.Request) (*route.Route, *refusal) {
	fields := 0
	for _, values := range r.Header {
		fields += len(values)
	}
	if fields > maxHeaderFields {
		return nil, invalid(http.StatusRequestHeaderFieldsTooLarge, fmt.Errorf("more than %d header fields", maxHeaderFields))
	}

	found, err := g.listener.Match(r.Method, r.URL)
	if err == nil {
		return found, nil
	}
	if wrongMethod, ok := errors.AsType[*route.MethodError](err); ok {
		return nil, notFound(http.StatusMethodNotAllowed, err).with("Allow", strings.Join(wrongMethod.Allowed, ", "))
	}
	if errors.Is(err, route.ErrNoRoute) {
		return nil, notFound(http.StatusNotFound, err)
	}
	return nil, invalid(http.StatusBadRequest, err)
}

func (g *gate) admit(x *exchange) *refusal {
	if refused := g.authenticate(x); refused != nil {
		return refused
	}
	var err error
	if x.values, err = rewriteValues(x.route.Resource, x.request); err != nil {
		return invalid(http.StatusBadRequest, err)
	}
	needs := x.permissions(x.route, x.values)
	if refused := g.authorizeAll(x, needs); refused != nil {
		return refused
	}
	x.conn.Allowed(x.caller.GetName())
	x.keepAuthorized(needs)
	return x.watchForm()
}

func (g *gate) authenticate(x *exchange) *refusal {
	response, ok, err := g.authenticator.AuthenticateRequest(x.request)
	switch {
	case errors.Is(err, authn.ErrRejected):
		return rejected(x.request, err)
	case errors.Is(err, review.ErrThrottled):
		return throttled(err)
	case err != nil:
		return undecided(stageAuthentication, err)
	case !ok:
		return unauthenticated()
	}
	x.caller = response.User
	return nil
}

// authorizeAll checks every permission, and stops at the first refusal.
func (g *gate) authorizeAll(x *exchange, needs []*authorizer.AttributesRecord) (refused *refusal) {
	if len(needs) == 1 {
		x.reason, refused = g.authorize(x.request.Context(), x.route, needs[0])
		return refused
	}
	reviews, ctx := errgroup.WithContext(x.request.Context())
	reviews.SetLimit(reviewsAtOnce)
	for _, need := range needs {
		reviews.Go(func() error {
			if err := ctx.Err(); err != nil {
				return undecided(stageAuthorization, err)
			}
			if _, refused := g.authorize(ctx, x.route, need); refused != nil {
				return refused
			}
			return nil
		})
	}
	refused, _ = errors.AsType[*refusal](reviews.Wait())
	return refused
}

// authorize checks one permission, and returns why it was granted.
func (g *gate) authorize(ctx context.Context, on *route.Route, need *authorizer.AttributesRecord) (string, *refusal) {
	if on.Rules.Allow(need) {
		return "allowed by a rule in the gate's config file", nil
	}
	verdict, err := g.authorizer.Authorize(ctx, need)
	switch {
	case err != nil:
		return "", undecided(stageAuthorization, err)
	case !verdict.Allowed:
		return "", denied(need, verdict.Reason)
	}
	return verdict.Reason, nil
}

// permissions are what a route asks of the caller: for each value, the method's verb and the resource's own.
func (x *exchange) permissions(on *route.Route, values []string) (needs []*authorizer.AttributesRecord) {
	for _, value := range values {
		need := x.permission(on, value)
		needs = append(needs, need)
		if r := on.Resource; r != nil && r.Verb != "" && r.Verb != need.Verb {
			second := *need
			second.Verb = r.Verb
			needs = append(needs, &second)
		}
	}
	return needs
}

// permission is the one for the method; value fills the route's templates.
func (x *exchange) permission(on *route.Route, value string) *authorizer.AttributesRecord {
	need := &authorizer.AttributesRecord{Path: cmp.Or(on.AuthorizeAs, x.request.URL.Path)}
	if on.Resource != nil {
		need = on.Resource.Attributes(value)
	}
	need.User, need.Verb = x.caller, cmp.Or(on.Verb, verbOf(x.request.Method))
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
