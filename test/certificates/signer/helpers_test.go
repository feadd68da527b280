package signer

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

func cleanUp(t testing.TB, path string) {
	t.Cleanup(func() { _ = shared.Client.Delete(context.Background(), path) })
}

func addNode(t testing.TB, ips ...string) (name string) {
	t.Helper()
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: cluster.UniqueName("node")}}
	for _, ip := range ips {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: "InternalIP", Address: ip})
	}
	must.Succeed(t, shared.Client.Create(t.Context(), kube.NodesPath, node, nil))
	cleanUp(t, kube.NodesPath+"/"+node.Name)
	return node.Name
}

// staticPod returns a client with the certificate that `install` gives a node's gates.
func staticPod(t testing.TB, node string) *kube.Client {
	return shared.T(t).Connect(cluster.Credential{Cert: shared.CA.Client(names.GateUserPrefix+node, names.GatesGroup)})
}

// runPod places a pod with the label app, gives it an address but leaves it
// unready, and returns a client with its token.
func runPod(t testing.TB, namespace, account, node, app string) *kube.Client {
	t.Helper()
	h, name, pods := shared.T(t), cluster.UniqueName(app), "/api/v1/namespaces/"+namespace+"/pods"
	gate.Eventually(t, func() error { // admission must see the account
		return shared.Client.Create(t.Context(), pods, object{
			"metadata": object{"name": name, "labels": object{"app": app}},
			"spec":     object{"nodeName": node, "serviceAccountName": account, "containers": []object{{"name": "gate", "image": "none"}}},
		}, nil)
	})
	return h.Connect(startPod(t, namespace, account, name, "10.244.0.1"))
}

// startPod does a kubelet's part once the pod exists, and returns the pod's token.
func startPod(t testing.TB, namespace, account, name, ip string) (credential cluster.Credential) {
	t.Helper()
	gate.Eventually(t, func() error {
		return shared.Client.MergePatch(t.Context(), "/api/v1/namespaces/"+namespace+"/pods/"+name+"/status", object{"status": object{"phase": "Running", "podIP": ip}}, nil)
	})
	gate.Eventually(t, func() error {
		token, err := shared.ServiceAccount(namespace, account, cluster.TokenOptions{Pod: name})
		credential.Token = token.Token
		return err
	})
	client := shared.T(t).Connect(credential)
	gate.Eventually(t, func() error { return client.Get(t.Context(), "/api", nil) })
	return credential
}

// bindSidecar makes an account that has the ClusterRole rbacgate-sidecar.
func bindSidecar(t testing.TB, namespace string) cluster.Account {
	t.Helper()
	account := shared.T(t).ServiceAccount(namespace, cluster.UniqueName("app"), cluster.TokenOptions{})
	must.Succeed(t, shared.Client.Create(t.Context(), "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", object{
		"metadata": object{"name": account.Name},
		"roleRef":  rbacv1.RoleRef{Kind: "ClusterRole", Name: "rbacgate-sidecar"},
		"subjects": []rbacv1.Subject{cluster.User(account.User)},
	}, nil))
	shared.T(t).AwaitRBAC()
	return account
}

func addService(t testing.TB, namespace, app string) {
	t.Helper()
	must.Succeed(t, shared.Client.Create(t.Context(), "/api/v1/namespaces/"+namespace+"/services", object{
		"metadata": object{"name": app}, "spec": object{"selector": object{"app": app}, "ports": []object{{"port": 8443}}},
	}, nil))
}

// request is a CSR that has been made.
type request struct {
	t    testing.TB
	name string
	key  crypto.Signer
}

func newCSR(t testing.TB, key crypto.Signer, sans ...string) *certificatesv1.CertificateSigningRequest {
	t.Helper()
	// The signer must not copy this.
	template := &x509.CertificateRequest{Subject: names.ClientSubject("someone")}
	for _, san := range sans {
		if ip := net.ParseIP(san); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, san)
		}
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, template, key)
	must.Succeed(t, err)
	csr := &certificatesv1.CertificateSigningRequest{ObjectMeta: metav1.ObjectMeta{Name: cluster.UniqueName("request")}}
	csr.Spec = certificatesv1.CertificateSigningRequestSpec{
		Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
		SignerName: names.OwnSigner, Usages: []certificatesv1.KeyUsage{"digital signature", "server auth"}, ExpirationSeconds: new(int32(3600)),
	}
	return csr
}

func ask(t testing.TB, as *kube.Client, sans ...string) *request {
	t.Helper()
	key := pki.NewKey()
	csr := newCSR(t, key, sans...)
	must.Succeed(t, as.Create(t.Context(), kube.CSRsPath, csr, nil))
	return &request{t, csr.Name, key}
}

func (r *request) get() (csr certificatesv1.CertificateSigningRequest) {
	r.t.Helper()
	must.Succeed(r.t, shared.Client.Get(r.t.Context(), kube.CSRPath(r.name), &csr))
	return csr
}

// state is "Issued", or the refusal, or a line for each Event, as "TYPE REASON: MESSAGE".
func (r *request) state() (state string) {
	r.t.Helper()
	csr := r.get()
	if len(csr.Status.Certificate) > 0 {
		return "Issued"
	}
	if c := kube.Refusal(&csr); c != nil {
		return fmt.Sprintf("%s %s: %s", c.Type, c.Reason, c.Message)
	}
	_, err := kube.List(r.t.Context(), shared.Client, kube.EventsPath+"?fieldSelector=source="+names.Signer+",involvedObject.uid="+string(csr.UID),
		func(e *corev1.Event) { state += fmt.Sprintf("Pending %s: %s\n", e.Reason, e.Message) })
	must.Succeed(r.t, err)
	return state
}

// expect waits for a state that has all the parts. Any other decision fails at once.
func (r *request) expect(parts ...string) *request {
	r.t.Helper()
	gate.Eventually(r.t, func() error {
		state := r.state()
		for _, part := range parts {
			if strings.Contains(state, part) {
				continue
			}
			if state != "" && !strings.HasPrefix(state, "Pending") {
				r.t.Fatalf("state %q, want %q", state, parts)
			}
			return fmt.Errorf("state %q, want %q", state, parts)
		}
		return nil
	})
	return r
}

func (r *request) issued() *pki.Cert {
	r.t.Helper()
	certificate := r.expect("Issued").get().Status.Certificate
	block, _ := pem.Decode(certificate)
	leaf, err := x509.ParseCertificate(block.Bytes)
	must.Succeed(r.t, err)
	key, err := x509.MarshalPKCS8PrivateKey(r.key)
	must.Succeed(r.t, err)
	return &pki.Cert{Leaf: leaf, Key: r.key, CertPEM: certificate, KeyPEM: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})}
}

// verify checks a server's certificate as Go does, and as strictly as OpenSSL can.
func verify(t testing.TB, bundle string, cert *pki.Cert, host string) error {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(bundle))
	if _, err := cert.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host}); err != nil {
		return err
	}
	output, err := exec.Command("openssl", "verify", "-x509_strict", "-purpose", "sslserver", "-no-CApath",
		"-CAfile", pki.TempFile(t, "ca.crt", bundle), pki.TempFile(t, "tls.crt", cert.CertPEM)).CombinedOutput()
	if err != nil {
		t.Fatalf("openssl verify: %v\n%s", err, output)
	}
	return nil
}
