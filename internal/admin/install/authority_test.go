package install

import (
	"crypto/tls"
	"crypto/x509"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/rbacgate/rbacgate/internal/pki"
)

const (
	own        = "--authority=own"
	cluster    = "--authority=cluster"
	scheduler  = "--components=kube-scheduler"
	ownServing = "/var/lib/rbacgate/kube-scheduler/own/serving.pem"
	ownClient  = "/etc/kubernetes/rbacgate/kube-scheduler/client.kubeconfig"
)

// credentialsOf lists the files that the scheduler's sidecar can read.
func (n *fakeNode) credentialsOf() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(n.files())), func(path string) bool { return !strings.Contains(path, "/rbacgate/kube-scheduler/") })
}

func clusterCredentials() []string {
	const dir = "/var/lib/rbacgate/kube-scheduler/"
	return []string{"/etc/kubernetes/rbacgate/kube-scheduler/kubeconfig", dir + "client.pem", dir + "format", dir + "serving.pem"}
}

func (n *fakeNode) clientCertificate() *x509.Certificate {
	config := must(loadKubeconfig(n.disk.path(ownClient)))(n.t)
	return must(tls.X509KeyPair(config.CertData, config.KeyData))(n.t).Leaf
}

func (n *fakeNode) wantAuthority(name, want string) {
	n.t.Helper()
	wantSame(n.t, sidecarOf(byName(name), n.live(name).sidecar()).authority(), want)
}

// withFormat1 makes the node one on which the first release ran install.
func (n *fakeNode) withFormat1() {
	fixture := os.DirFS("testdata/format1")
	must(0, fs.WalkDir(fixture, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			n.put("/"+path, string(must(fs.ReadFile(fixture, path))(n.t)))
		}
		return err
	}))(n.t)
}

func TestFormat1IsCheckedAndRemoved(t *testing.T) {
	n := newFakeNode(t)
	// --check judges the sample's certificates, so it needs their cluster and their day.
	n.put(pkiDir+"ca.crt", string(must(loadKubeconfig("testdata/format1/etc/kubernetes/rbacgate/etcd/kubeconfig"))(t).CAData))
	n.put(schedulerKubeconfig, n.kubeconfig("https://10.99.0.1:6443", &clientcmdapi.AuthInfo{}))
	stock := n.files()
	n.withFormat1()
	n.put(manifestsDir+"/.etcd.yaml.tmp-1", "left by a killed run")
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(n.leaf("/var/lib/rbacgate/etcd/client.pem").NotBefore.Add(time.Hour)))
		wantSame(t, must(n.try(t.Context(), "install", "--check"))(t), "kube-scheduler: ok\nkube-controller-manager: ok\netcd: ok\nkube-apiserver: ok\n")
	})
	n.run("uninstall")
	n.wantFiles(stock)
}

func TestFormat1MovesToOwnAndBack(t *testing.T) {
	n := newFakeNode(t)
	stock := n.files()
	n.withFormat1()
	n.put("/var/lib/rbacgate/kube-scheduler/serving-pending.key", "a key")
	n.run(installArgs(everything, own)...)
	wantSame(t, n.credentialsOf(), []string{ownClient})
	wantText(t, n.fail("install", "--check", "--authority=cluster"), "its authority is own, not cluster")

	n.put(ownServing, "the sidecar's")
	n.run(installArgs(everything, "--authority=cluster")...)
	wantSame(t, n.credentialsOf(), clusterCredentials())
	sample := string(must(os.ReadFile("testdata/format1" + manifestPath(byName("kube-scheduler"))))(t))
	wantSame(t, n.manifest("kube-scheduler"), strings.NewReplacer("64Mi", memoryLimit, "status.hostIPs", "status.podIPs").Replace(sample))
	n.run("uninstall")
	n.wantFiles(stock)
}

func TestOwnSignsOnlyAClientCertificateForAYear(t *testing.T) {
	n := newFakeNode(t)
	wantText(t, n.run(installArgs(scheduler, own)...), "warning: it has no serving certificate yet")
	wantSame(t, n.credentialsOf(), []string{ownClient})
	wantText(t, n.manifest("kube-scheduler"), "--serving-signer-name=rbacgate.internal/serving", "--rotate-server-certificates")
	wantNoText(t, n.manifest("kube-scheduler"), "--rotate-certificates")
	first := n.clientCertificate()
	must(0, first.CheckSignatureFrom(n.ca.Leaf))(t)
	wantSame(t, first.Subject.String(), "CN=rbacgate:node:cp1.example,O=rbacgate:nodes")
	wantSame(t, first.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth})
	wantAbout(t, first.NotAfter, time.Now().Add(365*24*time.Hour))

	n.put(ownServing, "the sidecar's")
	out := n.run(installArgs(scheduler)...)
	wantText(t, out, "using --authority=own", "nothing restarts")
	wantNoText(t, out, "no serving certificate")
	wantSame(t, n.clientCertificate().Equal(first), false)
	wantSame(t, n.get(ownServing), "the sidecar's")
}

func TestAuthorityIsKeptWithoutTheFlag(t *testing.T) {
	n := newFakeNode(t)
	n.run(installArgs(scheduler, own, "--patches-only")...)
	n.run(installArgs(scheduler)...)
	n.wantAuthority("kube-scheduler", authorityOwn)

	n.put(manifestPath(byName("kube-scheduler")), stockManifest(t, byName("kube-scheduler"))) // an upgrade without the patches
	n.run(installArgs("--components=kube-scheduler,etcd", "--patches-dir=/srv/patches")...)
	n.wantAuthority("kube-scheduler", authorityOwn)
	n.wantAuthority(etcdName, authorityOwn)

	n.run(installArgs("--components=etcd", "--authority=cluster")...)
	n.run(installArgs("--components=kube-scheduler,etcd")...)
	n.wantAuthority("kube-scheduler", authorityOwn)
	n.wantAuthority(etcdName, authorityCluster)

	wantText(t, n.fail(installArgs(scheduler, "--bootstrap-kubeconfig=/b.conf")...), "needs the approver", "--authority=cluster")
	wantText(t, n.fail(installArgs("--authority=Own")...), "give own or cluster")
}

func TestFailedMoveKeepsOnlyTheOldAuthoritysKeys(t *testing.T) {
	n := newFakeNode(t)
	n.run(installArgs(scheduler, cluster)...)
	before := n.files()
	n.fail(installArgs(scheduler, own, "--image="+brokenImage)...)
	n.wantFiles(before)

	n.run(installArgs(scheduler, own)...)
	n.put(ownServing, "the sidecar's")
	before = n.files()
	n.fail(installArgs(scheduler, "--authority=cluster", "--image="+brokenImage)...)
	n.wantFiles(before)
}

func TestOwnWithAnExternalCA(t *testing.T) {
	n := newFakeNode(t)
	must(0, n.disk.remove("/etc/kubernetes/pki/ca.key"))(t)
	wantText(t, n.fail(installArgs(scheduler, own)...), "--certificates-from")
	given := issue(t, n.ca, clientLeaf(testNode()))
	n.putPair("/certs/client", given)
	n.run(installArgs(scheduler, own, "--certificates-from="+n.disk.path("/certs"))...)
	n.wantAuthority("kube-scheduler", authorityOwn)
	wantSame(t, n.clientCertificate().Raw, given.Leaf.Raw)
}

func TestCheckWarnsAMonthAhead(t *testing.T) {
	n := newFakeNode(t)
	n.run(installArgs(scheduler, own)...)
	lasting := func(lifetime time.Duration, ca *tls.Certificate) {
		p := clientLeaf(testNode())
		p.Lifetime = lifetime
		chain, key, err := pki.EncodeKeyPair(issue(t, ca, p))
		must(0, err)(t)
		n.put(ownClient, n.kubeconfig("https://10.99.0.1:6443", &clientcmdapi.AuthInfo{ClientCertificateData: chain, ClientKeyData: key}))
	}
	lasting(31*24*time.Hour, n.ca)
	wantSame(t, n.run("install", "--check"), "kube-scheduler: ok\n")
	lasting(29*24*time.Hour, n.ca)
	wantText(t, n.run("install", "--check"), "kube-scheduler: warning: its client certificate expires on ")
	lasting(time.Nanosecond, n.ca)
	wantText(t, n.fail("install", "--check"), "expired", `run "rbacgate install" again`)
	lasting(ownLifetime, newCA(t))
	wantText(t, n.fail("install", "--check"), "unknown authority")
	n.put(ownClient, "")
	wantText(t, n.fail("install", "--check"), "client.kubeconfig")
	n.run("install")
	n.run("install", "--check")
}
