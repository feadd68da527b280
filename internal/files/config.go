package files

import (
	"crypto/sha256"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
)

// WatchConfig calls apply with each new version of a config file, whose content
// in use is current. Unlike a credential, half of such a file can be valid, so a
// version counts only once two polls in a row have read it.
//
// A rejected version is reported once, and tried again at every poll: it may only
// name a file that has not arrived yet. apply must not call Watch on p, but may call Load.
func (p *Poller) WatchConfig(path string, current []byte, metrics prometheus.Registerer, apply func([]byte) error) {
	reloads := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "rbacgate_config_reloads_total",
		Help: "New versions of the config file, by result: loaded or rejected.",
	}, []string{"result"})
	inUse := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "rbacgate_config_last_reload_successful",
		Help: "0 while the gate runs on an earlier version of the config file, because it rejected the latest.",
	})
	metrics.MustRegister(reloads, inUse)
	loaded, rejected := reloads.WithLabelValues("loaded"), reloads.WithLabelValues("rejected")
	inUse.Set(1)

	judged := fileVersion{path: path, sum: sha256.Sum256(current), failure: fmt.Sprint(nil)}
	previous, good := judged, true
	p.Each(func() {
		data, version, err := readVersion(path)
		settled := version == previous
		previous = version
		if !settled || version == judged && good {
			return
		}
		if err == nil {
			err = apply(data)
		}
		if err == nil {
			loaded.Inc()
			inUse.Set(1)
			p.log.Info("reloaded", "file", path)
		} else if version != judged {
			rejected.Inc()
			inUse.Set(0)
			p.log.Warn("keeping the last good version", "file", path, "error", err)
		}
		judged, good = version, err == nil
	})
}
