package certificates

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// node is one gate's Node, directory and flags, which stay from one process to the next.
type node struct {
	t    *testing.T
	site *site
	name string
	ip   string
	dir  string
	// kubeconfig has the server and the CA, and no user. It may be empty, as may bootstrap.
	kubeconfig, bootstrap string
	upstream              string
}

// newNode returns a node that has no Node yet, so the approver leaves its requests pending.
func (s *site) newNode(t *testing.T) *node {
	t.Helper()
	return &node{
		t: t, site: s, name: cluster.UniqueName("cp") + ".eu-1.example.com", ip: nodeIP, dir: filepath.Join(t.TempDir(), "pki"),
		kubeconfig: s.T(t).Kubeconfig(cluster.Credential{}), upstream: gate.NewUpstream(t, gate.UpstreamOptions{}).URL,
	}
}

// register creates the Node.
func (n *node) register() *node {
	n.t.Helper()
	var object corev1.Node
	object.Name, object.Labels = n.name, map[string]string{"node-role.kubernetes.io/control-plane": ""}
	object.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: n.ip}}
	must.Succeed(n.t, n.site.Client.Create(n.t.Context(), "/api/v1/nodes", object, nil))
	return n
}

// withBootstrap gives the node a kubeconfig from `rbacgate bootstrap-kubeconfig`.
func (n *node) withBootstrap() *node {
	n.t.Helper()
	result := gate.Run(n.t, "bootstrap-kubeconfig", "--kubeconfig="+n.site.Kubeconfig, "--node-name="+n.name)
	if result.ExitCode != 0 {
		n.t.Fatal(result.Stderr)
	}
	n.bootstrap = pki.TempFile(n.t, "bootstrap.conf", result.Stdout)
	return n
}

func (n *node) start(args ...string) *gate.Gate {
	n.t.Helper()
	return gate.Start(n.t, append([]string{
		"--secure-listen-address=" + net.JoinHostPort(n.ip, "0"), "--node-ip=" + n.ip, "--proxy-endpoints-port=" + strconv.Itoa(proc.FreePort()), "--upstream=" + n.upstream,
		"--rotate-certificates", "--rotate-server-certificates", "--node-name=" + n.name, "--cert-dir=" + n.dir,
		"--kubeconfig=" + n.kubeconfig, "--bootstrap-kubeconfig=" + n.bootstrap, "--tls-reload-interval=100ms",
	}, args...)...)
}

// age is how much of its life a certificate has behind it.
type age struct{ since, until time.Duration }

var (
	young   = age{time.Minute, 24 * time.Hour}
	due     = age{24 * time.Hour, time.Hour}
	expired = age{24 * time.Hour, -time.Minute}
)

func (n *node) issue(ca *pki.CA, usage certdir.Usage, a age) *pki.Cert {
	template := &x509.Certificate{
		Subject: names.ClientSubject(n.name), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		NotBefore: time.Now().Add(-a.since - 5*time.Minute), NotAfter: time.Now().Add(a.until),
	}
	if usage == certdir.Serving {
		template.Subject, template.ExtKeyUsage[0] = names.ServingSubject(n.name), x509.ExtKeyUsageServerAuth
		template.IPAddresses = []net.IP{net.ParseIP(n.ip)}
	}
	return ca.Issue(template, pki.NewKey())
}

func (n *node) store() *certdir.Store { return certdir.Open(n.dir, nil) }

func (n *node) save(usage certdir.Usage, cert *pki.Cert) {
	n.t.Helper()
	must.Succeed(n.t, n.store().Save(usage, new(cert.TLS())))
}

// install signs both certificates with the cluster's CA, as `rbacgate install` does.
func (n *node) install(client, serving age) *node {
	n.t.Helper()
	n.save(certdir.Client, n.issue(n.site.CA, certdir.Client, client))
	n.save(certdir.Serving, n.issue(n.site.CA, certdir.Serving, serving))
	return n
}

// stored fails unless the directory has a certificate with its own key.
func (n *node) stored(usage certdir.Usage) *x509.Certificate {
	n.t.Helper()
	pair, err := n.store().Load(usage, files.Read)
	must.Succeed(n.t, err)
	return pair.Leaf
}

func (n *node) writeFile(name string, data []byte) {
	n.t.Helper()
	must.Succeed(n.t, os.MkdirAll(n.dir, 0o700))
	must.Succeed(n.t, pki.WriteFile(filepath.Join(n.dir, name), data))
}

// requests returns the node's CSRs.
func (n *node) requests(usage certdir.Usage) []certificatesv1.CertificateSigningRequest {
	n.t.Helper()
	var list certificatesv1.CertificateSigningRequestList
	must.Succeed(n.t, n.site.Client.Get(n.t.Context(), kube.CSRsPath+"?labelSelector="+url.QueryEscape(names.UsageLabel+"="+string(usage)), &list))
	return slices.DeleteFunc(list.Items, func(csr certificatesv1.CertificateSigningRequest) bool { return !strings.Contains(csr.Name, n.name) })
}

func (n *node) expectRequests(client, serving int) {
	n.t.Helper()
	if c, s := len(n.requests(certdir.Client)), len(n.requests(certdir.Serving)); c != client || s != serving {
		n.t.Errorf("%d client and %d serving CSRs, want %d and %d", c, s, client, serving)
	}
}

// awaitPending waits for a CSR that has no condition.
func (n *node) awaitPending(usage certdir.Usage) (pending certificatesv1.CertificateSigningRequest) {
	n.t.Helper()
	gate.Eventually(n.t, func() error {
		for _, pending = range n.requests(usage) {
			if len(pending.Status.Conditions) == 0 {
				return nil
			}
		}
		return fmt.Errorf("no pending %s CSR", usage)
	})
	return pending
}

// scraper trusts only the cluster's CA, and verifies the gate at each request.
func (n *node) scraper() *gate.Client {
	return gate.NewClient(n.t, gate.ClientOptions{CA: n.site.CA, Token: n.site.scraperToken, NewConnections: true})
}

// scrape fails unless a verified, authorized scrape works now, and returns the gate's certificate.
func (n *node) scrape(g *gate.Gate) *x509.Certificate {
	n.t.Helper()
	response := n.scraper().Expect(g.URL("default")+"/metrics", http.StatusOK)
	if response.Body != gate.UpstreamBody {
		n.t.Errorf("scraped %q", response.Body)
	}
	return response.TLS.PeerCertificates[0]
}

// awaitWorking waits until the gate is ready, and then scrapes it.
func (n *node) awaitWorking(g *gate.Gate) *x509.Certificate {
	n.t.Helper()
	scraper, readyz := n.scraper(), g.URL(ownListener)+"/readyz"
	scraper.Await(readyz, http.StatusOK)
	return n.scrape(g)
}

func (n *node) metrics(g *gate.Gate) gate.Metrics {
	n.t.Helper()
	return n.scraper().Metrics(g.URL(ownListener) + "/metrics")
}

func awaitIssued(g *gate.Gate, usages ...certdir.Usage) {
	for _, usage := range usages {
		g.WaitLog("certificate issued", "usage="+string(usage))
	}
}

// served returns the certificate that the gate presents, and which the scraper may well refuse.
func (n *node) served(g *gate.Gate) *x509.Certificate {
	n.t.Helper()
	response, err := n.scraper().Try(http.MethodGet, g.URL("default")+"/healthz")
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return refused.UnverifiedCertificates[0]
	}
	must.Succeed(n.t, err)
	return response.TLS.PeerCertificates[0]
}

// expectSelfSigned checks that a gate with no certificate answers probes, and is not ready.
func (n *node) expectSelfSigned(g *gate.Gate) {
	n.t.Helper()
	leaf := n.served(g)
	must.Succeed(n.t, leaf.CheckSignature(leaf.SignatureAlgorithm, leaf.RawTBSCertificate, leaf.Signature))
	pinned := gate.NewClient(n.t, gate.ClientOptions{CA: &pki.CA{Cert: &pki.Cert{Leaf: leaf}}})
	pinned.Expect(g.URL("default")+"/healthz", http.StatusOK)
	pinned.Expect(g.URL(ownListener)+"/livez", http.StatusOK)
	pinned.Expect(g.URL(ownListener)+"/readyz", http.StatusServiceUnavailable)
	g.WaitLog("self-signed")
}
