package check_test

import (
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

const signer = "deployment/rbacgate-signer"

// ownCluster has the signer in place of the approver.
type ownCluster struct {
	*cluster.Cluster
	t       *testing.T
	release *chart.Release
	scraper string
}

func (c ownCluster) check(args ...string) output {
	c.t.Helper()
	return check(c.t, append([]string{"--kubeconfig=" + c.Kubeconfig, c.scraper}, args...)...)
}

// await checks until the first report has these verdicts, and returns that report alone.
func (c ownCluster) await(args []string, verdicts string, parts ...string) output {
	c.t.Helper()
	return c.awaitReport("https://", args, verdicts, parts...)
}

func (c ownCluster) awaitReport(title string, args []string, verdicts string, parts ...string) (o output) {
	c.t.Helper()
	gate.Eventually(c.t, func() error {
		o = c.check(args...).about(title)
		return o.is(verdicts, parts...)
	})
	c.t.Log(o.Stdout)
	return o
}

// Each part starts from the cluster as the one before left it.
func TestOwnAuthority(t *testing.T) {
	t.Parallel()
	c := ownCluster{Cluster: cluster.New(t, chart.WithEndpointSlices()), t: t, scraper: "--service-account=" + chart.Namespace + "/rbacgate-scraper"}
	preflight(t, c.Cluster)
	c.release = chart.Install(t, c.Cluster, chart.Own)
	c.release.AddNode("worker", "127.0.0.3", false)
	worker := c.release.StartGate("DaemonSet/rbacgate-workers", "worker", "127.0.0.3")

	process := c.fixSigner()
	c.fixScrapersCA(worker)
	c.fixSidecar()

	process.Kill()
	setReady(c.T(t), signer, 0)
	c.check().expectDown(t, "1 of 2 targets passed", "1 not checked, such as pod shop", "the signer is not ready")
}

func (c ownCluster) fixSigner() *gate.Gate {
	t, h := c.t, c.T(c.t)
	h.Kubectl("delete", signer, ours)
	manifest := pki.TempFile(t, "signer.yaml", c.release.Text)
	c.await(nil, failsTrust, "self-signed", "no signer is installed").runFix(t, "deploy/signer.yaml", manifest)
	c.await(nil, failsTrust, "rbacgate-serving-worker-", "the signer is not ready")

	process := c.release.StartSigner()
	setReady(h, signer, 1)
	c.await(nil, failsTrust, "Pending: ", "--allowed-cidrs=CIDRS").runFix(t, "CIDRS", "127.0.0.0/8")
	process.Stop()
	h.Kubectl("delete", "configmap/"+names.CA, ours)
	process = c.release.StartSigner()
	c.await(nil, failsTrust, "Pending: the ConfigMap rbacgate-system/rbacgate-ca is missing").runFix(t)
	c.await(nil, passes, "chains to the CA in the ConfigMap rbacgate-system/rbacgate-ca")

	h.Kubectl("delete", "configmap/"+names.CA, ours)
	c.await(nil, failsTrust, "the ConfigMap rbacgate-system/rbacgate-ca is missing").runFix(t)
	c.await(nil, passes)
	return process
}

func (c ownCluster) fixScrapersCA(worker *gate.Gate) {
	t, h := c.t, c.T(c.t)
	scraper := h.Caller("/metrics")
	o := c.check(as(scraper))
	o.says(t, "1 of 1 targets passed", "warn  the namespace default has no ConfigMap rbacgate-ca")
	o.runFix(t)
	c.check(as(scraper)).expect(t, passes)

	// Someone who cannot tell where the signer is gets no CA from a namespace that may be anyone's.
	tenant := "--kubeconfig=" + h.Kubeconfig(cluster.Credential{Cert: c.CA.Client("tenant")})
	o = check(t, tenant, worker.URL("kube-proxy"), "--token-file="+pki.TempFile(t, "token", scraper.Token)).expect(t, failsTrust, "the signer's CA cannot be read")
	o.runFix(t, "NAMESPACE", chart.Namespace, tenant, "--kubeconfig="+c.Kubeconfig).expect(t, passes)
}

func (c ownCluster) fixSidecar() {
	t, h := c.t, c.T(c.t)
	namespace, args := c.release.PlaceSidecar("worker")
	g := gate.Start(t, args...)
	url := []string{g.URL("default")}
	c.await(url, failsTrust, "self-signed", namespace+"/web may not create ").runFix(t)

	h.Kubectl("label", "pod/web", "--namespace="+namespace, "--overwrite", "app=other")
	c.await(url, failsTrust, "there is no Service "+namespace+"/web").runFix(t, "DEPLOYMENT", "web", "PORT", "8443")
	c.await(url, failsTrust, "Pending: ", "make the Service's selector match")
	h.Kubectl("label", "pod/web", "--namespace="+namespace, "--overwrite", "app=web")
	o := c.await(url, failsTrust, "the certificate is for web."+namespace+".svc").runFix(t).expect(t, passes)
	if strings.Contains(o.Stdout, "warn") {
		t.Errorf("nothing is amiss, yet:\n%s", o.Stdout)
	}

	h.Kubectl("delete", "clusterrolebinding", names.SidecarRole+":"+namespace+":web")
	c.await(append(url, "--server-name=web."+namespace+".svc"), failsAuthentication, "--clusterrole=rbacgate-sidecar --serviceaccount="+namespace+":web")
}
