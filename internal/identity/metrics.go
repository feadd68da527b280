package identity

import (
	"crypto/tls"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/names"
)

func newRequestCounter() *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "rbacgate_certificate_requests_total",
		Help: "Outcomes of certificate signing requests, by usage and result: issued, denied, failed or error.",
	}, []string{"usage", "result"})
}

// collector reports the certificates in use at the moment of the scrape, so a
// replaced source leaves no series behind to keep an alert firing.
type collector struct {
	identity       *Identity
	expiry, issued *prometheus.Desc
}

func newCollector(i *Identity) collector {
	labels := []string{"usage", "source"}
	return collector{
		identity: i,
		expiry:   prometheus.NewDesc("rbacgate_certificate_expiry_timestamp_seconds", "When the certificate in use expires, by usage and source: file, csr or self-signed.", labels, nil),
		issued:   prometheus.NewDesc("rbacgate_certificate_issued_timestamp_seconds", "When the certificate in use was issued, by usage and source: file, csr or self-signed.", labels, nil),
	}
}

func (c collector) Describe(descs chan<- *prometheus.Desc) {
	descs <- c.expiry
	descs <- c.issued
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	report := func(usage string, requested *certificate, other *tls.Certificate) {
		var source string
		var issued time.Time
		pair := other
		switch {
		case requested != nil:
			pair, source, issued = requested.pair, "csr", requested.issued
		case pair == nil:
			return
		case pair == c.identity.selfSigned:
			source, issued = "self-signed", pair.Leaf.NotBefore
		default:
			source, issued = "file", pair.Leaf.NotBefore
		}
		metrics <- prometheus.MustNewConstMetric(c.expiry, prometheus.GaugeValue, float64(pair.Leaf.NotAfter.Unix()), usage, source)
		metrics <- prometheus.MustNewConstMetric(c.issued, prometheus.GaugeValue, float64(issued.Unix()), usage, source)
	}
	report(names.UsageServing, c.identity.serving.certificate(), c.identity.unrequestedServing())
	report(names.UsageClient, c.identity.client.certificate(), c.identity.fileCertificate())
}
