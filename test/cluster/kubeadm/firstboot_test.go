package kubeadm_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/node"
)

const (
	withAll = withEtcd + ",kube-apiserver"

	noAnswer = "000" // curl's status when it gets none

	// livenessWindow is longer than kubeadm's probes take to give up: 8 failures, 10 seconds apart.
	livenessWindow = 100 * time.Second
)

// TestFirstBoot gives kubeadm the shipped patches, on a node with only IPv6.
func TestFirstBoot(t *testing.T) {
	t.Parallel()
	all := []string{scheduler, controllerManager, etcd, apiServer}
	n := node.New(t, node.IPv6)
	for _, component := range all {
		name := component + "-rbacgate.yaml"
		n.Write("/etc/kubernetes/patches/"+name, must.Read(t, chart.Path(t, filepath.Join("kubeadm-patches", name))))
	}
	c := newCluster(t, n, "/etc/kubernetes/patches", scheduler, controllerManager, etcd)
	c.apply("static-pods.yaml")
	patched := c.manifests()
	var printed string

	c.step("install adds only the credentials", func(c *cluster) {
		defer c.undisturbed(all...)()
		c.awaitHealth("503")
		printed = c.install(withAll) // the authority stays that of the patches, cluster
		for component, manifest := range c.manifests() {
			wantSame(c.t, manifest, patched[component])
		}
		c.awaitScrapes(scheduler, controllerManager, etcd)
	})

	c.step("the API server is Ready and refuses anonymous requests", apiServerIsClosed)

	c.step("crash-looping sidecars stop no component", func(c *cluster) {
		defer c.undisturbed(all...)()
		repair := c.BreakGateImage()
		for _, preset := range []string{scheduler, controllerManager, etcd, "kube-apiserver-health"} {
			c.Kill("rbacgate", "--preset="+preset)
		}
		start := time.Now()
		for _, component := range all {
			c.awaitCrashLoop(component)
		}
		time.Sleep(livenessWindow - time.Since(start))
		for _, port := range []string{"10259", "10257", "2381", "6480"} {
			c.awaitStatus(noAnswer, "--insecure", c.url(port, "/"))
		}
		repair()
		c.awaitHealth("200")
		c.awaitScrapes(scheduler, controllerManager, etcd)
	})

	c.slowStep("etcd's metrics outlive the API server", etcdOutlivesTheAPIServer)

	c.slowStep("an upgrade keeps the API server closed", func(c *cluster) {
		c.awaitMirrorPod(apiServer)
		c.upgrade(printed, apiServer)
		apiServerIsClosed(c)
	})

	// kubeadm is the judge of both directions: it wrote patched, and it writes plain.
	c.slowStep("uninstall and install agree with kubeadm to the byte", func(c *cluster) {
		const two = "--components=kube-scheduler,kube-apiserver"
		c.Run("rbacgate", "uninstall", two, "--timeout="+node.Timeout.String())
		for _, component := range []string{scheduler, apiServer} {
			wantSame(c.t, c.Read(manifestPath(component)), c.plainManifest(component))
		}
		c.awaitStatus("200", c.url("6443", "/readyz"))

		c.install(two, "--authority=cluster")
		for component, manifest := range c.manifests() {
			wantSame(c.t, manifest, patched[component])
		}
		apiServerIsClosed(c)
	})
}

func apiServerIsClosed(c *cluster) {
	c.awaitHealth("200")
	c.Await("kubectl", "wait", "--namespace=kube-system", "--for=condition=Ready", "pod/kube-apiserver-"+node.Name)
	for _, path := range []string{"/readyz", "/version", "/api"} {
		c.awaitStatus("401", c.url("6443", path))
	}
	c.awaitStatus("404", "--insecure", c.url("6480", "/version"))
}

// awaitHealth asks as a load balancer does, which verifies no certificate.
func (c *cluster) awaitHealth(status string) {
	c.t.Helper()
	c.awaitStatus(status, "--insecure", c.url("6480", "/readyz"))
}

// plainManifest returns what kubeadm writes for a component when it is given no patch.
func (c *cluster) plainManifest(component string) string {
	c.t.Helper()
	c.Write("/run/plain.yaml", c.KubeadmConfig(""))
	c.Run("env", "KUBEADM_INIT_DRYRUN_DIR=/run/plain", "kubeadm", "init", "phase", "control-plane", "all", "--config=/run/plain.yaml", "--dry-run")
	return c.Run("sh", "-c", `find /run/plain -name "$0" -exec cat {} \; -quit`, component+".yaml")
}
