package lifecycle_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/node"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

// daemonSet is an argument that only the DaemonSet's gate has.
const daemonSet = "--preset=etcd:2381"

// In both stories the controller manager has a sidecar, and the DaemonSet serves the other three.

func TestClusterAuthority(t *testing.T) {
	c := newClusterWithLastRelease(t, "cluster")
	var printed string
	c.step("Helm and install upgrade the last release", func(c *cluster) { printed = c.upgradeGates() })
	c.step("kubeadm upgrades with the printed command", func(c *cluster) {
		c.upgradeKubernetes(strings.Replace(c.find(printed, `kubeadm upgrade apply .*`), "VERSION", "v"+tools.KubernetesVersion, 1) + " --etcd-upgrade=false")
	})
	c.step("a node joins an API server that admits anonymous requests to a few paths", joinWithAnonymousConditions)
	c.replaceCA("approver")
}

func TestOwnAuthority(t *testing.T) {
	c := newClusterWithLastRelease(t, "own")
	c.sidecars += "," + apiServer
	var printed string
	c.step("Helm and install upgrade the last release", func(c *cluster) { printed = c.upgradeGates() })
	c.step("the monitors' certificate opens a static pod's gate and the DaemonSet's", scrapeAsMonitors)
	c.step("kubeadm upgrades with the patches in its configuration", func(c *cluster) {
		keys := strings.Split(c.find(printed, `apply\.\S+ and node\.\S+`), " and ")
		section := func(key, more string) string {
			path := strings.Split(key, ".")
			return fmt.Sprintf("%s: {%s: {%s: /etc/kubernetes/patches}, etcdUpgrade: false, %s}\n", path[0], path[1], path[2], more)
		}
		c.Write("/run/upgrade.yaml", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: UpgradeConfiguration\n"+
			section(keys[0], "kubernetesVersion: v"+tools.KubernetesVersion)+section(keys[1], "skipPhases: [preflight]"))
		c.upgradeKubernetes("kubeadm upgrade apply --config=/run/upgrade.yaml")
		// Without the patches, this would write manifests that have no sidecar.
		c.Run("kubeadm", "upgrade", "node", "--config=/run/upgrade.yaml")
		c.Run("rbacgate", "install", "--check")
	})
	c.step("a node joins an API server that admits no anonymous request", joinWithDiscoveryFile)
	c.replaceCA("signer")
}

func TestOldestKubernetes(t *testing.T) {
	c := newCluster(t, tools.OldestKubernetesVersion, "own")
	c.wantText(c.Run("kubectl", "version"), "Server Version: v"+tools.OldestKubernetesVersion)
	c.Run("kubectl", "apply", "--filename="+chart.Path(t, "own-ca.yaml"))
	c.trust(c.ownCA())
	c.awaitScrapes()

	c.step("a sidecar takes over from the DaemonSet", func(c *cluster) {
		c.Run("sh", "-c", `grep -v -e --preset=kube-controller-manager "$0" | kubectl apply --filename=-`, chart.Path(t, "own-ca.yaml"))
		c.awaitRollout()
		c.sidecars = controllerManager
		c.install("--authority=own")
		c.awaitScrapes()
	})
}

// newClusterWithLastRelease has the previous Kubernetes, and the last release as
// its own chart and binary install it, which by default is with the authority cluster.
// authority is the one to upgrade to.
func newClusterWithLastRelease(t *testing.T, authority string) *cluster {
	c := newCluster(t, tools.PreviousKubernetesVersion, authority)
	c.sidecars = controllerManager
	c.Link("", "helm")
	image := c.LoadRelease()
	c.Run("helm", "install", "rbacgate", filepath.Join(tools.ReleaseSource(t), "deploy", "chart"), namespace, "--create-namespace",
		"--set=image.tag="+tools.ReleaseCommit, "--set=presets.kube-controller-manager.enabled=false")
	c.Run(tools.ReleaseBinary(t), "install", "--image="+image, "--components="+c.sidecars, "--authority=cluster")
	c.awaitScrapes()
	return c
}

// upgradeGates follows docs/operations.md and docs/static-pods.md, and returns what install printed.
func (c *cluster) upgradeGates() (printed string) {
	helm := chart.Documented(c.t, "operations.md", "helm upgrade rbacgate deploy/chart --namespace=rbacgate-system --reset-then-reuse-values --set=image.tag")
	helm = strings.NewReplacer("deploy/chart", `"$0"`, "TAG", "dev").Replace(strings.TrimSpace(helm))
	if c.authority == "own" {
		c.Run("sh", "-c", helm+" --set=certificates.authority=own", chart.Path(c.t, "chart"))
		c.trust(c.Read(node.CAFile) + c.ownCA())
		c.awaitRollout()
		printed = c.install("--authority=own")
		c.trust(c.ownCA())
	} else {
		printed = c.install() // the node keeps its authority
		c.Run("sh", "-c", helm+" --set=certificates.authority=cluster", chart.Path(c.t, "chart"))
		c.awaitRollout()
	}
	c.awaitScrapes()
	c.Run("rbacgate", "install", "--check", "--image="+node.GateImage, "--authority="+c.authority)
	c.Await("sh", "-c", `images=$(kubectl get pods --all-namespaces --output='jsonpath={.items[*].spec.containers[*].image}') && ! echo "$images" | grep "$0"`, tools.ReleaseCommit)
	return printed
}

func scrapeAsMonitors(c *cluster) {
	report := c.Await("rbacgate", "check", "--kubeconfig=/etc/kubernetes/admin.conf")
	c.wantText(report, "4 of 4 targets passed", "the gate accepts the monitors' certificate")
	pair := pki.TempFile(c.t, "scraper.pem", c.Run("kubectl", "get", namespace, "secret/rbacgate-scraper-tls",
		"--output=go-template={{range .data}}{{base64decode .}}{{end}}"))
	for _, component := range []string{controllerManager, kubeProxy} {
		c.awaitStatus("200", ports()[component], "/metrics", "--cert", pair)
	}
}

// upgradeKubernetes runs a `kubeadm upgrade apply`, and then replaces the kubelet and kube-proxy.
func (c *cluster) upgradeKubernetes(command string) {
	defer c.keepsRunning(daemonSet)()
	lostNone := c.losesNoScrape(etcd, kubeProxy)
	c.LoadControlPlane(tools.KubernetesVersion)
	c.Link(tools.KubernetesVersion, "kubeadm", "kubectl", "kubelet", "kube-proxy")
	// kubeadm tells a new pod from the old by its mirror pod, so that must be up to date.
	for sidecar := range strings.SplitSeq(c.sidecars, ",") {
		c.Await("kubectl", "wait", "--namespace=kube-system", "--timeout=10s", "--for=jsonpath={.spec.containers[1].image}="+node.GateImage, "pod/"+sidecar+"-"+node.Name)
	}
	// Those checks are about the machine's kernel, and CoreDNS, which the node lacks. CreateJob
	// has 15 seconds, and controllers take longer to come back after a restart of the API server.
	c.t.Log(c.Run("sh", "-c", command+" --yes --ignore-preflight-errors=SystemVerification,CoreDNSUnsupportedPlugins,CoreDNSMigration,CreateJob"))
	lostNone()
	// The new kubelet hashes the manifests differently, and so restarts every static pod.
	c.awaitRestart([]string{etcd, apiServer, controllerManager, scheduler}, func() { c.restart("kubelet", kubeProxy) })
	c.awaitAPIServer()
	c.Await("kubectl", "wait", "--timeout=10s", "--for=jsonpath={.status.nodeInfo.kubeletVersion}=v"+tools.KubernetesVersion, "node/"+node.Name)
	c.Run("rbacgate", "install", "--check")
	c.awaitScrapes()
	for _, component := range []string{scheduler, controllerManager, kubeProxy} {
		c.prometheus.Await(fmt.Sprintf(`kubernetes_build_info{job=%q, git_version="v%s"}`, component, tools.KubernetesVersion))
	}
	c.wantText(c.Await("kubectl", "version"), "Server Version: v"+tools.KubernetesVersion)
}

// awaitAPIServer waits until the API server is ready, by its own word and by its sidecar's, if it has one.
func (c *cluster) awaitAPIServer() {
	c.t.Helper()
	c.Await("kubectl", "get", "--raw=/readyz")
	if strings.Contains(c.sidecars, apiServer) {
		c.awaitStatus("200", "6480", "/readyz")
	}
}

func (c *cluster) find(text, pattern string) string {
	c.t.Helper()
	found := regexp.MustCompile(pattern).FindString(text)
	if found == "" {
		c.t.Fatalf("nothing matches %s in:\n%s", pattern, text)
	}
	return found
}
