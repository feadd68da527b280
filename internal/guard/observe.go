package guard

import (
	"cmp"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/rbacgate/rbacgate/internal/log"
)

// Observer turns each finished request into metrics and at most one log record.
// Every label comes from the route table or a fixed list, never from a caller.
type Observer struct {
	logger   *slog.Logger
	requests *prometheus.CounterVec
	duration *prometheus.HistogramVec
	// Dropped counts the log records that a rate limit left out.
	Dropped prometheus.Counter
	// limits has a *log.Limit for each status of refusal, so that a flood
	// of 401s cannot hide a 503.
	limits       sync.Map
	streamNotice rate.Sometimes
}

// NewObserver returns one, and registers its metrics.
func NewObserver(log *slog.Logger, metrics prometheus.Registerer) *Observer {
	o := &Observer{
		logger: log, streamNotice: rate.Sometimes{Interval: time.Minute},
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "rbacgate_requests_total",
			Help: "Finished requests, by listener, route pattern, the gate's decision and status code.",
		}, []string{"listener", "route", "decision", "code"}),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "rbacgate_request_duration_seconds",
			Help:    "Time from a request's headers to the end of its reply.",
			Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5, 10},
		}, []string{"listener", "route"}),
		Dropped: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "rbacgate_log_records_dropped_total",
			Help: "Log records left out by the rate limit.",
		}),
	}
	metrics.MustRegister(o.requests, o.duration, o.Dropped)
	return o
}

func (o *Observer) record(x *Exchange) {
	status, took := cmp.Or(x.countedAs, x.reply.status), time.Since(x.Started)
	pattern, code := "none", "other"
	if x.Route != nil {
		pattern = x.Route.Path.String()
	}
	if status == statusCallerLeft || http.StatusText(status) != "" {
		code = strconv.Itoa(status)
	}
	o.requests.WithLabelValues(x.gate.Listener.Name, pattern, x.decision, code).Inc()
	o.duration.WithLabelValues(x.gate.Listener.Name, pattern).Observe(took.Seconds())
	o.log(x, status, x.refusal)
}

// log takes nil for a request that was served.
func (o *Observer) log(x *Exchange, status int, r *Refusal) {
	level, message, kind := slog.LevelDebug, "served", 0
	if r != nil {
		level, message, kind = slog.LevelInfo, "refused", status
		if r.stage == stageGate {
			level = slog.LevelError
		} else if status >= http.StatusInternalServerError || r.stage == stageUpstream {
			level = slog.LevelWarn
		}
	}
	if o.logger.Enabled(x.Request.Context(), level) {
		o.limit(kind).Log(level, message, func() []slog.Attr { return attrsOf(x, status, r) })
	}
}

func (o *Observer) unreviewed(err error) {
	o.streamNotice.Do(func() {
		o.logger.Warn("open streams go on, though their permission could not be reviewed", "error", err)
	})
}

// attrsOf leaves out the query and every header: people put tokens there.
func attrsOf(x *Exchange, status int, r *Refusal) []slog.Attr {
	caller := ""
	if x.Caller != nil {
		caller = x.Caller.GetName()
	}
	attrs := []slog.Attr{
		slog.String("listener", x.gate.Listener.Name),
		slog.String("from", x.From),
		log.Text("user", caller),
		log.Text("method", x.Request.Method),
		log.Text("path", x.Request.URL.Path),
		slog.Int("status", status),
		slog.Duration("took", time.Since(x.Started)),
	}
	if r != nil {
		attrs = append(attrs, slog.String("stage", r.stage), log.Text("reason", r.forLog()))
		if r.trace != nil {
			attrs = append(attrs, slog.String("trace", string(r.trace)))
		}
	}
	return attrs
}

func (o *Observer) limit(kind int) *log.Limit {
	limit, ok := o.limits.Load(kind)
	if !ok {
		limit, _ = o.limits.LoadOrStore(kind, log.NewLimit(o.logger, o.Dropped))
	}
	return limit.(*log.Limit)
}
