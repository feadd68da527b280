package operator_test

import (
	"regexp"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

const (
	// Prometheus has no other right than this gives it.
	asReader = "--set=monitoring.readers[0].namespace=monitoring,monitoring.readers[0].name=prometheus-k8s"
	// With this, the operator watches Secrets and ConfigMaps only beside Prometheus, unless it has watchAll.
	onlyBeside = "--prometheus-instance-namespaces=monitoring"
	watchAll   = "--watch-referenced-objects-in-all-namespaces"
)

func TestOneInstallBringsEveryTargetUpWithNoToken(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		operator  []string
		namespace string
		needsStep bool
	}{
		"default operator":                 {},
		"watching all":                     {operator: []string{onlyBeside, watchAll}},
		"watching only beside the monitor": {operator: []string{onlyBeside}, namespace: "monitoring"},
		"watching only elsewhere":          {operator: []string{onlyBeside}, needsStep: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, test.operator...)
			release := chart.HelmInstall(t, w.Cluster, chart.Path(t, "chart"), monitorsOn, asReader,
				"--set=monitoring.serviceMonitors.slis=true,monitoring.serviceMonitors.resources=true,monitoring.namespace="+test.namespace)
			// As on any first install, the operator looks before the signer has started.
			w.operator.WaitLog("rbacgate-kube-scheduler", "ca.crt")
			w.start(release)
			if test.needsStep {
				w.followNotes()
			}
			// The scheduler and controller manager have /metrics/slis, as has each kube-proxy. The first has /metrics/resources.
			w.awaitUp(targets + 5)
			w.expectComponentsMetrics()
			w.expectNoToken()
		})
	}
}

// followNotes runs the step that Helm printed, once it is clear that only the signer is scraped without it.
func (w *world) followNotes() {
	w.t.Helper()
	w.release.ScraperCertificate(chart.Namespace)
	w.awaitUp(1)
	w.prometheus.Await(`ALERTS{alertname="RbacgateNotScraped"}`)
	step := regexp.MustCompile(`kubectl .* wait secret.*\n.*`).FindString(w.release.Notes)
	if result := chart.Shell(w.t, w.Cluster, w.t.TempDir(), step); step == "" || result.ExitCode != 0 {
		w.t.Fatalf("the step %q gave %+v", step, result)
	}
}

func (w *world) expectComponentsMetrics() {
	w.t.Helper()
	w.T(w.t).Kubectl("create", "--namespace=default", "--filename="+pki.TempFile(w.t, "pod.yaml", `
apiVersion: v1
kind: Pod
metadata: {name: web}
spec: {nodeName: worker, containers: [{name: web, image: web, resources: {requests: {cpu: 2}}}]}`))
	for _, query := range []string{
		`scheduler_pending_pods{job="kube-scheduler", pod="rbacgate-control-plane-cp"}`,
		`workqueue_depth{job="kube-controller-manager"}`,
		`etcd_server_has_leader{job="kube-etcd"}`,
		`count(rbacgate_signer_watch_up{job="rbacgate"} == 1) == 2`,
		`rbacgate_signer_scraper_certificate_expiration_timestamp_seconds{job="rbacgate-signer"} > time() + 59 * 86400`,
		`count(count by (job) (kubernetes_healthcheck{metrics_path="/metrics/slis"})) == 2`,
		`kube_pod_resource_request{job="kube-scheduler", namespace="default", pod="web", resource="cpu"} == 2`,
	} {
		w.prometheus.Await(query)
	}
}

func (w *world) expectNoToken() {
	w.t.Helper()
	h := w.T(w.t)
	for _, config := range w.prometheus.Configs() {
		if tokens, _ := credentials(w.t, config); tokens > 0 {
			w.t.Errorf("%d jobs sent a token:\n%s", tokens, config)
		}
	}
	if secrets := h.Kubectl("get", "secrets", "--all-namespaces", "--field-selector=type=kubernetes.io/service-account-token", "--output=name"); secrets != "" {
		w.t.Errorf("there are tokens that never expire: %s", secrets)
	}
	for _, account := range []string{"rbacgate-control-plane", "rbacgate-workers"} {
		requests := h.Requests("system:serviceaccount:" + chart.Namespace + ":" + account)
		if requests["watch configmaps"] == 0 || requests["create tokenreviews"]+requests["create subjectaccessreviews"] > 0 {
			w.t.Errorf("want watches and no review by %s in the audit log, got %v", account, requests)
		}
	}
}
