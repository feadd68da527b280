package issuer

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

const (
	operationWatch  = "watch"
	operationDecide = "decide"
)

type metrics struct {
	registry          *prometheus.Registry
	decisions, errors *prometheus.CounterVec
	pending, ready    prometheus.GaugeFunc
}

func newMetrics(l *Loop) *metrics {
	pending := func() float64 { return float64(l.queue.len()) }
	ready := func() float64 {
		if l.ready() {
			return 1
		}
		return 0
	}
	m := approverMetrics(pending, ready)
	if l.settings.role == roleSigner {
		m = signerMetrics(pending, ready)
	}
	// From zero, so that a rate shows the first one.
	m.errors.WithLabelValues(operationWatch)
	m.errors.WithLabelValues(operationDecide)
	m.registry = prometheus.NewRegistry()
	m.registry.MustRegister(m.decisions, m.errors, m.pending, m.ready, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// The names are written out, so that a search of the source finds them.

const (
	decisionsHelp = "Approvals, denials, and Events about pending requests, with the rule that failed."
	errorsHelp    = "Watches that broke and operations that failed. All are tried again."
	pendingHelp   = "Requests that wait for an answer."
	readyHelp     = "1 while /readyz answers 200."
)

func approverMetrics(pending, ready func() float64) *metrics {
	return &metrics{
		decisions: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "rbacgate_approver_decisions_total", Help: decisionsHelp}, []string{"usage", "result", "rule"}),
		errors:    prometheus.NewCounterVec(prometheus.CounterOpts{Name: "rbacgate_approver_errors_total", Help: errorsHelp}, []string{"operation"}),
		pending:   prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "rbacgate_approver_pending_requests", Help: pendingHelp}, pending),
		ready:     prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "rbacgate_approver_ready", Help: readyHelp}, ready),
	}
}

func signerMetrics(pending, ready func() float64) *metrics {
	return &metrics{
		decisions: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "rbacgate_signer_decisions_total", Help: decisionsHelp}, []string{"usage", "result", "rule"}),
		errors:    prometheus.NewCounterVec(prometheus.CounterOpts{Name: "rbacgate_signer_errors_total", Help: errorsHelp}, []string{"operation"}),
		pending:   prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "rbacgate_signer_pending_requests", Help: pendingHelp}, pending),
		ready:     prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "rbacgate_signer_ready", Help: readyHelp}, ready),
	}
}
