// Package operator_test runs the chart's monitors under the real Prometheus
// operator, with a current Prometheus and the chart's pods as processes.
package operator_test

import (
	"fmt"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/operator"
)

const (
	inOurNamespace = "--namespace=" + chart.Namespace
	monitorsOn     = "--set=monitoring.serviceMonitors.enabled=true,monitoring.prometheusRule.enabled=true,signer.allowedCIDRs={127.0.0.0/8}"
	// targets are the signer, five on the control-plane node and two on the worker.
	targets = 8
)

// world is a control-plane node and a worker, watched by the Prometheus monitoring/k8s.
type world struct {
	*cluster.Cluster
	t          *testing.T
	operator   *gate.Gate
	prometheus *operator.Prometheus
	release    *chart.Release
	signer     *gate.Gate
	gates      []*gate.Gate
}

func newWorld(t *testing.T, operatorFlags ...string) *world {
	t.Helper()
	w := &world{Cluster: cluster.New(t, operator.Cluster()), t: t}
	operator.InstallCRDs(t, w.Cluster)
	operator.AddPrometheus(t, w.Cluster)
	w.operator = operator.Start(t, w.Cluster, operatorFlags...)
	w.prometheus = operator.StartPrometheus(t, w.Cluster, "monitoring", "k8s", "prometheus-k8s")
	return w
}

// start does the kubelets' part for a release that has just been installed.
func (w *world) start(release *chart.Release) {
	w.t.Helper()
	w.release = release
	release.AddNode("cp", "127.0.0.2", true)
	release.AddNode("worker", "127.0.0.3", false)
	release.Place(release.Pod("Deployment/rbacgate-signer"), "cp", "127.0.0.2")
	operator.Publish(w.t, w.Cluster, chart.Namespace, "rbacgate-signer-cp", release.SignerAddress)
	w.startProcesses()
}

func (w *world) startProcesses() {
	w.t.Helper()
	w.signer = w.release.StartSigner()
	w.gates = []*gate.Gate{
		w.release.StartGate("DaemonSet/rbacgate-control-plane", "cp", "127.0.0.2"),
		w.release.StartGate("DaemonSet/rbacgate-workers", "worker", "127.0.0.3"),
	}
	operator.Publish(w.t, w.Cluster, chart.Namespace, "rbacgate-control-plane-cp", "")
	operator.Publish(w.t, w.Cluster, chart.Namespace, "rbacgate-workers-worker", "")
}

func now() float64 { return float64(time.Now().UnixMilli()) / 1000 }

// awaitUp waits until that many targets are up, by scrapes that begin after this call.
func (w *world) awaitUp(count int) {
	w.t.Helper()
	w.prometheus.Await(fmt.Sprintf(`count(up == 1 and timestamp(up) > %f) == %d`, now(), count))
}

// job is what the operator made of one endpoint of a monitor.
type job struct {
	Scheme        string
	Authorization any
	BearerToken   string `json:"bearer_token"`
	BearerFile    string `json:"bearer_token_file"`
	TLS           struct {
		CAFile   string `json:"ca_file"`
		CertFile string `json:"cert_file"`
		Insecure bool   `json:"insecure_skip_verify"`
	} `json:"tls_config"`
}

// credentials counts the jobs of a configuration by what they show. Each that uses TLS must verify it.
func credentials(t *testing.T, config string) (tokens, certificates int) {
	t.Helper()
	var parsed struct {
		Jobs []job `json:"scrape_configs"`
	}
	must.Succeed(t, yaml.Unmarshal([]byte(config), &parsed))
	for _, j := range parsed.Jobs {
		if j.Authorization != nil || j.BearerToken != "" || j.BearerFile != "" {
			tokens++
		}
		if j.TLS.CertFile != "" {
			certificates++
		}
		if j.Scheme == "https" && (j.TLS.CAFile == "" || j.TLS.Insecure) {
			t.Errorf("a job does not verify its targets: %+v", j.TLS)
		}
	}
	return tokens, certificates
}
