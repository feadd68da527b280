package chart_test

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
)

// The steps share the chart's cluster-wide objects, so they run in order.
func TestInstallUpgradeAndRemove(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	// Nothing here finishes deleting a namespace, so each way has its own.
	t.Run("helm", func(t *testing.T) { testHelm(t, c) })
	t.Run("kubectl", func(t *testing.T) { testKubectl(t, c) })
}

func testHelm(t *testing.T, c *cluster.Cluster) {
	helm := func(args ...string) string {
		t.Helper()
		result := chart.Helm(t, append(args, "--namespace=gates", "--kubeconfig="+c.Kubeconfig)...)
		if result.ExitCode != 0 {
			t.Fatalf("helm %q: %s", args, result.Stderr)
		}
		return result.Stdout
	}
	const warning = "Gates on worker nodes get no serving certificate"
	if notes := helm("install", "rbacgate", chart.Path(t, "chart"), "--create-namespace"); !strings.Contains(notes, warning) {
		t.Errorf("the notes do not say what workers need:\n%s", notes)
	}
	if notes := helm("upgrade", "rbacgate", chart.Path(t, "chart"), "--reset-then-reuse-values", "--set=approver.allowedCIDRs={10.0.0.0/16}",
		"--set=monitoring.services.enabled=true,monitoring.dashboard.enabled=true"); strings.Contains(notes, warning) {
		t.Errorf("the notes still warn:\n%s", notes)
	}
	helm("uninstall", "rbacgate")
	expectNothingLeft(t, c)
}

func testKubectl(t *testing.T, c *cluster.Cluster) {
	h := c.T(t)
	apply := func(name string) {
		h.Kubectl("apply", "--server-side", "--validate=strict", "--warnings-as-errors", "--filename="+chart.Path(t, name))
	}
	m := chart.Render(t, "")
	admit := func(pod *corev1.Pod) error {
		return c.Client.Create(t.Context(), "/api/v1/namespaces/"+pod.Namespace+"/pods?dryRun=All", pod, nil)
	}

	apply("static-pods.yaml")
	if err := admit(m.Pod(approver)); err != nil {
		t.Errorf("the approver is not admitted as restricted: %v", err)
	}
	// The host's network is all that keeps a gate from the restricted level.
	pod := m.Pod(controlPlane)
	pod.Spec.ServiceAccountName = "rbacgate-approver"
	if err := admit(pod); err == nil || !strings.Contains(err.Error(), "PodSecurity") {
		t.Errorf("a pod on the host's network got %v, want a refusal by Pod Security", err)
	}
	confined := pod.DeepCopy()
	confined.Spec.HostNetwork, confined.Spec.Containers[0].Ports[0].HostPort = false, 0
	if err := admit(confined); err != nil {
		t.Errorf("a gate needs more than the host's network: %v", err)
	}

	// Pod Security reads a namespace's level from a cache, and warns of the DaemonSets while that has the old one.
	var namespace json.RawMessage
	chart.Parse(t, gate.Result{Stdout: read(t, chart.Path(t, "daemonset.yaml"))}).Decode("Namespace/"+chart.Namespace, &namespace)
	h.Apply(string(namespace))
	gate.Eventually(t, func() error { return admit(pod) })

	apply("daemonset.yaml")
	for _, workload := range []string{controlPlane, workers, approver} {
		if err := admit(m.Pod(workload)); err != nil {
			t.Errorf("a pod of %s is not admitted: %v", workload, err)
		}
	}

	var role struct{ Rules json.RawMessage }
	m.Decode("ClusterRole/rbacgate-metrics-reader", &role)
	if want := `[{"nonResourceURLs":["/metrics","/metrics/resources","/metrics/slis"],"verbs":["get"]}]`; string(role.Rules) != want {
		t.Errorf("scrapers may %s, want %s", role.Rules, want)
	}

	h.Kubectl("delete", "--wait=false", "--filename="+chart.Path(t, "daemonset.yaml"))
	expectNothingLeft(t, c)
}

func expectNothingLeft(t *testing.T, c *cluster.Cluster) {
	t.Helper()
	const kinds = "daemonsets,deployments,services,configmaps,serviceaccounts,roles,rolebindings," +
		"clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings"
	if left := c.T(t).Kubectl("get", kinds, "--all-namespaces", "--output=name", "--selector=app.kubernetes.io/name=rbacgate"); left != "" {
		t.Errorf("left behind:\n%s", left)
	}
}
