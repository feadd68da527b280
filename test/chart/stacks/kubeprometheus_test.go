//go:build stack

package stacks_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/operator"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

var (
	workloads = []string{"Deployment/blackbox-exporter", "Deployment/kube-state-metrics", "DaemonSet/node-exporter", "Deployment/prometheus-operator"}
	monitors  = []string{"blackbox-exporter", "kube-state-metrics", "node-exporter", "prometheus-operator", "kube-scheduler", "kube-controller-manager"}
)

// checkout returns the folder that a variable names. Other projects' files are not
// fetched, so the tests that need them are built only on request.
func checkout(t *testing.T, variable, repository string) string {
	t.Helper()
	dir := os.Getenv(variable)
	if !filepath.IsAbs(dir) {
		t.Fatalf("set %s to the absolute path of a checkout of https://github.com/%s", variable, repository)
	}
	return dir
}

// kustomize builds kube-prometheus with Components from under deploy.
func kustomize(t *testing.T, components ...string) chart.Manifests {
	t.Helper()
	dir := t.TempDir()
	relative := func(path string) string { // kustomize refuses an absolute one
		path, err := filepath.Rel(dir, path)
		must.Succeed(t, err)
		return path
	}
	var paths []string
	for _, component := range components {
		paths = append(paths, strconv.Quote(relative(chart.Path(t, component))))
	}
	text := fmt.Sprintf("{resources: [%q], components: [%s], sortOptions: {order: fifo}}",
		relative(checkout(t, "KUBE_PROMETHEUS", "prometheus-operator/kube-prometheus")), strings.Join(paths, ", "))
	must.Write(t, filepath.Join(dir, "kustomization.yaml"), text)
	cmd := exec.Command(tools.Must(t, "kubectl"), "kustomize", dir)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	return chart.Parse(t, gate.RunCommand(t, cmd))
}

func TestComponentChangesOnlyTheSidecarsAndTheirMonitors(t *testing.T) {
	t.Parallel()
	before, after := kustomize(t), kustomize(t, "kube-prometheus")
	for _, name := range before.Names() {
		var old, now any
		before.Decode(name, &old)
		after.Decode(name, &now)
		monitor, isMonitor := strings.CutPrefix(name, "ServiceMonitor/")
		expect.Equal(t, name+" has changed", !reflect.DeepEqual(old, now), slices.Contains(workloads, name) || isMonitor && slices.Contains(monitors, monitor))
	}

	// With the same ports and security contexts, NetworkPolicies and Pod Security treat the pods as before.
	gates := 0
	for _, name := range workloads {
		want, got := before.Pod(name), after.Pod(name)
		for i := range want.Spec.Containers {
			if container := &want.Spec.Containers[i]; strings.Contains(container.Image, "kube-rbac-proxy") {
				gates++
				container.Image = image
				container.Args = append(container.Args, "--service-name="+want.Name, "--signer-namespace="+chart.Namespace)
				expect.Equal(t, name+"'s limit", container.Resources.Limits.Memory().String(), "40Mi")
			}
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s has the pod\n%v\nwant\n%v", name, got, want)
		}
	}
	expect.Equal(t, "gates", gates, 5)
	expect.Equal(t, "images of kube-rbac-proxy that are left", strings.Count(after.Text, "/kube-rbac-proxy:"), 0)

	affinity := kustomize(t, "kube-prometheus", "kube-prometheus/managed").Pod("Deployment/rbacgate-signer").Spec.Affinity
	if required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		t.Errorf("on a managed cluster, the signer still needs %v", required)
	}
}

func TestComponentsPoliciesComeBeforeItsRights(t *testing.T) {
	t.Parallel()
	text := kustomize(t, "kube-prometheus").Text
	lastPolicy := strings.LastIndex(text, "\nkind: ValidatingAdmissionPolicy")
	if firstRight := strings.Index(text, "kind: ClusterRole\n  name: rbacgate"); lastPolicy < 0 || firstRight < lastPolicy {
		t.Errorf("the last policy is at byte %d, and the first binding of one of our roles at %d", lastPolicy, firstRight)
	}
}

func TestKubePrometheus(t *testing.T) {
	t.Parallel()
	built := kustomize(t, "kube-prometheus")
	c := cluster.New(t, operator.Cluster())
	h := c.T(t)
	// The cluster has kube-prometheus already, as its README installs it.
	manifests := filepath.Join(os.Getenv("KUBE_PROMETHEUS"), "manifests")
	h.Kubectl("apply", "--server-side", "--filename="+filepath.Join(manifests, "setup"))
	gate.Eventually(t, func() error { // discovery lists a kind only some time after its CRD is made
		_, err := c.Kubectl("apply", "--filename="+manifests)
		return err
	})
	release := chart.NewRelease(t, c)
	var ports []string
	for value, port := range map[string]string{
		"presets.kube-scheduler": "10259", "presets.kube-controller-manager": "10257", "presets.etcd": "2381", "presets.kube-proxy": "10249", "daemonSets": "6481",
	} {
		ports = append(ports, port, strconv.Itoa(release.Ports[value]))
	}
	release.Manifests = chart.Parse(t, gate.Result{Stdout: strings.NewReplacer(ports...).Replace(built.Text)})
	h.Apply(release.Text)
	h.AwaitRBAC()
	k := newKubelet(t, c, release)
	k.startNodeGate()
	for _, name := range workloads {
		k.start(built.Pod(name))
	}
	// A target that has nothing to do with rbacgate.
	gate.NewUpstream(t, gate.UpstreamOptions{Address: k.start(built.Pod("Deployment/grafana")) + ":3000"})

	// The flags for the kubelets' Service are left out, since no kubelet runs.
	operator.Start(t, c, slices.DeleteFunc(built.Pod("Deployment/prometheus-operator").Spec.Containers[0].Args,
		func(arg string) bool { return strings.HasPrefix(arg, "--kubelet") })...)
	p := operator.StartPrometheus(t, c, "monitoring", "k8s", "prometheus-k8s")
	// The scheduler, the controller manager and kube-proxy each have /metrics/slis too.
	awaitUp(p, map[string]int{
		"blackbox-exporter": 1, "kube-state-metrics": 2, "node-exporter": 1, "prometheus-operator": 1, "grafana": 1,
		"kube-scheduler": 2, "kube-controller-manager": 2, "kube-proxy": 2, "kube-etcd": 1, "rbacgate": 1,
	})
	for _, monitor := range monitors {
		k.expectVerifiedWithNoToken(p, "serviceMonitor/monitoring/"+monitor)
	}
	p.Await(`up{job="node-exporter", instance="` + node + `"}`)

	// Its alerts on absent jobs find ours. That of the API server, which has no endpoint here, shows that they run.
	p.Await(`ALERTS{alertname="KubeAPIDown"} unless on () ALERTS{alertname=~"KubeSchedulerDown|KubeControllerManagerDown|RbacgateNotScraped"}`)

	jobs := scrapeJobs(t, p)
	for _, name := range built.Names("ServiceMonitor") {
		want := strings.Replace(name, "ServiceMonitor/", "serviceMonitor/monitoring/", 1) + "/0"
		if !slices.ContainsFunc(jobs, func(job scrapeJob) bool { return job.Name == want }) {
			t.Errorf("the operator has dropped %s", name)
		}
	}
}
