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
	"github.com/rbacgate/rbacgate/internal/audit"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
)

const (
	// maxHeaderFields bounds what a request holds while it waits for a decision.
	maxHeaderFields = 256
	// reviewsAtOnce is how many of a request's rewrite values are reviewed together.
	reviewsAtOnce = 32
)

// gate is a Guard in front of one handler.
type gate struct {
	*Guard
	next   http.Handler
	probes *prober
	// audit is nil if there is no audit log.
	audit *audit.Log
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := g.begin(w, r)
	defer x.end()
	if refused := g.handle(x); refused != nil {
		x.refuse(refused)
	}
}

// handle is a request's whole way: check the path and route it, authenticate,
// authorize, and only then call the handler.
func (g *gate) handle(x *exchange) *refusal {
	if refused := g.match(x); refused != nil {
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
	default:
		refused := g.admit(x)
		if g.audit != nil {
			g.audit.Record(x.auditEvent(refused))
		}
		if refused != nil {
			return refused
		}
		x.decision = "allowed"
	}
	g.next.ServeHTTP(&x.reply, x.request)
	return nil
}

func (g *gate) match(x *exchange) *refusal {
	fields := 0
	for _, values := range x.request.Header {
		fields += len(values)
	}
	if fields > maxHeaderFields {
		return invalid(http.StatusRequestHeaderFieldsTooLarge, fmt.Errorf("more than %d header fields", maxHeaderFields))
	}

	var err error
	if x.route, err = g.listener.Match(x.request.Method, x.request.URL); err == nil {
		return nil
	}
	if wrongMethod, ok := errors.AsType[*route.MethodError](err); ok {
		return notFound(http.StatusMethodNotAllowed, err).with("Allow", strings.Join(wrongMethod.Allowed, ", "))
	}
	if errors.Is(err, route.ErrNoRoute) {
		return notFound(http.StatusNotFound, err)
	}
	return invalid(http.StatusBadRequest, err)
}

func (g *gate) admit(x *exchange) *refusal {
	if refused := g.authenticate(x); refused != nil {
		return refused
	}
	values, err := rewriteValues(x.route.Resource, x.request)
	if err != nil {
		return invalid(http.StatusBadRequest, err)
	}
	if refused := g.authorizeAll(x, values); refused != nil {
		return refused
	}
	x.conn.Allowed(x.caller.GetName())
	// Only now is the caller worth reading a body for.
	return checkForm(x.route.Resource, x.request, values)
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

// authorizeAll checks the permission for every value, and stops at the first refusal.
func (g *gate) authorizeAll(x *exchange, values []string) *refusal {
	if len(values) == 1 {
		return g.authorize(x.request.Context(), x, values[0])
	}
	reviews, ctx := errgroup.WithContext(x.request.Context())
	reviews.SetLimit(reviewsAtOnce)
	for _, value := range values {
		reviews.Go(func() error {
			if err := ctx.Err(); err != nil {
				return undecided(stageAuthorization, err)
			}
			if refused := g.authorize(ctx, x, value); refused != nil {
				return refused
			}
			return nil
		})
	}
	refused, _ := errors.AsType[*refusal](reviews.Wait())
	return refused
}

// authorize checks one permission; value fills the route's templates.
func (g *gate) authorize(ctx context.Context, x *exchange, value string) *refusal {
	need := x.permission(value)
	if x.route.Rules.Allow(need) {
		x.explain("allowed by a rule in the gate's config file")
		return nil
	}

	decision, reason, err := g.authorizer.Authorize(ctx, need)
	x.explain(reason)
	switch {
	case err != nil:
		return undecided(stageAuthorization, err)
	case decision != authorizer.DecisionAllow:
		return denied(need, reason)
	}
	return nil
}

// explain keeps an authorizer's reason for the audit log. With rewrites there
// is one for each value, all at once, and any may quote its value.
func (x *exchange) explain(reason string) {
	if !x.route.Resource.Rewrites() {
		x.reason = reason
	}
}

// permission is what the route asks of the caller.
func (x *exchange) permission(value string) *authorizer.AttributesRecord {
	need := &authorizer.AttributesRecord{Path: cmp.Or(x.route.AuthorizeAs, x.request.URL.Path)}
	if x.route.Resource != nil {
		need = x.route.Resource.Attributes(value)
	}
	need.User, need.Verb = x.caller, cmp.Or(x.route.Verb, verbOf(x.request.Method))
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
