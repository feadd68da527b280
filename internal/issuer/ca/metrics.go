package ca

import "github.com/prometheus/client_golang/prometheus"

type collector struct {
	keeper               *Keeper
	state, expiry, stale *prometheus.Desc
}

// Metrics reports the CA's state and expiry, and how far it has been published.
func (k *Keeper) Metrics() prometheus.Collector {
	return &collector{
		keeper: k,
		state:  prometheus.NewDesc("rbacgate_signer_ca_state", "1 for the CA's present state, and 0 for the others.", []string{"state"}, nil),
		expiry: prometheus.NewDesc("rbacgate_signer_ca_expiration_timestamp_seconds", "When the CA in the Secret expires.", nil, nil),
		stale:  prometheus.NewDesc("rbacgate_signer_stale_configmaps", "ConfigMaps named rbacgate-ca that do not hold the CAs to trust.", nil, nil),
	}
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	descs <- c.state
	descs <- c.expiry
	descs <- c.stale
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	now := c.keeper.authority.Load()
	for _, s := range []state{stateReady, stateUnknown, stateMissing, stateDamaged, stateExpired, stateUnrecorded} {
		value := 0.0
		if s == now.state {
			value = 1
		}
		metrics <- prometheus.MustNewConstMetric(c.state, prometheus.GaugeValue, value, string(s))
	}
	if now.ca != nil {
		metrics <- prometheus.MustNewConstMetric(c.expiry, prometheus.GaugeValue, float64(now.ca.Leaf.NotAfter.Unix()))
	}
	metrics <- prometheus.MustNewConstMetric(c.stale, prometheus.GaugeValue, float64(len(c.keeper.publisher.stale())))
}
