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
	report := func(usage, source string, cert *tls.Certificate, issued time.Time) {
		metrics <- prometheus.MustNewConstMetric(c.expiry, prometheus.GaugeValue, float64(cert.Leaf.NotAfter.Unix()), usage, source)
		metrics <- prometheus.MustNewConstMetric(c.issued, prometheus.GaugeValue, float64(issued.Unix()), usage, source)
	}
	i := c.identity

	if i.servingFiles != nil {
		cert := i.servingFiles.Get()
		report(names.UsageServing, "file", cert, cert.Leaf.NotBefore)
	} else if current := i.serving.Current(); current != nil {
		report(names.UsageServing, "csr", current.Pair, current.Issued)
	} else {
		report(names.UsageServing, "self-signed", i.selfSigned, i.selfSigned.Leaf.NotBefore)
	}

	if current := i.client.Current(); current != nil {
		report(names.UsageClient, "csr", current.Pair, current.Issued)
	} else if cert, _, _ := i.UpstreamCredential(); cert != nil && i.client == nil {
		report(names.UsageClient, "file", cert, cert.Leaf.NotBefore)
	}
}
