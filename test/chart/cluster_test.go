package chart_test

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/tools"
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
	current := chart.Path(t, "chart")
	deployments := func(want string) {
		t.Helper()
		if got := c.T(t).Kubectl("get", "deployments", "--namespace=gates", "--output=jsonpath={.items[*].metadata.name}"); got != want {
			t.Fatalf("the Deployments are %q, want %q", got, want)
		}
	}

	// The API server refuses any of these steps that changes a selector.
	helm("install", "rbacgate", filepath.Join(tools.ReleaseSource(t), "deploy", "chart"), "--create-namespace", "--set=monitoring.services.enabled=true")
	const warning = "Gates on worker nodes get no serving certificate"
	notes := helm("upgrade", "rbacgate", current, "--reuse-values")
	if !strings.Contains(notes, warning) || !regexp.MustCompile(`(?s)create pods in the namespace gates .* cluster administrator`).MatchString(notes) {
		t.Errorf("the notes do not say what workers need, or who becomes an administrator:\n%s", notes)
	}
	deployments("rbacgate-approver")
	c.T(t).Kubectl("get", "service", "--namespace=kube-system", "rbacgate-etcd")
	if notes := helm("upgrade", "rbacgate", current, "--reset-then-reuse-values", "--set=certificates.authority=cluster,approver.allowedCIDRs={10.0.0.0/16}",
		"--set=monitoring.dashboard.enabled=true", "--values="+pki.TempFile(t, "values.yaml", tuned)); strings.Contains(notes, warning) {
		t.Errorf("the notes still warn:\n%s", notes)
	}
	deployments("rbacgate-approver")

	if notes := helm("upgrade", "rbacgate", current, "--reset-then-reuse-values", "--set=certificates.authority=own"); strings.Contains(notes, "administrator") {
		t.Errorf("the notes warn of an approver:\n%s", notes)
	}
	expectSameCA := makeCA(t, c, "gates")
	for _, step := range []struct{ flags, deployment string }{
		{"--reuse-values", "rbacgate-signer"},
		{"--reset-then-reuse-values --server-side=false --set=image.tag=next", "rbacgate-signer"},
		{"--reset-then-reuse-values --set=certificates.authority=cluster", "rbacgate-approver"},
		{"--reset-then-reuse-values --set=certificates.authority=own", "rbacgate-signer"},
		{"--reuse-values --set=signer.createSecret=false", "rbacgate-signer"},
	} {
		helm(append([]string{"upgrade", "rbacgate", current}, strings.Fields(step.flags)...)...)
		deployments(step.deployment)
		expectSameCA()
	}
	helm("uninstall", "rbacgate")
	expectSameCA()
	c.T(t).Kubectl("delete", "--namespace=gates", "secret/rbacgate-ca", "configmap/rbacgate-ca", "secret/rbacgate-scraper-tls")
	expectNothingLeft(t, c)
}

// makeCA runs the signer until it has made and published its CA, so that nothing
// repairs them afterwards. It returns a function that fails the test if either has changed.
func makeCA(t *testing.T, c *cluster.Cluster, namespace string) (expectSame func()) {
	t.Helper()
	h := c.T(t)
	stored := func() string {
		return h.Kubectl("get", "secret,configmap", "rbacgate-ca", "--namespace="+namespace, "--output=jsonpath={.items[*].data}")
	}
	account := h.ServiceAccount(namespace, "rbacgate-signer", cluster.TokenOptions{})
	g := gate.Start(t, "signer", "--namespace="+namespace, "--kubeconfig="+h.Kubeconfig(cluster.Credential{Token: account.Token}))
	var before string
	gate.Eventually(t, func() error {
		if before = stored(); !strings.Contains(before, `"tls.key"`) || !strings.Contains(before, "BEGIN CERTIFICATE") {
			return errors.New("the signer has not published a CA")
		}
		return nil
	})
	g.Stop()
	return func() {
		t.Helper()
		if stored() != before {
			t.Fatal("the Secret or the ConfigMap rbacgate-ca has changed")
		}
	}
}

func testKubectl(t *testing.T, c *cluster.Cluster) {
	h := c.T(t)
	apply := func(name string) {
		h.Kubectl("apply", "--server-side", "--validate=strict", "--warnings-as-errors", "--filename="+chart.Path(t, name))
	}
	m := chart.Render(t, chart.Cluster)
	admit := func(pod *corev1.Pod) error {
		return c.Client.Create(t.Context(), "/api/v1/namespaces/"+pod.Namespace+"/pods?dryRun=All", pod, nil)
	}

	apply("signer.yaml")
	expectSameCA := makeCA(t, c, chart.Namespace)
	apply("static-pods.yaml")
	for _, pod := range []*corev1.Pod{m.Pod(approver), shipped(t, "signer.yaml").Pod(signer)} {
		if err := admit(pod); err != nil {
			t.Errorf("%s is not admitted as restricted: %v", pod.Name, err)
		}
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
	shipped(t, "daemonset.yaml").Decode("Namespace/"+chart.Namespace, &namespace)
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
	if want := `[{"nonResourceURLs":["/metrics","/metrics/resources","/metrics/slis"],"verbs":["get"]},` +
		`{"apiGroups":["rbacgate.internal"],"resources":["components/metrics"],"verbs":["get"]}]`; string(role.Rules) != want {
		t.Errorf("scrapers may %s, want %s", role.Rules, want)
	}

	// On the server's side, and then twice on the client's, which the second time compares with the first.
	apply("own-ca.yaml")
	for range 2 {
		h.Kubectl("apply", "--filename="+chart.Path(t, "own-ca.yaml"))
	}
	expectSameCA()

	// Each move leaves the objects of its manifest, and the CA, and no right of the other authority.
	for _, move := range []struct {
		steps, manifest string
		kept            []string
	}{
		{"# From own to cluster", "daemonset.yaml", []string{"ConfigMap/rbacgate-ca", "Secret/rbacgate-ca"}},
		{"# From cluster to own", "own-ca.yaml", nil},
	} {
		chart.Follow(t, c, must.Repo(t), "cluster-ca.md", move.steps)
		want := without(append(shipped(t, move.manifest).Names(), move.kept...), []string{"Namespace/" + chart.Namespace})
		if got := installed(t, c); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			t.Errorf("%s leaves %q, and lacks %q", move.steps, without(got, want), without(want, got))
		}
		expectSameCA()
	}

	h.Kubectl("delete", "--wait=false", "--filename="+chart.Path(t, "own-ca.yaml"))
	expectNothingLeft(t, c)
}

// installed returns the sorted "Kind/name" of our objects in the cluster.
func installed(t *testing.T, c *cluster.Cluster) []string {
	t.Helper()
	const kinds = "daemonsets,deployments,poddisruptionbudgets,services,configmaps,secrets,serviceaccounts,roles,rolebindings," +
		"clusterroles,clusterrolebindings,flowschemas,validatingadmissionpolicies,validatingadmissionpolicybindings"
	return slices.Sorted(strings.FieldsSeq(c.T(t).Kubectl("get", kinds, "--all-namespaces", "--selector=app.kubernetes.io/name=rbacgate",
		"--output=jsonpath={range .items[*]}{.kind}/{.metadata.name} {end}")))
}

func expectNothingLeft(t *testing.T, c *cluster.Cluster) {
	t.Helper()
	if left := installed(t, c); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}
