package guard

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

// Refusal is why a request did not get the handler's reply. It becomes the
// reply, the metric, the log record and the audit event.
type Refusal struct {
	Status int
	// Reason is for programs, and Message for the caller.
	Reason, Message string
	// Decision is the metric's label, or "" to keep the one already made.
	Decision string
	// Need is the permission that was denied, and Why what the authorizer said.
	Need *authorizer.AttributesRecord
	Why  string

	stage string
	// header is safe to show to the caller; cause and trace are for the log alone.
	header http.Header
	cause  error
	trace  []byte
}

// Error is the reply's body.
func (r *Refusal) Error() string {
	return strings.ToLower(http.StatusText(r.Status)) + ": " + r.Message
}

func (r *Refusal) forLog() string {
	if r.cause != nil {
		return r.cause.Error()
	}
	return r.Message
}

func (r *Refusal) with(header, value string) *Refusal {
	if r.header == nil {
		r.header = http.Header{}
	}
	r.header.Set(header, value)
	return r
}

// Invalid is for a request that could be misread.
func Invalid(status int, why error) *Refusal {
	return &Refusal{Status: status, stage: stageRequest, Reason: names.ReasonInvalidRequest, Decision: "invalid", Message: why.Error()}
}

func notFound(status int, why error) *Refusal {
	return &Refusal{Status: status, stage: stageRoute, Reason: names.ReasonNoRoute, Decision: "not_found", Message: why.Error()}
}

func unauthenticated() *Refusal {
	return (&Refusal{
		Status: http.StatusUnauthorized, stage: stageAuthentication, Reason: names.ReasonNoCredential, Decision: "unauthenticated",
		Message: "no bearer token or client certificate",
	}).with("Www-Authenticate", challenge)
}

func rejected(request *http.Request, cause error) *Refusal {
	r := unauthenticated()
	r.Reason, r.Message, r.cause = names.ReasonRejected, "the credential was rejected", cause
	// RFC 6750 gives an error code only to a caller that sent a token.
	if scheme, _, _ := strings.Cut(request.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return r.with("Www-Authenticate", challenge+`, error="invalid_token", error_description="the token was rejected"`)
	}
	return r
}

func throttled(cause error) *Refusal {
	return (&Refusal{
		Status: http.StatusTooManyRequests, stage: stageAuthentication, Reason: names.ReasonThrottled, Decision: "throttled",
		Message: "too many unknown tokens; try again shortly", cause: cause,
	}).with("Retry-After", "1")
}

func denied(need *authorizer.AttributesRecord, authorizerReason string) *Refusal {
	r := &Refusal{
		Status: http.StatusForbidden, stage: stageAuthorization, Reason: names.ReasonForbidden, Decision: "denied", Need: need, Why: authorizerReason,
		Message: fmt.Sprintf("user %q cannot %s %s", need.User.GetName(), need.Verb, authz.Describe(need)),
	}
	if authz.IsDiscovery(need) {
		r.Message += "; grants to system:authenticated and system:serviceaccounts do not count on this path, since Kubernetes makes them" +
			" for its own API: bind the user, or another of its groups, to a ClusterRole with the verb get and this path in nonResourceURLs"
	}
	if authorizerReason != "" {
		r.cause = errors.New(r.Message + ": " + authorizerReason)
	}
	permission := url.Values{
		"user": {need.User.GetName()}, "verb": {need.Verb}, "path": {need.Path}, "group": {need.APIGroup},
		"resource": {need.Resource}, "subresource": {need.Subresource}, "namespace": {need.Namespace}, "name": {need.Name},
	}
	maps.DeleteFunc(permission, func(_ string, value []string) bool { return value[0] == "" })
	return r.with(names.PermissionHeader, permission.Encode())
}

func undecided(stage string, cause error) *Refusal {
	return &Refusal{
		Status: http.StatusServiceUnavailable, stage: stage, Reason: review.Reason(cause), Decision: "undecided",
		Message: "no " + stage + " decision could be had; the gate's log says why", cause: cause,
	}
}

// NotReady is for a gate that lacks a credential of its own.
func NotReady(message string, cause error) *Refusal {
	return &Refusal{Status: http.StatusServiceUnavailable, stage: stageUpstream, Reason: names.ReasonNotReady, Message: message, cause: cause}
}

// UpstreamFailed is for an upstream that gave no whole reply.
func UpstreamFailed(cause error) *Refusal {
	if errors.Is(cause, context.Canceled) {
		cause = errors.New("the upstream had not answered when the caller gave up")
	}
	r := &Refusal{
		Status: http.StatusBadGateway, stage: stageUpstream, Reason: names.ReasonUpstreamFailed,
		Message: "the upstream failed; the gate's log says how", cause: cause,
	}
	if timeout, ok := errors.AsType[net.Error](cause); ok && timeout.Timeout() {
		r.Status, r.Reason, r.Message = http.StatusGatewayTimeout, names.ReasonUpstreamTimeout, "the upstream did not answer in time"
	}
	return r
}

// panicked must be called before the stack unwinds.
func panicked(value any) *Refusal {
	return &Refusal{
		Status: http.StatusInternalServerError, stage: stageGate, Reason: names.ReasonInternalError,
		Message: "a fault in this server; its log says where", cause: fmt.Errorf("panic: %v", value), trace: debug.Stack(),
	}
}
