//go:build stack

package chart_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
)

// That chart is another project's and is not fetched, so this test is built only on request.
func TestKubePrometheusStack(t *testing.T) {
	t.Parallel()
	dir := os.Getenv("KUBE_PROMETHEUS_STACK")
	if dir == "" {
		t.Fatal("set KUBE_PROMETHEUS_STACK to the folder of that chart, version 88")
	}
	m := chart.Parse(t, chart.Helm(t, "template", "stack", dir, "--set=fullnameOverride=stack", "--values="+chart.Path(t, "kube-prometheus-stack.yaml")))
	got := scrapes(t, m, []string{"ServiceMonitor/stack-kube-etcd", "ServiceMonitor/stack-kube-controller-manager",
		"ServiceMonitor/stack-kube-proxy", "ServiceMonitor/stack-kube-scheduler"})
	if want := []string{etcd, manager, kubeProxy, scheduler}; !slices.Equal(got, want) {
		t.Errorf("scrapes are\n%q, want\n%q", got, want)
	}

	// Its copy of the operator's CRDs refuses any field of ours that they lack.
	c := cluster.New(t, cluster.Options{})
	h := c.T(t)
	for _, kind := range []string{"servicemonitors", "prometheusrules"} {
		h.Kubectl("create", "--filename="+filepath.Join(dir, "charts/crds/crds/crd-"+kind+".yaml"))
		// Discovery lists a kind only some time after its CRD is Established.
		gate.Eventually(t, func() error {
			_, err := c.Kubectl("get", kind+".monitoring.coreos.com")
			return err
		})
	}
	h.Apply(chart.Render(t, everything).Text)
	h.Apply(chart.Render(t, everything, "--set=daemonSets.enabled=false,monitoring.serviceMonitors.tokenSecret=").Text)
}
