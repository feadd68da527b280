package approver

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/kube/kubeconf"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

const (
	nodesPath         = kube.NodesPath
	controlPlaneLabel = kube.ControlPlaneLabel
)

type object = map[string]any

func connect(t testing.TB, config *rest.Config) *kube.Client {
	t.Helper()
	client, err := kube.New(config)
	must.Succeed(t, err)
	t.Cleanup(client.Close)
	return client
}

// node is a Node, with the credentials that whoever controls the machine has.
type node struct {
	t             testing.TB
	c             *cluster.Cluster
	name          string
	kubelet, gate *kube.Client
}

// absentNode is a machine whose kubelet has not registered yet.
func absentNode(t testing.TB, c *cluster.Cluster, name string) *node {
	t.Helper()
	return &node{
		t: t, c: c, name: name,
		kubelet: connect(t, c.RESTConfig(cluster.Credential{Cert: c.CA.Client("system:node:"+name, "system:nodes")})),
		gate:    connect(t, c.RESTConfig(cluster.Credential{Cert: c.CA.Client(names.GateUserPrefix+name, names.GatesGroup)})),
	}
}

func worker(t testing.TB, c *cluster.Cluster, ips ...string) *node {
	t.Helper()
	return absentNode(t, c, cluster.UniqueName("node")+".example").register(ips...)
}

func (n *node) register(ips ...string) *node {
	n.t.Helper()
	must.Succeed(n.t, n.kubelet.Create(n.t.Context(), nodesPath, object{"metadata": object{"name": n.name}, "status": addresses(ips)}, nil))
	n.t.Cleanup(func() { _ = n.delete() })
	return n
}

func (n *node) delete() error { return n.c.Client.Delete(context.Background(), nodesPath+"/"+n.name) }

// list has the kubelet replace the Node's addresses.
func (n *node) list(ips ...string) {
	n.t.Helper()
	must.Succeed(n.t, n.kubelet.MergePatch(n.t.Context(), nodesPath+"/"+n.name+"/status", object{"status": addresses(ips)}, nil))
}

func addresses(ips []string) object {
	list := []object{}
	for _, ip := range ips {
		list = append(list, object{"type": "InternalIP", "address": ip})
	}
	return object{"addresses": list}
}

func (n *node) labelAsControlPlane(by *kube.Client) error {
	return by.MergePatch(n.t.Context(), nodesPath+"/"+n.name, object{"metadata": object{"labels": object{controlPlaneLabel: ""}}}, nil)
}

func (n *node) promote() *node {
	n.t.Helper()
	must.Succeed(n.t, n.labelAsControlPlane(n.c.Client))
	return n
}

// boundToken asks for a token of the account that is bound to a Pod or a Node.
func boundToken(t testing.TB, as *kube.Client, account, kind string, to metav1.ObjectMeta) (string, error) {
	var reply struct{ Status struct{ Token string } }
	err := as.Create(t.Context(), "/api/v1/namespaces/"+namespace+"/serviceaccounts/"+account+"/token",
		object{"spec": object{"boundObjectRef": object{"apiVersion": "v1", "kind": kind, "name": to.Name, "uid": to.UID}}}, &reply)
	return reply.Status.Token, err
}

// run schedules a pod of the account, and returns it with the token that the
// kubelet gets for it. The API server's caches know the pod only from then on.
func (n *node) run(account string) (pod metav1.ObjectMeta, token string) {
	n.t.Helper()
	n.c.T(n.t).ServiceAccount(namespace, account, cluster.TokenOptions{})
	var created metav1.PartialObjectMetadata
	must.Succeed(n.t, n.c.Client.Create(n.t.Context(), "/api/v1/namespaces/"+namespace+"/pods", object{
		"metadata": object{"name": cluster.UniqueName("pod")},
		"spec":     object{"nodeName": n.name, "serviceAccountName": account, "containers": []object{{"name": "gate", "image": "none"}}},
	}, &created))
	gate.Eventually(n.t, func() (err error) {
		token, err = boundToken(n.t, n.kubelet, account, "Pod", created.ObjectMeta)
		return err
	})
	return created.ObjectMeta, token
}

// pod returns a client with the token of a new pod of the account.
func (n *node) pod(account string) *kube.Client {
	n.t.Helper()
	_, token := n.run(account)
	return connect(n.t, n.c.RESTConfig(cluster.Credential{Token: token}))
}

// bootstrap returns a client with a token from `rbacgate bootstrap-kubeconfig`.
func (n *node) bootstrap(args ...string) *kube.Client {
	n.t.Helper()
	result := gate.Run(n.t, append([]string{"bootstrap-kubeconfig", "--kubeconfig=" + n.c.Kubeconfig, "--node-name=" + n.name}, args...)...)
	if result.ExitCode != 0 {
		n.t.Fatalf("bootstrap-kubeconfig: %+v", result)
	}
	config, err := kubeconf.FindConfig(pki.TempFile(n.t, "bootstrap.conf", result.Stdout))
	must.Succeed(n.t, err)
	client := connect(n.t, config)
	gate.Eventually(n.t, func() error { return client.Get(n.t.Context(), "/api", nil) })
	return client
}

// request is a CSR to be made. A gate's come from client and serving.
type request struct {
	x509.CertificateRequest
	name, signer string
	usages       []string
	seconds      int
	key          crypto.Signer
	suffix       string // follows the PEM block
}

func (n *node) client() *request {
	r := &request{signer: names.ClientSigner, usages: []string{"digital signature", "client auth"}, seconds: 3600, key: pki.NewKey()}
	r.Subject = names.ClientSubject(n.name)
	return r
}

func (n *node) serving(sans ...string) *request {
	r := n.client()
	r.Subject, r.signer, r.usages[1] = names.ServingSubject(n.name), names.ServingSigner, "server auth"
	for _, san := range sans {
		if ip := net.ParseIP(san); ip != nil {
			r.IPAddresses = append(r.IPAddresses, ip)
		} else {
			r.DNSNames = append(r.DNSNames, san)
		}
	}
	return r
}

func (r *request) with(change func(*request)) *request {
	change(r)
	return r
}

func (r *request) to(signer string) *request {
	return r.with(func(r *request) { r.signer = signer })
}

func (r *request) object(t testing.TB) object {
	t.Helper()
	der, err := x509.CreateCertificateRequest(rand.Reader, &r.CertificateRequest, r.key)
	must.Succeed(t, err)
	r.name = cmp.Or(r.name, cluster.UniqueName("request"))
	spec := object{
		"request":    append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}), r.suffix...),
		"signerName": r.signer, "usages": r.usages,
	}
	if r.seconds != 0 {
		spec["expirationSeconds"] = r.seconds
	}
	return object{"metadata": object{"name": r.name, "labels": object{names.UsageLabel: "any"}}, "spec": spec}
}

// csr is a CSR that has been made.
type csr struct {
	t       testing.TB
	c       *cluster.Cluster
	created certificatesv1.CertificateSigningRequest
}

func submit(t testing.TB, c *cluster.Cluster, as *kube.Client, r *request) *csr {
	t.Helper()
	made := &csr{t: t, c: c}
	must.Succeed(t, as.Create(t.Context(), kube.CSRsPath, r.object(t), &made.created))
	return made
}

// ask submits a request with the node's gate identity.
func (n *node) ask(r *request) *csr {
	n.t.Helper()
	return submit(n.t, n.c, n.gate, r)
}

func (c *csr) path() string { return kube.CSRsPath + "/" + url.PathEscape(c.created.Name) }

func (c *csr) get() (now certificatesv1.CertificateSigningRequest) {
	c.t.Helper()
	must.Succeed(c.t, c.c.Client.Get(c.t.Context(), c.path(), &now))
	return now
}

// state is "Approved: message" or "Denied: message", else a "Pending: message" for each Event.
func (c *csr) state() string {
	c.t.Helper()
	var events struct {
		Items []corev1.Event
	}
	must.Succeed(c.t, c.c.Client.Get(c.t.Context(), "/api/v1/namespaces/default/events?fieldSelector=involvedObject.uid="+string(c.created.UID), &events))
	var lines []string
	for _, condition := range c.get().Status.Conditions {
		lines, events.Items = append(lines, string(condition.Type)+": "+condition.Message), nil
	}
	for _, event := range events.Items {
		lines = append(lines, "Pending: "+event.Message)
	}
	return strings.Join(lines, "\n")
}

// expect waits for a state that contains want. Any other decision fails at once.
func (c *csr) expect(want string) *csr {
	c.t.Helper()
	gate.Eventually(c.t, func() error {
		state := c.state()
		if strings.Contains(state, want) {
			return nil
		}
		if state != "" && !strings.HasPrefix(state, "Pending") {
			c.t.Fatalf("state %q, want %q", state, want)
		}
		return fmt.Errorf("state %q, want %q", state, want)
	})
	return c
}

func (c *csr) expectUntouched() {
	c.t.Helper()
	if state := c.state(); state != "" || c.get().ResourceVersion != c.created.ResourceVersion {
		c.t.Fatalf("the request was touched; its state is %q", state)
	}
}

// issued waits for the approval and for the signer.
func (c *csr) issued() (certificate []byte) {
	c.t.Helper()
	c.expect("Approved")
	gate.Eventually(c.t, func() error {
		if certificate = c.get().Status.Certificate; certificate == nil {
			return fmt.Errorf("not signed: %s", c.state())
		}
		return nil
	})
	return certificate
}

// ownSigners are known to no approver but those that a test starts with them.
type ownSigners struct{ client, serving string }

func newSigners() ownSigners {
	name := cluster.UniqueName("example.com/signer")
	return ownSigners{name + "-client", name + "-serving"}
}

// launch returns an approver for the signers, and the URL of its health port.
func (s ownSigners) launch(t testing.TB, kubeconfig string, args ...string) (*gate.Gate, string) {
	t.Helper()
	approver := gate.Start(t, append([]string{
		"approver", "--kubeconfig=" + kubeconfig, "--health-listen-address=127.0.0.1:0",
		"--client-signer-name=" + s.client, "--serving-signer-name=" + s.serving,
	}, args...)...)
	return approver, "http://" + approver.Address("health")
}

// start is launch, and waits until the approver is ready.
func (s ownSigners) start(t testing.TB, kubeconfig string, args ...string) (*gate.Gate, string) {
	t.Helper()
	approver, health := s.launch(t, kubeconfig, args...)
	gate.NewClient(t, gate.ClientOptions{}).Await(health+"/readyz", http.StatusOK)
	return approver, health
}
