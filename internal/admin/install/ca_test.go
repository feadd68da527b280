package install

import (
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const pkiDir = "/etc/kubernetes/pki/"

// Kubernetes' procedure for replacing the CA leaves the names and the order to the operator.
func TestSigningWhileTwoCAsAreTrusted(t *testing.T) {
	t.Parallel()
	for name, arrange := range map[string]func(n *fakeNode, old, next string){
		"the new one is first": func(n *fakeNode, old, next string) {
			n.put(pkiDir+"ca.crt", next+old)
			n.put(pkiDir+"ca.key", n.get(pkiDir+"new.key"))
		},
		"the new one is last": func(n *fakeNode, old, next string) {
			n.put(pkiDir+"ca.crt", old+next)
			n.put(pkiDir+"ca.key", n.get(pkiDir+"new.key"))
		},
		"only the controller manager names the new key": func(n *fakeNode, old, next string) {
			n.put(pkiDir+"ca.crt", old+next)
			n.edit("kube-controller-manager", "signing-key-file="+pkiDir+"ca.key", "signing-key-file="+pkiDir+"new.key")
		},
		"the bundle has a name of its own, and CRLF": func(n *fakeNode, old, next string) {
			n.put(pkiDir+"both.pem", strings.ReplaceAll("# old\n"+old+"# new\n"+next, "\n", "\r\n"))
			n.put(pkiDir+"ca.key", n.get(pkiDir+"new.key"))
			n.edit(apiServerName, "--client-ca-file="+pkiDir+"ca.crt", "--client-ca-file="+pkiDir+"both.pem")
		},
	} {
		t.Run(name, func(t *testing.T) {
			n, next := newFakeNode(t), newCA(t)
			n.putPair(pkiDir+"new", next)
			arrange(n, n.get(pkiDir+"ca.crt"), n.get(pkiDir+"new.crt"))
			n.run(installArgs(cluster)...)
			must(0, n.leaf("/var/lib/rbacgate/kube-scheduler/client.pem").CheckSignatureFrom(next.Leaf))(t)
		})
	}
}

func TestADamagedCertificateInTheBundleIsReportedOnce(t *testing.T) {
	n := newFakeNode(t)
	n.put(pkiDir+"ca.crt", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"+n.get(pkiDir+"ca.crt"))
	for _, args := range [][]string{installArgs(cluster), {"install", "--check"}} {
		wantSame(t, strings.Count(n.run(args...), "Warning: "+pkiDir+"ca.crt"), 1)
	}
}

func TestKeyOfNoTrustedCAIsRefused(t *testing.T) {
	n := newFakeNode(t)
	n.putPair(pkiDir+"new", newCA(t))
	n.put(pkiDir+"ca.key", n.get(pkiDir+"new.key"))
	before := n.files()
	wantText(t, n.fail(installArgs()...), "ca.key is not the key of any CA")
	n.wantFiles(before)
}

func TestCheckFollowsTheReplacementOfTheCA(t *testing.T) {
	t.Parallel()
	for _, authority := range []string{authorityCluster, authorityOwn} {
		t.Run(authority, func(t *testing.T) {
			n := newFakeNode(t)
			install := installArgs("--components=etcd,kube-apiserver", "--authority="+authority)
			check := []string{"install", "--check"}
			const allWell = "etcd: ok\nkube-apiserver: ok\n"
			trust := func(bundle string) {
				n.put(pkiDir+"ca.crt", bundle)
				n.put(schedulerKubeconfig, n.kubeconfig("https://10.99.0.1:6443", &clientcmdapi.AuthInfo{}))
			}
			n.run(install...)
			old := n.get(pkiDir + "ca.crt")
			n.putPair(pkiDir+"ca", newCA(t))
			next := n.get(pkiDir + "ca.crt")

			trust(next)
			wantText(t, n.fail(check...), "etcd: the API server would refuse", "kube-apiserver: the API server would refuse")

			trust(old + next)
			wantText(t, n.fail(check...), "etcd: "+schedulerKubeconfig+" has a CA that the sidecar does not trust",
				"kube-apiserver: warning: its client certificate is not from the CA that the cluster now signs with")
			n.run(install...)
			wantSame(t, n.run(check...), allWell)

			trust(next)
			wantText(t, n.run(check...), "etcd: warning: it still trusts a CA", "kube-apiserver: ok")
			n.run(install...)
			wantSame(t, n.run(check...), allWell)
		})
	}
}
