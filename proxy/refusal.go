package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"runtime/debug"
	"strings"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/authz"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/review"
)

const (
	stageRequest        = "request"
	stageRoute          = "route"
	stageAuthentication = "authentication"
	stageAuthorization  = "authorization"
	stageUpstream       = "upstream"
	stageGate           = "gate"

	// statusCallerLeft is nginx's code for it, and only ever a metric label.
	statusCallerLeft = 499

	challenge = `Bearer realm="rbacgate"`
)

// refusal is why a request did not get the handler's reply. It becomes the
// reply, the metric and the log record.
type refusal struct {
	status        int
	stage, reason string
	// decision is the metric's label, or "" to keep the one already made.
	decision string
	// message and header are safe to show to the caller; cause and trace are for the log alone.
	message string
	header  http.Header
	cause   error
	trace   []byte
	// need is the permission that was denied, and why what the authorizer said.
	need *authorizer.AttributesRecord
	why  string
}

// Error is the reply's body.
func (r *refusal) Error() string {
	return strings.ToLower(http.StatusText(r.status)) + ": " + r.message
}

func (r *refusal) forLog() string {
	if r.cause != nil {
		return r.cause.Error()
	}
	return r.message
}

func (r *refusal) with(header, value string) *refusal {
	r.header = http.Header{header: {value}}
	return r
}

func invalid(status int, why error) *refusal {
	return &refusal{status: status, stage: stageRequest, reason: names.ReasonInvalidRequest, decision: "invalid", message: why.Error()}
}

func notFound(status int, why error) *refusal {
	return &refusal{status: status, stage: stageRoute, reason: names.ReasonNoRoute, decision: "not_found", message: why.Error()}
}

func unauthenticated() *refusal {
	return (&refusal{
		status: http.StatusUnauthorized, stage: stageAuthentication, reason: names.ReasonNoCredential, decision: "unauthenticated",
		message: "no bearer token or client certificate",
	}).with("Www-Authenticate", challenge)
}

func rejected(request *http.Request, cause error) *refusal {
	r := unauthenticated()
	r.reason, r.message, r.cause = names.ReasonRejected, "the credential was rejected", cause
	// RFC 6750 gives an error code only to a caller that sent a token.
	if scheme, _, _ := strings.Cut(request.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return r.with("Www-Authenticate", challenge+`, error="invalid_token", error_description="the token was rejected"`)
	}
	return r
}

func throttled(cause error) *refusal {
	return (&refusal{
		status: http.StatusTooManyRequests, stage: stageAuthentication, reason: names.ReasonThrottled, decision: "throttled",
		message: "too many unknown tokens; try again shortly", cause: cause,
	}).with("Retry-After", "1")
}

func denied(need *authorizer.AttributesRecord, authorizerReason string) *refusal {
	r := &refusal{
		status: http.StatusForbidden, stage: stageAuthorization, reason: names.ReasonForbidden, decision: "denied", need: need, why: authorizerReason,
		message: fmt.Sprintf("user %q cannot %s %s", need.User.GetName(), need.Verb, authz.Describe(need)),
	}
	if authz.IsDiscovery(need) {
		r.message += "; grants to system:authenticated and system:serviceaccounts do not count on this path, since Kubernetes makes them" +
			" for its own API: bind the user, or another of its groups, to a ClusterRole with the verb get and this path in nonResourceURLs"
	}
	if authorizerReason != "" {
		r.cause = errors.New(r.message + ": " + authorizerReason)
	}
	permission := url.Values{
		"user": {need.User.GetName()}, "verb": {need.Verb}, "path": {need.Path}, "group": {need.APIGroup},
		"resource": {need.Resource}, "subresource": {need.Subresource}, "namespace": {need.Namespace}, "name": {need.Name},
	}
	maps.DeleteFunc(permission, func(_ string, value []string) bool { return value[0] == "" })
	return r.with(names.PermissionHeader, permission.Encode())
}

func undecided(stage string, cause error) *refusal {
	return &refusal{
		status: http.StatusServiceUnavailable, stage: stage, reason: review.Reason(cause), decision: "undecided",
		message: "no " + stage + " decision could be had; the gate's log says why", cause: cause,
	}
}

func notReady(message string, cause error) *refusal {
	return &refusal{status: http.StatusServiceUnavailable, stage: stageUpstream, reason: names.ReasonNotReady, message: message, cause: cause}
}

func noCredential(cause error) *refusal {
	return notReady("the gate has no credential for the upstream yet", cause)
}

func upstreamFailed(cause error) *refusal {
	if errors.Is(cause, context.Canceled) {
		cause = errors.New("the upstream had not answered when the caller gave up")
	}
	r := &refusal{
		status: http.StatusBadGateway, stage: stageUpstream, reason: names.ReasonUpstreamFailed,
		message: "the upstream failed; the gate's log says how", cause: cause,
	}
	if timeout, ok := errors.AsType[net.Error](cause); ok && timeout.Timeout() {
		r.status, r.reason, r.message = http.StatusGatewayTimeout, names.ReasonUpstreamTimeout, "the upstream did not answer in time"
	}
	return r
}

// panicked must be called before the stack unwinds.
func panicked(value any) *refusal {
	return &refusal{
		status: http.StatusInternalServerError, stage: stageGate, reason: names.ReasonInternalError,
		message: "a fault in this server; its log says where", cause: fmt.Errorf("panic: %v", value), trace: debug.Stack(),
	}
}
