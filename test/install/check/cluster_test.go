package check_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

const (
	controlPlane = "DaemonSet/rbacgate-control-plane"
	approver     = "deployment/rbacgate-approver"
	ours         = "--namespace=" + chart.Namespace
	onWorker     = "kube-proxy on worker"
)

// awaitUntrusted checks every gate until the one with title fails trust, saying each part.
func awaitUntrusted(t *testing.T, title string, parts ...string) output {
	t.Helper()
	var o output
	gate.Eventually(t, func() error {
		o = check(t).about(title)
		return o.is(failsTrust, parts...)
	})
	t.Log(o.Stdout)
	return o
}

// setReady does the part of the kubelet and the controllers for a Deployment.
func setReady(h cluster.T, deployment string, replicas int) {
	h.Kubectl("patch", deployment, ours, "--subresource=status", "--type=merge", fmt.Sprintf(`--patch={"status":{"replicas":1,"readyReplicas":%d}}`, replicas))
}

// expectDown is for a run that fails because the approver or the signer is down.
func (o output) expectDown(t *testing.T, parts ...string) {
	t.Helper()
	if o.ExitCode != 1 || !strings.Contains(o.Stderr, " is down") {
		t.Errorf("exit code %d: %s", o.ExitCode, o.Stderr)
	}
	o.says(t, parts...)
}

// Each part starts from the cluster as the one before left it.
func TestEveryGateInTheCluster(t *testing.T) {
	t.Parallel()
	if o := check(t); o.ExitCode != 1 || !strings.Contains(o.Stderr, "found no gate") {
		t.Fatalf("with no gates: %+v", o)
	}
	release := chart.Install(t, shared, chart.Cluster)
	release.AddNode("cp.example", "127.0.0.2", true)
	release.AddNode("worker", "127.0.0.3", false)
	release.StartGate(controlPlane, "cp.example", "127.0.0.2")
	worker := release.StartGate("DaemonSet/rbacgate-workers", "worker", "127.0.0.3")

	fixCertificates(t, release, worker)
	fixPermissions(t, worker)
	explainStoppedGate(t, worker)
	explainSidecarsRequest(t, release)
}

func fixCertificates(t *testing.T, release *chart.Release, worker *gate.Gate) {
	h := shared.T(t)
	awaitUntrusted(t, onWorker, "self-signed", "rbacgate-client-worker-", "Pending: the approver is not ready").runFix(t)
	h.Kubectl("scale", approver, ours, "--replicas=0")
	check(t).about(onWorker).expect(t, failsTrust, "scaled to zero").runFix(t)
	check(t).about(onWorker).expect(t, failsTrust, "not ready")

	process := release.StartApprover()
	setReady(h, approver, 1)
	awaitUntrusted(t, onWorker, "rbacgate-serving-worker-", "Pending: ", "--allowed-cidrs=CIDRS").runFix(t, "CIDRS", "127.0.0.0/8")
	h.Kubectl("annotate", approver, ours, "meta.helm.sh/release-name=gates")
	check(t, worker.URL("kube-proxy")).expect(t, failsTrust, onWorker, "helm upgrade", "'--set=approver.allowedCIDRs={CIDRS}' --set=certificates.authority=cluster gates deploy/chart")
	process.Stop()

	process = release.StartApprover()
	gate.Eventually(t, func() error { return check(t).is(passes, "5 of 5 targets passed") })
	process.Stop()

	setReady(h, approver, 0)
	check(t).expectDown(t, "5 of 5 targets passed", "the approver is not ready")
	setReady(h, approver, 1)
}

// The gate and the scheduler cache decisions, so each question here is about a path that they have not seen.
func fixPermissions(t *testing.T, worker *gate.Gate) {
	h := shared.T(t)
	scraper := h.Caller()
	check(t, as(scraper)).about("kube-scheduler on cp.example").expect(t, failsAuthorization, "--clusterrole=rbacgate-metrics-reader").runFix(t)
	must.Succeed(t, shared.AwaitAllowed(cluster.User(scraper.User), "/metrics"))
	check(t, as(scraper), worker.URL("kube-proxy")+"/metrics/slis").expect(t, passes)

	h.Kubectl("patch", "clusterrole/rbacgate-gate", "--type=json", `--patch=[{"op":"remove","path":"/rules/3"}]`)
	h.Caller("/barrier") // once a later change of roles is in force, so is that one
	check(t, fmt.Sprintf("https://127.0.0.2:%d/metrics/resources", shared.Ports.Scheduler)).
		expect(t, failsUpstream, "403, since rbacgate:nodes may not get /metrics/resources").runFix(t)
	must.Succeed(t, shared.AwaitAllowed(cluster.Group(names.GatesGroup), "/metrics/resources"))
}

func explainStoppedGate(t *testing.T, worker *gate.Gate) {
	worker.Kill()
	check(t).about(onWorker).expect(t, failsReach, "only while kube-proxy listens on loopback", "kubectl logs rbacgate-workers-worker "+ours)
	shared.T(t).Kubectl("patch", "pod/rbacgate-workers-worker", ours, "--subresource=status", "--type=merge",
		`--patch={"status":{"containerStatuses":[{"name":"rbacgate","restartCount":3,"state":{"waiting":{"reason":"CrashLoopBackOff"}}}]}}`)
	o := check(t).about(onWorker).expect(t, failsReach, "CrashLoopBackOff", "--previous")
	if !strings.Contains(o.Stderr, "1 of 5 targets failed") {
		t.Errorf("want one failure, got %s", o.Stderr)
	}
}

// explainSidecarsRequest follows the request of a gate in a static pod, to a signer that does not run.
func explainSidecarsRequest(t *testing.T, release *chart.Release) {
	const node, ip, title = "static", "127.0.0.4", "etcd on static, pod kube-system/etcd-static"
	h := shared.T(t)
	h.Kubectl("delete", approver, ours)
	preset := fmt.Sprintf("--preset=etcd:%d", shared.Ports.EtcdMetrics)
	kubeconfig := "--kubeconfig=" + h.Kubeconfig(cluster.Credential{Cert: shared.CA.Client(names.GateUserPrefix+node, names.GatesGroup)})
	pod := release.Pod(controlPlane)
	pod.Name, pod.Namespace, pod.Labels = "etcd", "kube-system", map[string]string{"component": "etcd", "tier": "control-plane"}
	pod.Spec.ServiceAccountName = "default"
	pod.Spec.Containers[0].Args = []string{
		preset, kubeconfig, "--node-ip=$(NODE_IPS)", "--node-name=$(NODE_NAME)", "--rotate-server-certificates", "--serving-signer-name=example.com/idle",
	}
	g := gate.Start(t, chart.Args(pod, node, ip)...)
	pod.Spec.Containers = []corev1.Container{{Name: "etcd", Image: "etcd"}, pod.Spec.Containers[0]}
	release.AddNode(node, ip, true)
	release.Place(pod, node, ip)

	_, rest, _ := strings.Cut(awaitUntrusted(t, title, "Pending: no approver is installed").Stdout, "its request ")
	name := strings.Fields(rest)[0]
	h.Kubectl("certificate", "approve", name)
	check(t).about(title).expect(t, failsTrust, name+" is Approved, but example.com/idle has not signed it")

	// This gate would ask again after a failure, and so hide it.
	g.Kill()
	url := gate.Start(t, preset, kubeconfig, "--node-ip="+ip).URL("etcd")
	h.Kubectl("patch", "csr/"+name, "--subresource=status", "--type=json",
		`--patch=[{"op":"add","path":"/status/conditions/-","value":{"type":"Failed","status":"True","reason":"SignerError","message":"no key"}}]`)
	check(t).about(title).expect(t, failsTrust, name+" is Failed: SignerError: no key")

	// A URL that no known pod serves is traced to its node by its address.
	h.Kubectl("delete", "pod/etcd-static", "--namespace=kube-system", "--force")
	check(t, url).expect(t, failsTrust, url+"/metrics\n", name+" is Failed")
}
