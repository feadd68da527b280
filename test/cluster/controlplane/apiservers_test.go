package controlplane_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// terminate is what a kubelet does, with less than its 30 s for open watches to end.
func terminate(p *proc.Process) {
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.Done():
	case <-time.After(5 * time.Second):
		p.Kill()
	}
}

// kill first stops the server for several scrapes' time, so that it dies with reviews unanswered.
func kill(p *proc.Process) {
	p.Signal(syscall.SIGSTOP)
	time.Sleep(300 * time.Millisecond)
	p.Kill()
}

// Every connection is on the server that was last left alone, and so on the next to stop.
// The control plane's gate has the chart's grace, and the worker's has none.
func TestAPIServersStoppedInTurn(t *testing.T) {
	forEachAuthority(t, cluster.Options{Balanced: true, Scheduler: true}, func(t *testing.T, w world) {
		withGrace, without := w.addNode(controlPlane, "cp", "127.0.0.2"), w.addNode(workers, "worker", "127.0.0.3")
		scrapers := []*scraper{
			withGrace.scrape("kube-scheduler", "/metrics/slis"), withGrace.scrape("kube-controller-manager", "/metrics/slis"),
			withGrace.scrape("etcd", "/metrics"), without.scrape("kube-proxy", "/metrics"),
		}
		for turn, stop := range []func(*proc.Process){terminate, terminate, kill, kill} {
			awaitScrapes(scrapers...)
			t.Logf("%s turn %d", time.Now().Format(time.StampMilli), turn)
			stop(w.Balancer.APIServers[turn%2])
			// In the first two turns the server stays away while a certificate is issued. In
			// the others it is back, though not ready, before haproxy has noticed.
			if turn < 2 {
				without.renew()()
			}
			must.Succeed(t, w.Balancer.Start(turn%2))
		}
		w.addNode(workers, "later", "127.0.0.4")
		awaitScrapes(scrapers...)

		scrapes := scrapers[3].count.Load()
		metrics := w.client().Metrics(without.URL("kube-proxy") + "/metrics/rbacgate")
		for _, kind := range []string{"token", "access"} {
			reviews := metrics.Sum("rbacgate_reviews_total", "kind="+kind, "result=allowed")
			report := fmt.Sprintf("%.0f %s reviews for the worker's %d scrapes", reviews, kind, scrapes)
			if t.Log(report); reviews < float64(scrapes)/2 {
				t.Error("the caches hid the API servers")
			}
		}
		if graces := metrics.Sum("rbacgate_cache_lookups_total", "result=grace"); graces > 0 {
			t.Errorf("the worker's gate used grace %.0f times", graces)
		}
	})
}
