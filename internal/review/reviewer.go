// Package review asks the API server who a token belongs to, and what a user may do.
// It caches the answers in bounded memory, merges identical reviews, limits those of
// questions that were never allowed, and rides out an outage. It touches only the API it is given.
package review

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/kube"
)

// The default lifetimes of answers.
const (
	DefaultTokenTTL = time.Minute
	DefaultAllowTTL = time.Minute
	DefaultDenyTTL  = 10 * time.Second
)

const (
	// A request waits answerTimeout for one answer, and requestTimeout for all
	// together, which is within the 10 s that Prometheus gives a scrape.
	answerTimeout  = 4500 * time.Millisecond
	requestTimeout = 9 * time.Second
	// reviewTimeout is what one review gets. It outlives its request, and fills the cache.
	reviewTimeout = 30 * time.Second
	// A review that is unanswered after slowReview shows an outage.
	slowReview = 2 * time.Second
	// outageMemory is how long an outage is assumed to last with no news of it.
	outageMemory = 5 * time.Minute
	// maxPaceWait is how long a review may queue for --kube-api-qps.
	maxPaceWait = 1500 * time.Millisecond
	// maxRetryAfter is the longest pause that the API server can ask for.
	maxRetryAfter = 30 * time.Second
	// maxTries allows for a Service, which picks at random among servers that include the dead one.
	maxTries = 4
)

// API calls the API server as the gate.
type API interface {
	Create(ctx context.Context, path string, in, out any) error
	Get(ctx context.Context, path string, out any) error
}

// Options are the settings that both kinds of review share.
type Options struct {
	// TokenTTL, AllowTTL and DenyTTL are how long an accepted token, a granted
	// permission and a refusal of either are remembered.
	TokenTTL, AllowTTL, DenyTTL time.Duration
	// Grace is how long after its last review an allowed answer stays good while
	// the API server cannot answer.
	Grace time.Duration
	// QPS and Burst, if QPS is positive, are a further limit on reviews of questions that were never allowed.
	QPS   float32
	Burst int
}

// Reviewer is what the caches of one process share: the way to the API server,
// and what is known of its state.
type Reviewer struct {
	api     API
	options Options
	log     *slog.Logger
	pace    *rate.Limiter

	// outageSeen is nil if the API server has answered promptly since.
	outageSeen atomic.Pointer[time.Time]
	pause      atomic.Pointer[pause]

	reviews, lookups *prometheus.CounterVec
	duration         *prometheus.HistogramVec
	entries          *prometheus.GaugeVec
}

// pause is the API server's latest Retry-After.
type pause struct {
	until time.Time
	cause error
}

// New returns a Reviewer and registers its metrics.
func New(api API, options Options, log *slog.Logger, metrics prometheus.Registerer) *Reviewer {
	qps, burst := rate.Inf, cmp.Or(max(options.Burst, 0), 10) // client-go's default
	if options.QPS > 0 {
		qps = rate.Limit(options.QPS)
	}
	r := &Reviewer{
		api: api, options: options, log: log, pace: rate.NewLimiter(qps, burst),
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
			Help: "Review cache lookups by result: hit, miss, or grace for a miss that got an older answer in an outage.",
		}, []string{"kind", "result"}),
		entries: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "rbacgate_cache_entries",
			Help: "Answers in the review cache.",
		}, []string{"kind"}),
	}
	r.pause.Store(&pause{})
	metrics.MustRegister(r.reviews, r.duration, r.lookups, r.entries)
	return r
}

// request is what the reviews of one caller's request share.
type request struct {
	address  string
	deadline time.Time
}

type requestKey struct{}

// ForRequest returns the context for the reviews of one request, which came from the given address.
func ForRequest(ctx context.Context, address string) context.Context {
	return context.WithValue(ctx, requestKey{}, request{address, time.Now().Add(requestTimeout)})
}

func requestOf(ctx context.Context) request {
	if r, ok := ctx.Value(requestKey{}).(request); ok {
		return r
	}
	return request{deadline: time.Now().Add(requestTimeout)}
}

func (r *Reviewer) noteOutage() { r.outageSeen.Store(new(time.Now())) }

func (r *Reviewer) inOutage() bool {
	seen, pause := r.outageSeen.Load(), r.pause.Load()
	return seen != nil && time.Since(*seen) < outageMemory || time.Now().Before(pause.until) && errors.Is(pause.cause, errOutage)
}

// post sends one review. If the API server is gone or still starting, it tries again at
// once: that is on a new connection, which may reach another. A review changes nothing.
// Only a known question gets that, or junk would cause more reviews than its limit.
func (r *Reviewer) post(kind kind, object, reply any, known bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), reviewTimeout)
	defer cancel()
	err := r.try(ctx, kind, object, reply)
	for tries := 1; known && tries < maxTries && (isGone(err) || errors.Is(err, errStarting)); tries++ {
		err = r.try(ctx, kind, object, reply)
	}
	err = explain(kind, err)
	if seconds, _ := apierrors.SuggestsClientDelay(err); seconds > 0 {
		r.pause.Store(&pause{time.Now().Add(min(time.Duration(seconds)*time.Second, maxRetryAfter)), err})
	}
	return err
}

func (r *Reviewer) try(ctx context.Context, kind kind, object, reply any) error {
	err := r.api.Create(ctx, kind.path(), object, reply)
	if !apierrors.IsForbidden(err) {
		return err
	}
	// A starting API server refuses everyone until it has loaded the roles, even
	// for /readyz, which they open to all. If it is ready, it may only just be.
	if unready := r.api.Get(ctx, kube.ReadyPath, nil); unready != nil && (isOutage(unready) || apierrors.IsForbidden(unready)) {
		return errStarting
	}
	return r.api.Create(ctx, kind.path(), object, reply)
}
