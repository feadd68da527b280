package proxy

import (
	"bytes"
	"log"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/logging"
	"github.com/rbacgate/rbacgate/internal/route"
)

// observer turns each finished request into metrics and at most one log record.
// Every label comes from the route table or a fixed list, never from a caller.
type observer struct {
	log        *slog.Logger
	requests   *prometheus.CounterVec
	duration   *prometheus.HistogramVec
	listenerUp *prometheus.GaugeVec
	dropped    prometheus.Counter
	// limits has a *logging.Limit for each status of refusal, so that a flood
	// of 401s cannot hide a 503.
	limits sync.Map
}

func newObserver(log *slog.Logger, metrics prometheus.Registerer) *observer {
	o := &observer{
		log: log,
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "rbacgate_requests_total",
			Help: "Finished requests, by listener, route pattern, the gate's decision and status code.",
		}, []string{"listener", "route", "decision", "code"}),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "rbacgate_request_duration_seconds",
			Help:    "Time from a request's headers to the end of its reply.",
			Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5, 10},
		}, []string{"listener", "route"}),
		listenerUp: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "rbacgate_listener_up",
			Help: "1 while a listener holds its port. A preset lets go while its component is away.",
		}, []string{"listener"}),
		dropped: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "rbacgate_log_records_dropped_total",
			Help: "Log records left out by the rate limit.",
		}),
	}
	metrics.MustRegister(o.requests, o.duration, o.listenerUp, o.dropped)
	return o
}

func (o *observer) record(x *exchange) {
	status, took := x.reply.status, time.Since(x.started)
	s := o.seriesOf(x.gate, outcome{x.route, x.decision, status})
	s.requests.Inc()
	s.duration.Observe(took.Seconds())

	level, message, kind := slog.LevelDebug, "served", 0
	if x.refusal != nil {
		level, message, kind = slog.LevelInfo, "refused", status
		if status >= http.StatusInternalServerError {
			level = slog.LevelWarn
		}
	}
	if o.log.Enabled(x.request.Context(), level) {
		o.limit(kind).Log(level, message, func() []slog.Attr { return attrsOf(x, took) })
	}
}

// outcome is what tells the series of one listener apart.
type outcome struct {
	route    *route.Route
	decision string
	status   int
}

type series struct {
	outcome
	requests prometheus.Counter
	duration prometheus.Observer
}

// seriesOf remembers the listener's latest, since most requests end as the last did.
func (o *observer) seriesOf(g *gate, ended outcome) *series {
	if latest := g.latestSeries.Load(); latest != nil && latest.outcome == ended {
		return latest
	}
	pattern, code := "none", "other"
	if ended.route != nil {
		pattern = ended.route.Path.String()
	}
	if ended.status == statusCallerLeft || http.StatusText(ended.status) != "" {
		code = strconv.Itoa(ended.status)
	}
	s := &series{
		outcome:  ended,
		requests: o.requests.WithLabelValues(g.listener.Name, pattern, ended.decision, code),
		duration: o.duration.WithLabelValues(g.listener.Name, pattern),
	}
	g.latestSeries.Store(s)
	return s
}

// attrsOf leaves out the query and every header: people put tokens there.
func attrsOf(x *exchange, took time.Duration) []slog.Attr {
	caller := ""
	if x.caller != nil {
		caller = x.caller.GetName()
	}
	attrs := []slog.Attr{
		slog.String("listener", x.gate.listener.Name),
		slog.String("from", x.conn.Host()),
		logging.Text("user", caller),
		logging.Text("method", x.request.Method),
		logging.Text("path", x.request.URL.Path),
		slog.Int("status", x.reply.status),
		slog.Duration("took", took),
	}
	if x.refusal != nil {
		attrs = append(attrs, slog.String("stage", x.refusal.stage), logging.Text("reason", x.refusal.reason()))
	}
	return attrs
}

func (o *observer) limit(kind int) *logging.Limit {
	limit, ok := o.limits.Load(kind)
	if !ok {
		limit, _ = o.limits.LoadOrStore(kind, logging.NewLimit(o.log, o.dropped))
	}
	return limit.(*logging.Limit)
}

// errorLog is for net/http, whose complaints quote what callers sent, headers
// included. Only a handler's panic is our fault, so only that is kept.
func (o *observer) errorLog() *log.Logger {
	return log.New(panicsOnly{logging.NewLimit(o.log, o.dropped)}, "", 0)
}

type panicsOnly struct{ limit *logging.Limit }

func (w panicsOnly) Write(line []byte) (int, error) {
	if bytes.HasPrefix(line, []byte("http: panic serving")) || bytes.HasPrefix(line, []byte("http2: panic serving")) {
		w.limit.Log(slog.LevelError, "panic in a request", func() []slog.Attr { return []slog.Attr{slog.String("trace", string(line))} })
	}
	return len(line), nil
}
