package issuer

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/rbacgate/rbacgate/internal/issuer/controller"
)

// metrics are the same for the signer and the approver, but for their names.
// Those are written out, so that a search of the source finds them.
type metrics struct {
	decisions, errors *prometheus.CounterVec
	pending, ready    *prometheus.Desc
	more              []prometheus.Collector
}

const (
	decisionsHelp = "Approvals, denials, and Events about pending requests, with the rule that failed."
	errorsHelp    = "Watches that broke and operations that failed. All are tried again."
	pendingHelp   = "Requests that wait for an answer."
	readyHelp     = "1 while /readyz answers 200."
)

func signerMetrics() metrics {
	return metrics{
		decisions: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "rbacgate_signer_decisions_total", Help: decisionsHelp}, []string{"usage", "result", "rule"}),
		errors:    prometheus.NewCounterVec(prometheus.CounterOpts{Name: "rbacgate_signer_errors_total", Help: errorsHelp}, []string{"operation"}),
		pending:   prometheus.NewDesc("rbacgate_signer_pending_requests", pendingHelp, nil, nil),
		ready:     prometheus.NewDesc("rbacgate_signer_ready", readyHelp, nil, nil),
	}
}

func approverMetrics() metrics {
	return metrics{
		decisions: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "rbacgate_approver_decisions_total", Help: decisionsHelp}, []string{"usage", "result", "rule"}),
		errors:    prometheus.NewCounterVec(prometheus.CounterOpts{Name: "rbacgate_approver_errors_total", Help: errorsHelp}, []string{"operation"}),
		pending:   prometheus.NewDesc("rbacgate_approver_pending_requests", pendingHelp, nil, nil),
		ready:     prometheus.NewDesc("rbacgate_approver_ready", readyHelp, nil, nil),
	}
}

func (m metrics) with(more ...prometheus.Collector) metrics {
	m.more = more
	return m
}

func (m metrics) registry(c *controller.Controller) *prometheus.Registry {
	gauges := prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		ready := 0.0
		if c.Ready() {
			ready = 1
		}
		out <- prometheus.MustNewConstMetric(m.ready, prometheus.GaugeValue, ready)
		out <- prometheus.MustNewConstMetric(m.pending, prometheus.GaugeValue, float64(c.Pending()))
	})
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.decisions, m.errors, gauges, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(m.more...)
	return registry
}
