package check_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

const (
	accepted  = "the gate accepts the monitors' certificate"
	following = "--signer-namespace=" + chart.Namespace
)

// newDefaultCluster has a signer that runs and one worker's gate, and is checked with no flag.
func newDefaultCluster(t *testing.T) (c ownCluster, signerProcess *gate.Gate) {
	c = ownCluster{Cluster: cluster.New(t, cluster.Options{}), t: t, scraper: "--service-account="}
	c.release = chart.Install(t, c.Cluster, "signer: {allowedCIDRs: [127.0.0.0/8]}")
	c.release.AddNode("worker", "127.0.0.3", false)
	signerProcess = c.release.StartSigner()
	setReady(c.T(t), signer, 1)
	c.release.StartGate("DaemonSet/rbacgate-workers", "worker", "127.0.0.3")
	c.await(nil, passes, accepted)
	return c, signerProcess
}

func (c ownCluster) setData(kind, name string, data any) {
	c.t.Helper()
	must.Succeed(c.t, c.Client.MergePatch(c.t.Context(), "/api/v1/namespaces/"+chart.Namespace+"/"+kind+"/"+name, map[string]any{"data": data}, nil))
}

// Each part starts from the cluster as the one before left it.
func TestMonitorsCertificate(t *testing.T) {
	t.Parallel()
	c, process := newDefaultCluster(t)
	c.check("--service-account="+chart.Namespace+"/rbacgate-scraper").expect(t, passes, "accepts the token", "Not tested: the monitors' certificate")

	impostor := recorder(t, pki.NewCA("rbacgate").Server("rbacgate node worker", "127.0.0.1"), likeAGate)
	c.check(impostor.URL).expect(t, failsTrust, "not, or no longer, the CA in the ConfigMap")
	expectNoCredential(t, impostor, 0)

	c.checkAsViewer()
	c.fixStaticPod()
	process.Kill()
	c.fixSecret()
}

func (c ownCluster) checkAsViewer() {
	t, h := c.t, c.T(c.t)
	h.Grant(cluster.User("viewer"), cluster.GetPaths("/metrics"),
		rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"pods", "configmaps", "deployments", "clusterrolebindings"}, Verbs: []string{"get", "list"}})
	o := c.check("--kubeconfig=" + h.Kubeconfig(cluster.Credential{Cert: c.CA.Client("viewer")}))
	o.says(t, "the client certificate of viewer", "1 of 1 targets passed", "the monitors' certificate\n  unknown  not tested: ")
}

func (c ownCluster) fixStaticPod() {
	const node, ip = "static", "127.0.0.4"
	t, h := c.t, c.T(c.t)
	c.release.AddNode(node, ip, true)
	h.ServiceAccount("kube-system", "default", cluster.TokenOptions{})
	args := []string{
		fmt.Sprintf("--preset=etcd:%d", c.Ports.EtcdMetrics), "--node-ip=" + ip, "--node-name=" + node, "--cert-dir=" + t.TempDir(),
		"--rotate-server-certificates", "--serving-signer-name=" + names.OwnSigner,
		"--kubeconfig=" + h.Kubeconfig(cluster.Credential{Cert: c.CA.Client(names.GateUserPrefix+node, names.GatesGroup)}),
	}
	url := []string{"https://" + net.JoinHostPort(ip, strconv.Itoa(c.Ports.EtcdMetrics))}
	run := func(more ...string) (stop func()) {
		pod := &corev1.Pod{Spec: corev1.PodSpec{HostNetwork: true, Containers: []corev1.Container{{Name: "rbacgate", Image: "rbacgate", Args: append(more, args...)}}}}
		pod.Name, pod.Namespace, pod.Labels = "etcd", "kube-system", map[string]string{"tier": "control-plane"}
		c.release.Place(pod, node, ip)
		g := gate.Start(t, pod.Spec.Containers[0].Args...)
		return func() {
			g.Kill()
			h.Kubectl("delete", "pod/"+pod.Name, "--namespace=kube-system", "--force")
		}
	}
	const fix = "sudo rbacgate install --image=IMAGE " + following
	stop := run()
	c.await(url, failsAuthentication, "it has no --signer-namespace", fix)
	stop()
	stop = run("--signer-namespace=elsewhere")
	c.await(url, failsAuthentication, "its --signer-namespace is elsewhere", fix)
	stop()

	stop = run(following)
	c.await(url, passes, accepted)
	h.Kubectl("patch", "clusterrole/rbacgate-gate", "--type=json",
		`--patch=[{"op":"test","path":"/rules/4/resources/0","value":"configmaps"},{"op":"remove","path":"/rules/4"}]`)
	const mayNot = "rbacgate:node:static may not list the ConfigMap rbacgate-system/rbacgate-ca"
	c.await(url, failsAuthentication, "would not learn of a revocation", mayNot)
	stop()
	args[3] = "--cert-dir=" + t.TempDir() // with no stored list
	defer run(following)()
	c.await(url, failsAuthentication, "the gate rejects", mayNot).runFix(t, "MANIFEST", pki.TempFile(t, "all.yaml", c.release.Text))
	c.await(url, passes, accepted)
}

func (c ownCluster) fixSecret() {
	t, h := c.t, c.T(c.t)
	fails := func(parts ...string) output { return c.await(nil, failsAuthentication, parts...) }
	c.setData("configmaps", names.CA, map[string]any{names.Scrapers: nil})
	fails("is not listed in scrapers.crt", "the signer has not replaced it", "kubectl logs "+signer)

	setReady(h, signer, 0)
	expired := pki.NewCA("any").Issue(&x509.Certificate{Subject: pkix.Name{CommonName: names.ScraperUser}, NotAfter: time.Now().Add(-time.Minute)}, pki.NewKey())
	c.setData("configmaps", names.CA, map[string]string{names.Scrapers: string(expired.CertPEM)})
	c.setData("secrets", names.ScraperSecret, map[string][]byte{"tls.crt": expired.CertPEM, "tls.key": expired.KeyPEM})
	fails(" expired ", "the signer is not ready")
	c.setData("secrets", names.ScraperSecret, map[string]any{"tls.key": nil})
	fails("does not hold a certificate and its key")

	setReady(h, signer, 1)
	c.setData("secrets", names.ScraperSecret, nil)
	h.Kubectl("delete", "rolebinding/"+names.ScraperSecret, ours)
	fails("is empty", "the signer may not get that Secret").runFix(t, "MANIFEST", pki.TempFile(t, "all.yaml", c.release.Text))

	h.Kubectl("delete", "secret/"+names.ScraperSecret, ours)
	fails("rbacgate-system/rbacgate-scraper-tls is missing").runFix(t)
	c.release.StartSigner()
	c.await(nil, passes, accepted)
}

// startSidecar runs the pod db-0 of a Service db, in a namespace of that name. Its endpoint is
// made by hand, since the API server takes no loopback address there.
func (c ownCluster) startSidecar(namespace string, upstream *gate.Upstream, args ...string) (*gate.Gate, cluster.Account) {
	t, h := c.t, c.T(c.t)
	h.ServiceAccount(namespace, "db", cluster.TokenOptions{})
	h.Kubectl("create", "clusterrolebinding", namespace, "--clusterrole="+names.SidecarRole, "--serviceaccount="+namespace+":db")
	port := proc.FreePort()
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "worker", ServiceAccountName: "db", Containers: []corev1.Container{{
		Name: "proxy", Image: "rbacgate", Args: append(args, fmt.Sprintf("--secure-listen-address=:%d", port)),
	}}}}
	pod.Name, pod.Namespace = "db-0", namespace
	pods := "/api/v1/namespaces/" + namespace + "/pods"
	gate.Eventually(t, func() error { return c.Client.Create(t.Context(), pods, pod, pod) })
	h.Kubectl("patch", "pod/db-0", "--namespace="+namespace, "--subresource=status", "--type=merge",
		`--patch={"status":{"phase":"Running","podIP":"127.0.0.1","podIPs":[{"ip":"127.0.0.1"}],"containerStatuses":[{"name":"proxy","state":{"running":{}}}]}}`)
	h.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: db, namespace: %[1]s}
spec: {clusterIP: None}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: db, namespace: %[1]s, labels: {kubernetes.io/service-name: db}}
addressType: IPv4
endpoints: [{addresses: [192.0.2.1], hostname: db-0, targetRef: {kind: Pod, name: db-0, namespace: %[1]s, uid: %[2]q}}]`, namespace, pod.UID))
	account := h.ServiceAccount(namespace, "db", cluster.TokenOptions{Pod: pod.Name})
	h.AwaitRBAC()
	return gate.Start(t, append(args, "--secure-listen-address="+proc.Loopback(port), "--upstream="+upstream.URL, "--unauthorized-cache-ttl=1s",
		"--kubeconfig="+h.Kubeconfig(cluster.Credential{Token: account.Token}))...), account
}

func TestSidecarsAreFoundInEveryNamespace(t *testing.T) {
	t.Parallel()
	c, process := newDefaultCluster(t)
	h, upstream := c.T(t), gate.NewUpstream(t, gate.UpstreamOptions{})
	h.Kubectl("patch", "clusterrolebinding/rbacgate-scraper", "--type=merge",
		`--patch={"subjects":[{"kind":"ServiceAccount","namespace":"rbacgate-system","name":"rbacgate-scraper"}]}`)
	_, shop := c.startSidecar("shop", upstream, "--service-name=db-0.db", following)
	plain, bank := c.startSidecar("bank", upstream, "--service-name=db")

	const ofShop, ofBank = "sidecar of db-0.db.shop.svc, pod shop/db-0", "sidecar of db.bank.svc, pod bank/db-0"
	c.awaitReport(ofShop, nil, failsAuthorization, accepted, "--clusterrole=rbacgate-metrics-reader --user=rbacgate:scraper").runFix(t)
	c.awaitReport(ofShop, nil, passes, accepted)

	o := c.check("--service-account=" + chart.Namespace + "/rbacgate-scraper")
	o.says(t, "3 of 3 targets passed")
	for title, account := range map[string]cluster.Account{ofShop: shop, ofBank: bank} {
		o.about(title).says(t, "ok    trust", "skip  authentication  not tested")
		if tokens, _ := h.Reviews(account.User); tokens > 0 {
			t.Errorf("the %s was sent a token", title)
		}
	}
	c.check(plain.URL("default"), "--server-name=db.bank.svc").expect(t, failsAuthentication, "it has no --signer-namespace", "put "+following)

	// The CA is dropped, as after a theft.
	process.Kill()
	c.setData("secrets", names.CA, nil)
	c.setData("configmaps", names.CA, nil)
	c.release.StartSigner()
	o = c.awaitReport(ofBank, nil, failsTrust, "not, or no longer, the CA", "kubectl delete pod db-0 --namespace=bank")
	if !strings.Contains(o.Stderr, "of 3 targets failed") {
		t.Errorf("got %s", o.Stderr)
	}
	plain.Kill()
	c.awaitReport(ofBank, nil, failsReach, "does not listen", "--container=proxy")
}
