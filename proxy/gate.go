package proxy

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/authz"
	"github.com/rbacgate/rbacgate/internal/conns"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
)

// maxHeaderFields bounds what a request holds while it waits for a decision.
const maxHeaderFields = 256

// gate handles the requests of one listener.
type gate struct {
	*process
	listener *route.Listener
	upstream *upstream
	reserved reservedHeaders

	latestSeries atomic.Pointer[series]
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := g.begin(w, r)
	defer x.end()
	if x.refusal = g.handle(x); x.refusal != nil {
		x.refuse()
	}
}

// handle is a request's whole way: check the path and route it, authenticate,
// authorize, and only then answer.
func (g *gate) handle(x *exchange) *refusal {
	if refused := g.match(x); refused != nil {
		return refused
	}
	switch x.route.Access {
	case route.Probe:
		x.decision = "probe"
	case route.Public:
		x.decision = "public"
		x.conn.Admit(conns.Public)
	default:
		if refused := g.admit(x); refused != nil {
			return refused
		}
		x.decision = "allowed"
	}
	return g.answer(x)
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
		x.reply.Header().Set("Allow", strings.Join(wrongMethod.Allowed, ", "))
		return notFound(http.StatusMethodNotAllowed, err)
	}
	if errors.Is(err, route.ErrNoRoute) {
		return notFound(http.StatusNotFound, err)
	}
	return invalid(http.StatusBadRequest, err)
}

func (g *gate) admit(x *exchange) *refusal {
	x.request = x.request.WithContext(review.ForRequest(x.request.Context(), x.conn.Host()))
	if refused := g.authenticate(x); refused != nil {
		return refused
	}
	values, err := rewriteValues(x.route.Resource, x.request)
	if err != nil {
		return invalid(http.StatusBadRequest, err)
	}
	for _, value := range values {
		if refused := g.authorize(x, value); refused != nil {
			return refused
		}
	}
	x.conn.Admit(conns.Authorized)

	// Only now is the caller worth reading a body for.
	if refused := checkForm(x.route.Resource, x.request, values); refused != nil {
		return refused
	}
	if err := checkIdentity(g.Table.IdentityHeaders, x.caller); err != nil && x.route.Target == route.ToUpstream {
		return invalid(http.StatusBadRequest, err)
	}
	return nil
}

func (g *gate) authenticate(x *exchange) *refusal {
	response, ok, err := g.Authenticator.AuthenticateRequest(x.request)
	switch {
	case errors.Is(err, authn.ErrRejected):
		return unauthenticated("the credential was rejected", err)
	case errors.Is(err, review.ErrThrottled):
		return throttled(err)
	case err != nil:
		return undecided(stageAuthentication, err)
	case !ok:
		return unauthenticated("no bearer token or client certificate", nil)
	}
	x.caller = response.User
	return nil
}

// authorize checks one permission; value fills the route's templates.
func (g *gate) authorize(x *exchange, value string) *refusal {
	need := &authorizer.AttributesRecord{Path: x.request.URL.Path}
	if x.route.Resource != nil {
		need = x.route.Resource.Attributes(value)
	} else if x.route.AuthorizeAs != "" {
		need.Path = x.route.AuthorizeAs
	}
	need.User, need.Verb = x.caller, verbOf(x.request.Method)
	if x.route.Rules.Allow(need) {
		return nil
	}

	decision, reason, err := g.Authorizer.Authorize(x.request.Context(), need)
	switch {
	case err != nil:
		return undecided(stageAuthorization, err)
	case decision != authorizer.DecisionAllow:
		return denied(fmt.Sprintf("user %q cannot %s %s", x.caller.GetName(), need.Verb, authz.Describe(need)), reason)
	}
	return nil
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

func (g *gate) answer(x *exchange) *refusal {
	switch x.route.Target {
	case route.ToMetrics:
		g.ownMetrics.ServeHTTP(&x.reply, x.request)
	case route.ToLiveness:
		x.say(http.StatusOK, "ok")
	case route.ToReadiness:
		if err := g.Identity.Ready(); err != nil {
			return &refusal{http.StatusServiceUnavailable, stageUpstream, "", "not ready; the gate's log says why", err}
		}
		x.say(http.StatusOK, "ok")
	case route.ToUpstream:
		if x.route.Access == route.Probe {
			return g.probe(x)
		}
		return g.forward(x)
	}
	return nil
}
