// Package review makes TokenReviews and SubjectAccessReviews cheap and safe: it
// caches their answers in bounded memory, merges identical ones in flight,
// rations those that strangers cause, and rides out an API server outage.
package review

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// timeout is what one review gets.
	timeout = 3 * time.Second
	// patience is what all the reviews of one request get together.
	patience = 4500 * time.Millisecond
)

// ErrThrottled means that the review was not sent, because its budget is spent.
var ErrThrottled = errors.New("too many reviews of unknown callers")

// errPaced is for a known caller, who is not told of unknown ones.
var errPaced = errors.New("over --kube-api-qps")

// API creates objects in the API server as the gate.
type API interface {
	Create(ctx context.Context, path string, in, out any) error
}

// Options are the settings that both kinds of review share.
type Options struct {
	// TokenTTL, AllowTTL and DenyTTL are how long an accepted token, a granted
	// permission and a refusal of either are remembered.
	TokenTTL, AllowTTL, DenyTTL time.Duration
	// Grace is how long after its last review a yes stays good while the API
	// server cannot answer.
	Grace time.Duration
	// QPS and Burst, if QPS is positive, limit reviews on top of the budgets.
	QPS   float32
	Burst int
}

// Reviewer is what the caches of one process share.
type Reviewer struct {
	api     API
	options Options
	log     *slog.Logger
	pace    pace

	reviews, lookups *prometheus.CounterVec
	duration         *prometheus.HistogramVec
	entries          *prometheus.GaugeVec
}

// New returns a Reviewer and registers its metrics.
func New(api API, options Options, log *slog.Logger, metrics prometheus.Registerer) *Reviewer {
	r := &Reviewer{
		api: api, options: options, log: log, pace: newPace(options.QPS, options.Burst),
		reviews: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "rbacgate_reviews_total",
			Help: "Reviews by kind (token, access) and result (allowed, denied, error, or throttled and never sent).",
		}, []string{"kind", "result"}),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "rbacgate_review_duration_seconds",
			Help:    "Time that the API server took over a review.",
			Buckets: []float64{.001, .005, .025, .1, .5, 1, 3},
		}, []string{"kind"}),
		lookups: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "rbacgate_cache_lookups_total",
			Help: "Review cache lookups by result: hit, miss, or grace for a miss that an outage turned into an old yes.",
		}, []string{"kind", "result"}),
		entries: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "rbacgate_cache_entries",
			Help: "Answers in the review cache.",
		}, []string{"kind"}),
	}
	metrics.MustRegister(r.reviews, r.duration, r.lookups, r.entries)
	return r
}

// request is what the reviews of one caller's request share.
type request struct {
	address   string
	deadline  time.Time
	sawOutage bool
}

type requestKey struct{}

// ForRequest returns the context for the reviews of one request, which came
// from the given address. They must run one after another.
func ForRequest(ctx context.Context, address string) context.Context {
	return context.WithValue(ctx, requestKey{}, &request{address: address})
}

// requestOf starts the request's clock at its first cache miss.
func requestOf(ctx context.Context) *request {
	r, ok := ctx.Value(requestKey{}).(*request)
	if !ok {
		r = &request{}
	}
	if r.deadline.IsZero() {
		r.deadline = time.Now().Add(patience)
	}
	return r
}

// isOutage reports whether err shows that the API server cannot answer. What
// goes wrong on our side never does, or a flood could switch grace on.
func isOutage(err error) bool {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status.ErrStatus.Code >= 500
	}
	if _, ok := errors.AsType[*url.Error](err); !ok {
		return false
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return false // a TLS alert: the server is there, and refuses us
	}
	for _, exhausted := range []syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.EADDRNOTAVAIL} {
		// The resolver keeps only the text of the error that stopped it.
		if strings.Contains(err.Error(), exhausted.Error()) {
			return false
		}
	}
	// client-go has no type for a credential plugin's failure.
	return !strings.Contains(err.Error(), "getting credentials")
}

// explain says whose fault a failed review is, and what to do about it.
func explain(kind Kind, err error) error {
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Errorf("the gate lacks the permission to create %s.%s; bind it to a role such as system:auth-delegator: %w", kind.resource, kind.group, err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the API server rejects the gate's own credential: %w", err)
	case apierrors.IsTooManyRequests(err):
		return fmt.Errorf("the API server is throttling the gate: %w", err)
	case isOutage(err):
		return fmt.Errorf("the API server cannot answer: %w", err)
	default:
		return fmt.Errorf("creating %s: %w", kind.resource, err)
	}
}
