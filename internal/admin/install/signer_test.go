package install

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
)

// withSignerIn gives the node an admin.conf for a cluster whose signer has accounts in those namespaces.
func (n *fakeNode) withSignerIn(namespaces ...string) {
	subjects := []object{{"kind": "Group", "name": "signers"}}
	for _, namespace := range namespaces {
		subjects = append(subjects, object{"kind": "ServiceAccount", "namespace": namespace})
	}
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/rbacgate-signer" || namespaces == nil {
			http.NotFound(w, r)
			return
		}
		_ = json.NewEncoder(w).Encode(object{"subjects": subjects})
	}))
	api.TLS = &tls.Config{Certificates: []tls.Certificate{*issue(n.t, n.ca, servingLeaf(node{name: "api", ips: []netip.Addr{netip.MustParseAddr("127.0.0.1")}}))}}
	api.StartTLS()
	n.t.Cleanup(api.Close)
	n.put(adminKubeconfig, n.kubeconfig(api.URL, &clientcmdapi.AuthInfo{Token: "admin"}))
}

func (n *fakeNode) wantSigner(name string, namespaces ...string) {
	n.t.Helper()
	wantSame(n.t, pod.FlagsOf(n.live(name).sidecar())["signer-namespace"], namespaces)
}

func TestSignersNamespaceIsNeverGuessed(t *testing.T) {
	n := newFakeNode(t)
	const warning = "refuses the monitors' certificate"
	wantText(t, n.run(installArgs(scheduler)...), warning)
	for _, namespaces := range [][]string{nil, {"one", "another"}, {"--v=2"}} {
		n.withSignerIn(namespaces...)
		wantText(t, n.run(installArgs()...), warning)
		n.wantSigner(schedulerName)
	}
	n.withSignerIn("gates", "gates")
	wantNoText(t, n.run(installArgs(scheduler+",kube-apiserver")...), warning)
	n.wantSigner(schedulerName, "gates")
	n.wantSigner(apiServerName)
}

func TestSignersNamespaceIsAddedOnlyWithAnImage(t *testing.T) {
	n := newFakeNode(t)
	n.run(installArgs(scheduler)...)
	n.withSignerIn("gates")
	wantText(t, n.fail("install", "--signer-namespace=gates"), "needs --image")
	n.run("install", "--sidecar-arg=--v=2")
	n.wantSigner(schedulerName)

	n.run(installArgs("--signer-namespace=given")...)
	n.wantSigner(schedulerName, "given")
	n.run("install", "--signer-namespace=moved") // an image that has it takes any value
	n.wantSigner(schedulerName, "moved")
	wantText(t, n.fail("install", "--check", "--signer-namespace=given"), `is "moved"`)
}

func TestSignersNamespaceIsRemembered(t *testing.T) {
	n := newFakeNode(t)
	n.withSignerIn("gates")
	n.run(installArgs(scheduler, "--signer-namespace=given")...)
	n.run(installArgs("--sidecar-arg=")...)
	n.run("install", "--components=etcd")
	n.wantSigner(schedulerName, "given")
	n.wantSigner(etcdName, "given")

	n.run("install", scheduler, "--signer-namespace=")
	wantNoText(t, n.run(installArgs()...), "no --signer-namespace")
	n.wantSigner(schedulerName)

	wantText(t, n.fail("install", cluster, "--signer-namespace=gates"), "needs the signer")
	n.run(installArgs(cluster)...)
	n.wantSigner(etcdName)
}
