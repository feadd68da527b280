package proxy

import (
	"errors"
	"net"
	"net/http"
	"strings"
)

const (
	stageRequest        = "request"
	stageRoute          = "route"
	stageAuthentication = "authentication"
	stageAuthorization  = "authorization"
	stageUpstream       = "upstream"

	// statusCallerLeft is nginx's code for it, and only ever a metric label.
	statusCallerLeft = 499
)

// refusal is why a request did not get the upstream's reply. It becomes the
// reply, the metric and the log record.
type refusal struct {
	status int
	stage  string
	// decision is the metric's label, or "" to keep the one already made.
	decision string
	// message is safe to show to the caller; cause is for the log alone.
	message string
	cause   error
}

func (r *refusal) body() string {
	return strings.ToLower(http.StatusText(r.status)) + ": " + r.message
}

func (r *refusal) reason() string {
	if r.cause != nil {
		return r.cause.Error()
	}
	return r.message
}

func invalid(status int, why error) *refusal {
	return &refusal{status, stageRequest, "invalid", why.Error(), nil}
}

func notFound(status int, why error) *refusal {
	return &refusal{status, stageRoute, "not_found", why.Error(), nil}
}

func unauthenticated(message string, cause error) *refusal {
	return &refusal{http.StatusUnauthorized, stageAuthentication, "unauthenticated", message, cause}
}

func throttled(cause error) *refusal {
	return &refusal{http.StatusTooManyRequests, stageAuthentication, "throttled", "too many unknown tokens; try again shortly", cause}
}

func denied(message, authorizerReason string) *refusal {
	r := &refusal{http.StatusForbidden, stageAuthorization, "denied", message, nil}
	if authorizerReason != "" {
		r.cause = errors.New(message + ": " + authorizerReason)
	}
	return r
}

func undecided(stage string, cause error) *refusal {
	return &refusal{http.StatusServiceUnavailable, stage, "undecided", "no " + stage + " decision could be had; the gate's log says why", cause}
}

func noCredential(cause error) *refusal {
	return &refusal{http.StatusServiceUnavailable, stageUpstream, "", "the gate has no credential for the upstream yet", cause}
}

func upstreamFailed(cause error) *refusal {
	if timeout, ok := errors.AsType[net.Error](cause); ok && timeout.Timeout() {
		return &refusal{http.StatusGatewayTimeout, stageUpstream, "", "the upstream did not answer in time", cause}
	}
	return &refusal{http.StatusBadGateway, stageUpstream, "", "the upstream failed; the gate's log says how", cause}
}
