//go:build stack

package stacks_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/operator"
)

func communityChart(t *testing.T, name string) string {
	t.Helper()
	return filepath.Join(checkout(t, "HELM_CHARTS", "prometheus-community/helm-charts"), "charts", name)
}

// exporter runs `helm template` on an exporter's chart, with our values for it.
func exporter(t *testing.T, name string, flags ...string) gate.Result {
	t.Helper()
	return chart.Helm(t, append([]string{
		"template", "mine", communityChart(t, name), "--namespace=monitoring", "--values=" + chart.Path(t, "prometheus-community/"+name+".yaml"),
	}, flags...)...)
}

// stack renders kube-prometheus-stack with files of values from under deploy. The exporters' charts come
// from the same checkout, and empty ones stand in for its other dependencies. No webhook can run here.
func stack(t *testing.T, values ...string) chart.Manifests {
	t.Helper()
	dir := t.TempDir()
	must.Succeed(t, os.CopyFS(dir, os.DirFS(communityChart(t, "kube-prometheus-stack"))))
	for _, name := range []string{"kube-state-metrics", "prometheus-node-exporter"} {
		must.Succeed(t, os.CopyFS(filepath.Join(dir, "charts", name), os.DirFS(communityChart(t, name))))
	}
	for _, name := range []string{"grafana", "prometheus-windows-exporter"} {
		must.Succeed(t, os.MkdirAll(filepath.Join(dir, "charts", name), 0o700))
		must.Write(t, filepath.Join(dir, "charts", name, "Chart.yaml"), "{apiVersion: v2, version: 0.0.0, name: "+name+"}")
	}
	args := []string{
		"template", "stack", dir, "--namespace=monitoring", "--set=fullnameOverride=stack",
		"--set=grafana.enabled=false,grafana.forceDeployDashboards=true,kube-state-metrics.selfMonitor.enabled=true",
		"--set=prometheusOperator.admissionWebhooks.enabled=false,prometheusOperator.tls.enabled=false",
	}
	for _, name := range values {
		args = append(args, "--values="+chart.Path(t, name))
	}
	return chart.Parse(t, chart.Helm(t, args...))
}

func TestKubePrometheusStack(t *testing.T) {
	t.Parallel()
	m := stack(t, "kube-prometheus-stack.yaml", "prometheus-community/kube-prometheus-stack-exporters.yaml")
	for _, component := range []string{"kube-etcd", "kube-controller-manager", "kube-proxy", "kube-scheduler"} {
		if slices.Contains(m.Names(), "ServiceMonitor/stack-"+component) {
			t.Errorf("it still scrapes %s itself", component)
		}
		selects := regexp.MustCompile(`job=\\?"` + component + `\\?"`)
		if component == "kube-etcd" {
			selects = regexp.MustCompile(regexp.QuoteMeta(`job=~".*etcd.*"`))
		}
		if !selects.MatchString(m.Text) {
			t.Errorf("none of its rules and dashboards selects the job %s", component)
		}
	}

	c := cluster.New(t, operator.Cluster())
	h := c.T(t)
	h.Kubectl("create", "namespace", "monitoring")
	h.Kubectl("create", "--filename="+filepath.Join(communityChart(t, "kube-prometheus-stack"), "charts/crds/crds"))
	gate.Eventually(t, func() error { return c.Apply(m.Text) }) // discovery lists a kind only some time after its CRD is made
	k := newKubelet(t, c, chart.Install(t, c,
		"monitoring: {namespace: monitoring, labels: {release: stack}, serviceMonitors: {enabled: true}, prometheusRule: {enabled: true}}"))
	k.startNodeGate()
	k.startExporters(m.Pod("DaemonSet/stack-prometheus-node-exporter"), m.Pod("Deployment/stack-kube-state-metrics"))

	// As in that chart, the operator does not watch referenced objects in all namespaces.
	operator.Start(t, c)
	p := operator.StartPrometheus(t, c, "monitoring", "stack-prometheus", "stack-prometheus")
	awaitUp(p, map[string]int{
		"node-exporter": 1, "kube-state-metrics": 2,
		"kube-scheduler": 1, "kube-controller-manager": 1, "kube-proxy": 1, "kube-etcd": 1, "rbacgate": 1,
	})
	k.expectVerifiedWithNoToken(p, "serviceMonitor/monitoring/stack-prometheus-node-exporter", "serviceMonitor/monitoring/stack-kube-state-metrics",
		"serviceMonitor/monitoring/rbacgate-kube-scheduler", "serviceMonitor/monitoring/rbacgate-kube-controller-manager")
	// Its alerts on absent jobs find ours. That of the API server, which has no endpoint here, shows that they run.
	p.Await(`ALERTS{alertname="KubeAPIDown"} unless on () ALERTS{alertname=~"KubeSchedulerDown|KubeControllerManagerDown|KubeProxyDown"}`)
}

func TestExportersCharts(t *testing.T) {
	t.Parallel()
	// The operator refuses that chart's timeout of 10s under the tests' shorter interval.
	nodes := chart.Parse(t, exporter(t, "prometheus-node-exporter", "--set=prometheus.monitor.interval=10s"))
	state := chart.Parse(t, exporter(t, "kube-state-metrics"))
	c := cluster.New(t, operator.Cluster())
	h := c.T(t)
	operator.InstallCRDs(t, c)
	operator.AddPrometheus(t, c)
	h.Kubectl("create", "role", "discovery", "--namespace=monitoring", "--verb=list,watch", "--resource=services,endpoints,pods,endpointslices.discovery.k8s.io")
	h.Kubectl("create", "rolebinding", "discovery", "--namespace=monitoring", "--role=discovery", "--serviceaccount=monitoring:prometheus-k8s")
	h.Apply(nodes.Text)
	h.Apply(state.Text)
	k := newKubelet(t, c, chart.Install(t, c, "{daemonSets: {enabled: false}, monitoring: {namespace: monitoring}}"))
	// So that only the grants on services/NAME can let the scraper in.
	h.Kubectl("delete", "clusterrolebinding/rbacgate-scraper")
	k.startExporters(nodes.Pod("DaemonSet/mine-prometheus-node-exporter"), state.Pod("Deployment/mine-kube-state-metrics"))

	operator.Start(t, c)
	p := operator.StartPrometheus(t, c, "monitoring", "k8s", "prometheus-k8s")
	awaitUp(p, map[string]int{"prometheus-node-exporter": 1, "kube-state-metrics": 1})
	k.expectVerifiedWithNoToken(p, "serviceMonitor/monitoring/mine-prometheus-node-exporter", "serviceMonitor/monitoring/mine-kube-state-metrics")
}

// startExporters also checks that nobody can go round their gates, and that their pods become ready.
func (k *kubelet) startExporters(nodes, state *corev1.Pod) {
	k.t.Helper()
	expect.Contains(k.t, strings.Join(chart.Args(nodes, node), " "), "--web.listen-address=[127.0.0.1]:")
	expect.Contains(k.t, strings.Join(chart.Args(state, node), " "), "--host=127.0.0.1", "--telemetry-host=127.0.0.1")
	k.awaitProbes(nodes, k.start(nodes))
	k.awaitProbes(state, k.start(state))
}

func TestExportersValuesRefuseWhatCannotWork(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ chart, flag, want string }{
		{"prometheus-node-exporter", "--namespace=other", "node-exporter-gate.other.svc"},
		{"kube-state-metrics", "--namespace=other", "kube-state-metrics-gate.other.svc"},
		{"kube-state-metrics", "--set=extraArgs={--v=2}", "--host=127.0.0.1"},
	} {
		result := exporter(t, test.chart, test.flag)
		// Helm's message also quotes the whole template.
		_, message, _ := strings.Cut(result.Stderr, "execution error")
		if result.ExitCode == 0 || !strings.Contains(message, test.want) {
			t.Errorf("%s with %s: want a refusal that names %s, got %s", test.chart, test.flag, test.want, result.Stderr)
		}
	}
}

func TestStackMissesNoJobOnK3sOrAManagedCluster(t *testing.T) {
	t.Parallel()
	awaited := func(values ...string) (jobs []string) {
		for _, match := range regexp.MustCompile(`absent\(up\{job="(kube-(?:scheduler|controller-manager|proxy|etcd))"`).FindAllStringSubmatch(stack(t, values...).Text, -1) {
			jobs = append(jobs, match[1])
		}
		slices.Sort(jobs)
		return jobs
	}
	expect.Equal(t, "jobs whose absence is an alert", strings.Join(awaited("kube-prometheus-stack.yaml"), " "), "kube-controller-manager kube-proxy kube-scheduler")
	jobs := awaited("kube-prometheus-stack.yaml", "prometheus-community/kube-prometheus-stack-managed.yaml")
	for _, values := range []string{"values/k3s.yaml", "values/managed.yaml"} {
		var ours []string
		for _, name := range chart.Render(t, "monitoring: {serviceMonitors: {enabled: true}}", "--values="+chart.Path(t, values)).Names("ServiceMonitor") {
			if job, ok := strings.CutPrefix(name, "ServiceMonitor/rbacgate-kube-"); ok {
				ours = append(ours, "kube-"+job)
			}
		}
		expect.Equal(t, "jobs whose absence is an alert, with "+values, strings.Join(jobs, " "), strings.Join(ours, " "))
	}
}
