package install

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
)

func testNode() node {
	return node{name: "cp1.example", ips: []netip.Addr{netip.MustParseAddr("10.99.0.1"), netip.MustParseAddr("fd00::1")}}
}

func TestSignedCertificates(t *testing.T) {
	n := newFakeNode(t)
	caKey := n.get("/etc/kubernetes/pki/ca.key")
	n.run(installArgs(everything, cluster)...)
	month := time.Now().Add(30 * 24 * time.Hour)
	for path, want := range map[string]struct {
		subject, ips string
		usage        x509.ExtKeyUsage
		end          time.Time
	}{
		"/var/lib/rbacgate/etcd/serving.pem":                 {"CN=system:node:rbacgate:cp1.example,O=system:nodes", "[10.99.0.1 fd00::1]", x509.ExtKeyUsageServerAuth, month},
		"/var/lib/rbacgate/etcd/client.pem":                  {"CN=rbacgate:node:cp1.example,O=rbacgate:nodes", "[]", x509.ExtKeyUsageClientAuth, month},
		"/etc/kubernetes/rbacgate/kube-apiserver/health.pem": {"CN=rbacgate:apiserver-health", "[]", x509.ExtKeyUsageClientAuth, n.ca.Leaf.NotAfter},
	} {
		leaf := n.leaf(path)
		must(0, leaf.CheckSignatureFrom(n.ca.Leaf))(t)
		wantSame(t, leaf.Subject.String(), want.subject)
		wantSame(t, fmt.Sprint(leaf.IPAddresses), want.ips)
		wantSame(t, leaf.ExtKeyUsage, []x509.ExtKeyUsage{want.usage})
		wantAbout(t, leaf.NotAfter, want.end)
	}
	for path, content := range n.files() {
		if strings.Contains(path, "rbacgate") {
			wantNoText(t, content, caKey)
			wantNoText(t, content, "the-scheduler's-secret")
		}
	}
}

func TestSigningFollowsTheAPIServersClientCA(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string][2]string{
		"another certificatesDir": {"--client-ca-file=/etc/kubernetes", "--client-ca-file=/srv"},
		"another mount":           {"path: /etc/kubernetes/pki\n", "path: /srv/pki\n"},
	} {
		t.Run(name, func(t *testing.T) {
			n, other := newFakeNode(t), newCA(t)
			n.putPair("/srv/pki/ca", other)
			n.edit(apiServerName, edit[0], edit[1])
			n.run(installArgs(cluster)...)
			must(0, n.leaf("/var/lib/rbacgate/kube-scheduler/client.pem").CheckSignatureFrom(other.Leaf))(t)
		})
	}
}

func TestBootstrapKubeconfig(t *testing.T) {
	n := newFakeNode(t)
	must(0, n.disk.remove("/etc/kubernetes/pki/ca.key"))(t)
	flag := "--bootstrap-kubeconfig=" + n.disk.path("/b.conf")
	n.put("/b.conf", n.kubeconfig("https://lb:6443", &clientcmdapi.AuthInfo{ClientCertificateData: []byte("admin"), ClientKeyData: []byte("admin")}))
	wantText(t, n.fail(installArgs(cluster, flag)...), "holds no bootstrap token")

	n.put("/b.conf", "apiVersion: v1\nkind: Config\nusers: [{name: a, user: {token: SECRET}}, {name: a, user: {}}]")
	wantNoText(t, n.fail(installArgs(cluster, flag)...), "SECRET")

	n.put("/b.conf", n.kubeconfig("https://lb:6443", &clientcmdapi.AuthInfo{Token: "abcdef.0123456789abcdef"}))
	wantText(t, n.fail(installArgs(cluster, flag, everything)...), "kube-apiserver needs the CA's key")
	wantNoText(t, n.run(installArgs(cluster, flag, "--dry-run")...), "0123456789abcdef")
	n.run(installArgs(cluster, flag)...)
	wantSame(t, n.get("/etc/kubernetes/rbacgate/kube-scheduler/bootstrap.kubeconfig"), n.get("/b.conf"))
	wantText(t, n.manifest("kube-scheduler"), "--bootstrap-kubeconfig=/etc/rbacgate/bootstrap.kubeconfig", "--rotate-certificates")
	wantSame(t, n.disk.exists("/var/lib/rbacgate/kube-scheduler"), true)
}

func TestCertificatesFromFiles(t *testing.T) {
	n := newFakeNode(t)
	n.run(installArgs(cluster)...)
	must(0, n.disk.remove("/etc/kubernetes/pki/ca.key"))(t)
	sign := func(p pki.Leaf, ca *tls.Certificate) *tls.Certificate { return issue(t, ca, p) }
	good := map[string]*tls.Certificate{
		"serving": sign(servingLeaf(testNode()), newCA(t)),
		"client":  sign(clientLeaf(testNode()), n.ca),
		"health":  sign(healthLeaf(), n.ca),
	}
	for name, pair := range good {
		n.putPair("/certs/"+name, pair)
	}
	args := installArgs(everything, "--certificates-from="+n.disk.path("/certs"))

	admin, expired := clientLeaf(testNode()), clientLeaf(testNode())
	admin.Subject.Organization = []string{names.GatesGroup, "system:masters"}
	expired.Lifetime = time.Nanosecond
	apiServers, etcds := sign(servingLeaf(testNode()), n.ca), sign(servingLeaf(testNode()), newCA(t))
	n.putPair("/etc/kubernetes/pki/apiserver", apiServers)
	n.putPair("/etc/kubernetes/pki/etcd/peer", etcds)
	for _, bad := range []struct {
		name string
		pair *tls.Certificate
		want string
	}{
		{"client", sign(admin, n.ca), "system:masters"},
		{"client", sign(expired, n.ca), "expired"},
		{"client", sign(clientLeaf(testNode()), newCA(t)), "unknown authority"},
		{"health", good["client"], "its subject is"},
		{"serving", good["client"], "key usage"},
		{"serving", n.ca, "it is a CA"},
		{"serving", apiServers, "pki/apiserver.crt"},
		{"serving", etcds, "pki/etcd/peer.crt"},
		{"serving", sign(servingLeaf(node{name: "x", ips: testNode().ips[:1]}), n.ca), "not fd00::1"},
		{"serving", &tls.Certificate{Certificate: good["serving"].Certificate, PrivateKey: good["client"].PrivateKey}, "does not match"},
	} {
		n.putPair("/certs/"+bad.name, bad.pair)
		wantText(t, n.fail(args...), bad.name+".crt", bad.want)
		n.putPair("/certs/"+bad.name, good[bad.name])
	}

	n.run(args...)
	wantNoText(t, n.manifest("kube-scheduler"), "--rotate")
	wantSame(t, n.leaf("/etc/kubernetes/rbacgate/etcd/serving.pem").Raw, good["serving"].Leaf.Raw)
	config := must(loadKubeconfig(n.disk.path("/etc/kubernetes/rbacgate/etcd/client.kubeconfig")))(t)
	wantSame(t, string(config.CertData), n.get("/certs/client.crt"))
	// The keys of the first install are gone.
	wantSame(t, n.disk.exists("/var/lib/rbacgate/kube-scheduler") || n.disk.exists("/etc/kubernetes/rbacgate/kube-scheduler/kubeconfig"), false)
}

func (n *fakeNode) withKubelet(server, name string) {
	kubelet := healthLeaf()
	kubelet.Subject.CommonName = "system:node:" + name
	n.putPair("/kubelet", issue(n.t, n.ca, kubelet))
	n.put(kubeletKubeconfig, n.kubeconfig(server, &clientcmdapi.AuthInfo{ClientCertificate: n.disk.path("/kubelet.crt"), ClientKey: n.disk.path("/kubelet.key")}))
}

func TestNodeComesFromTheKubelet(t *testing.T) {
	n := newFakeNode(t)
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/api/v1/nodes/public" {
			_, _ = io.WriteString(w, `{"status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.2"}, {"type": "ExternalIP", "address": "2001:db8::2"}]}}`)
		}
		if r.URL.Path == "/api/v1/nodes/cp2.example" {
			_, _ = io.WriteString(w, `{"status": {"addresses": [{"type": "ExternalIP", "address": "192.0.2.1"}, {"type": "InternalIP", "address": "fd00::2"},
				{"type": "InternalIP", "address": "10.0.0.2"}, {"type": "InternalIP", "address": "10.0.0.3"}, {"type": "Hostname", "address": "h"}]}}`)
		}
	}))
	api.TLS = &tls.Config{Certificates: []tls.Certificate{*issue(t, n.ca, servingLeaf(node{name: "api", ips: []netip.Addr{netip.MustParseAddr("127.0.0.1")}}))}}
	api.StartTLS()
	n.withKubelet(api.URL, "cp2.example")

	n.run("install", cluster, "--image="+goodImage)
	leaf := n.leaf("/var/lib/rbacgate/kube-scheduler/serving.pem")
	wantSame(t, fmt.Sprint(leaf.Subject.CommonName, leaf.IPAddresses), "system:node:rbacgate:cp2.example[fd00::2 10.0.0.2]")
	wantText(t, n.manifest("kube-scheduler"), "--node-ip=$(NODE_IPS)", "status.podIPs", "--node-name=$(NODE_NAME)", "spec.nodeName")

	n.run("install", "--image="+goodImage, "--node-name=public")
	wantText(t, n.manifest("kube-scheduler"), "--node-ip=10.0.0.2\n")

	api.Close()
	wantText(t, n.fail("install", "--node-ip="), "give --node-name and --node-ip")
}

func TestLocalPortsTellsANewListenerFromTheOld(t *testing.T) {
	t.Parallel()
	server := httptest.NewTLSServer(http.NotFoundHandler())
	address := netip.MustParseAddrPort(server.Listener.Addr().String())
	wantSame(t, must(localPorts{}.status(t.Context(), server.URL))(t), http.StatusNotFound)
	old := must(localPorts{}.listeners(address.Port()))(t)
	ours := slices.IndexFunc(old, func(s socket) bool { return s.address == address.Addr() })
	if ours < 0 {
		t.Fatalf("%s is not among %v", address, old)
	}
	server.Close()
	if again, err := net.Listen("tcp", address.String()); err == nil {
		defer func() { _ = again.Close() }()
	}
	wantSame(t, slices.Contains(must(localPorts{}.listeners(address.Port()))(t), old[ours]), false)
}
