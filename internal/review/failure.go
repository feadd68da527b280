package review

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"syscall"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/rbacgate/rbacgate/internal/names"
)

var (
	// ErrThrottled means that the review was not sent, because of the asker's own limit.
	ErrThrottled = errors.New("too many reviews of unknown callers")
	// errExhausted is for a limit that all share. Others, or an outage, may have used it up, so the asker is not blamed.
	errExhausted = errors.New("the gate is at its limit of reviews")
	// errNoVerdict is for a reply that says neither yes nor no.
	errNoVerdict = errors.New("the API server's authorizer failed")

	// errOutage is wrapped by the only errors that give grace.
	errOutage   = errors.New("the API server cannot answer")
	errStarting = errors.New("it refuses reviews, and its /readyz does not pass")
	errTooSlow  = errors.New("the API server is too slow")
)

// isOutage lists the errors which show that the API server cannot answer. What
// goes wrong on our side, or is new to us, is not among them.
func isOutage(err error) bool {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status.ErrStatus.Code >= http.StatusInternalServerError
	}
	if failed, ok := errors.AsType[net.Error](err); ok && failed.Timeout() {
		return true
	}
	return isGone(err) || errors.Is(err, errStarting)
}

// isGone reports whether the connection ended, or could not be made.
func isGone(err error) bool {
	gone := []error{
		syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EPIPE, syscall.EHOSTUNREACH, syscall.ENETUNREACH, io.EOF, io.ErrUnexpectedEOF,
	}
	return slices.ContainsFunc(gone, func(target error) bool { return errors.Is(err, target) }) ||
		utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err)
}

// explain says whose fault a failed review is, and what to do about it.
func explain(kind kind, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err):
		return fmt.Errorf("the gate lacks the permission to create %s.%s; bind it to a role such as system:auth-delegator: %w", kind.resource, kind.group, err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the API server rejects the gate's own credential: %w", err)
	case apierrors.IsTooManyRequests(err):
		return fmt.Errorf("the API server is throttling the gate: %w", err)
	case isOutage(err):
		return fmt.Errorf("%w: %w", errOutage, err)
	default:
		return fmt.Errorf("creating %s: %w", kind.resource, err)
	}
}

// Reason is the machine-readable form of why there was no answer.
func Reason(err error) string {
	switch {
	case errors.Is(err, ErrThrottled), errors.Is(err, errExhausted):
		return names.ReasonThrottled
	case errors.Is(err, errOutage), errors.Is(err, errTooSlow), apierrors.IsTooManyRequests(err):
		return names.ReasonAPIServerUnavailable
	case apierrors.IsForbidden(err):
		return names.ReasonGateForbidden
	case apierrors.IsUnauthorized(err):
		return names.ReasonGateUnauthorized
	default:
		return names.ReasonReviewFailed
	}
}
