package certificates

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

func TestBootstrapGetsBothCertificates(t *testing.T) {
	t.Parallel()
	s := shared
	for name, ip := range map[string]string{"IPv4": nodeIP, "IPv6": "::1"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := s.newNode(t)
			n.ip, n.kubeconfig = ip, ""
			g := n.register().withBootstrap().start("-v=10")
			served := n.awaitWorking(g)

			if !served.Equal(n.stored(certdir.Serving)) || len(served.IPAddresses) != 1 || len(served.DNSNames) != 0 {
				t.Errorf("serving a certificate for %v %v, want the stored one for %s alone", served.IPAddresses, served.DNSNames, ip)
			}
			n.expectRequests(1, 1)
			if user := n.requests(certdir.Serving)[0].Spec.Username; user != names.GateUserPrefix+n.name {
				t.Errorf("the serving certificate was requested by %s", user)
			}
			for call := range s.T(t).Requests(n.requests(certdir.Client)[0].Spec.Username) {
				if !strings.HasSuffix(call, " certificatesigningrequests") {
					t.Errorf("the bootstrap token was used to %s", call)
				}
			}
			metrics := n.metrics(g)
			for _, usage := range usages {
				label := "usage=" + string(usage)
				expiry := metrics.Sum("rbacgate_certificate_expiry_timestamp_seconds", label)
				lifetime := expiry - metrics.Sum("rbacgate_certificate_issued_timestamp_seconds", label, "source=csr")
				if expiry != float64(n.stored(usage).NotAfter.Unix()) || math.Round(lifetime/86400) != 30 {
					t.Errorf("%s: expiry %f and lifetime %f, want 30 days", usage, expiry, lifetime)
				}
			}
			config, err := clientcmd.BuildConfigFromFlags("", n.bootstrap)
			must.Succeed(t, err)
			if strings.Contains(g.Logs(), config.BearerToken) || strings.Contains(g.Logs(), "PRIVATE KEY") {
				t.Error("a credential was logged")
			}

			// The directory alone is enough from here on, for renewals too.
			g.Stop()
			must.Succeed(t, os.Remove(n.bootstrap))
			n.save(certdir.Client, n.issue(s.CA, certdir.Client, due))
			g = n.start()
			if !n.scrape(g).Equal(served) {
				t.Error("another certificate is served after a restart")
			}
			awaitIssued(g, certdir.Client)
			n.expectRequests(2, 1)
		})
	}
}

// A gate that was down until its certificate expired waits for a credential.
func TestExpiredGateWaitsForABootstrapCredential(t *testing.T) {
	t.Parallel()
	s := shared
	n := s.newNode(t).register().withBootstrap().install(expired, young)
	aside := n.bootstrap + ".aside"
	must.Succeed(t, os.Rename(n.bootstrap, aside))
	g := n.start()
	g.WaitLog("has expired", "no credential to bootstrap with")
	n.scraper().Expect(g.URL("default")+"/healthz", http.StatusOK)
	n.scraper().Expect(g.URL("default")+"/metrics", http.StatusServiceUnavailable)

	must.Succeed(t, os.Rename(aside, n.bootstrap))
	n.awaitWorking(g)
	n.expectRequests(1, 0)
}

// Nothing answers this gate's renewal, since its Node is not there until the certificate has expired.
func TestCertificateThatExpiresInUseIsBootstrappedAgain(t *testing.T) {
	t.Parallel()
	s := shared
	n := s.newNode(t).withBootstrap().install(age{24 * time.Hour, 3 * time.Second}, young)
	aside := n.bootstrap + ".aside"
	must.Succeed(t, os.Rename(n.bootstrap, aside))
	g := n.start()
	g.WaitLog("has expired", "rbacgate bootstrap-kubeconfig --node-name="+n.name+" to "+n.bootstrap)

	n.register()
	must.Succeed(t, os.Rename(aside, n.bootstrap))
	n.awaitWorking(g)
}

// With no bootstrap file, the directory is all that the next start has.
func TestEmptiedDirectoryIsFilledAgain(t *testing.T) {
	t.Parallel()
	s := shared
	n := s.newNode(t).register().withBootstrap().install(young, young)
	n.kubeconfig = ""
	g := n.start()
	n.awaitWorking(g)
	must.Succeed(t, os.Remove(n.bootstrap))
	g.WaitLog("reloaded", "API server credentials")
	n.writeFile("format", []byte{0, 0})
	for _, name := range []string{"cluster.kubeconfig", "client.pem", "serving.pem"} {
		must.Succeed(t, os.Remove(filepath.Join(n.dir, name)))
	}
	awaitIssued(g, usages...)
	g.WaitLog("saved the API server's address again")
	g.Stop()
	n.expectRenewed(n.start())
	n.expectRequests(1, 1)
}

// With another signer the gate cannot tell that a certificate is bad, until the API server keeps saying so.
func TestCertificateThatTheAPIServerRefusesIsReplaced(t *testing.T) {
	t.Parallel()
	s := shared
	n := s.newNode(t).register().withBootstrap().install(young, young)
	n.save(certdir.Client, n.issue(pki.NewCA("retired"), certdir.Client, young))
	started := time.Now()
	g := n.start("--client-signer-name=example.com/clients")
	scraper, metrics := n.scraper(), g.URL("default")+"/metrics"
	for len(g.Lines("certificate requested", "the API server refuses it")) == 0 && time.Since(started) < proc.Timeout {
		scraper.Expect(metrics, http.StatusServiceUnavailable)
		time.Sleep(250 * time.Millisecond)
	}
	request := n.awaitPending(certdir.Client)
	if waited := time.Since(started); waited < 10*time.Second || !strings.HasPrefix(request.Spec.Username, "system:bootstrap:") {
		t.Errorf("%s asked after %s, want the bootstrap token after 10s of refusals", request.Spec.Username, waited)
	}
	s.T(t).Kubectl("certificate", "approve", request.Name)
	n.sign(request, s.CA)
	n.awaitWorking(g)
}

// With no approver and no identity of its own, a gate asks with the credential it has.
func TestRequestWaitsForApprovalByHand(t *testing.T) {
	t.Parallel()
	s := shared
	n := s.newNode(t)
	account := s.T(t).Caller()
	s.T(t).Grant(cluster.User(account.User), cluster.CreateReviews(), rbacv1.PolicyRule{
		APIGroups: []string{"certificates.k8s.io"}, Resources: []string{"certificatesigningrequests"}, Verbs: []string{"create", "get", "watch"},
	})
	n.kubeconfig = s.T(t).Kubeconfig(cluster.Credential{Cert: s.CA.Client(account.User)})
	g := n.start("--rotate-certificates=false")
	n.expectSelfSigned(g)
	name := n.awaitPending(certdir.Serving).Name
	g.WaitLog("awaits approval", "kubectl certificate approve "+name)

	s.T(t).Kubectl("certificate", "approve", name)
	n.awaitWorking(g)
	n.expectRequests(0, 1)
	if calls := s.T(t).Requests(account.User); calls["get certificatesigningrequests"] > 2 || calls["watch certificatesigningrequests"] > 2 {
		t.Errorf("waiting took these calls: %v", calls)
	}
}

// The test signs, as cert-manager would, with a CA that is not the cluster's.
func TestAnotherSignerMayIssue(t *testing.T) {
	t.Parallel()
	s := shared
	n := s.newNode(t).install(young, expired)
	const signer = "--serving-signer-name=clusterissuers.cert-manager.io/metrics"
	g := n.start(signer)
	request := n.awaitPending(certdir.Serving)
	s.T(t).Kubectl("certificate", "approve", request.Name)
	g.Stop()
	g = n.start(signer)
	g.WaitLog("approved but not signed", "clusterissuers.cert-manager.io/metrics")

	ca := pki.NewCA("metrics")
	n.sign(request, ca)
	awaitIssued(g, certdir.Serving)
	g.Stop()
	g = n.start(signer)
	gate.NewClient(t, gate.ClientOptions{CA: ca, Token: s.scraperToken}).Expect(g.URL(ownListener)+"/readyz", http.StatusOK)
	n.expectRequests(0, 1)
}

// sign does a signer's part for an approved request.
func (n *node) sign(request certificatesv1.CertificateSigningRequest, ca *pki.CA) {
	n.t.Helper()
	asked := parseRequest(n.t, request)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: asked.Subject, IPAddresses: asked.IPAddresses, NotBefore: time.Now().Add(-time.Second), NotAfter: time.Now().Add(time.Hour),
	}, ca.Leaf, asked.PublicKey, ca.Key)
	must.Succeed(n.t, err)
	n.setStatus(request.Name, map[string]any{"certificate": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})})
}

func (n *node) setStatus(name string, status map[string]any) {
	n.t.Helper()
	must.Succeed(n.t, n.site.Client.MergePatch(n.t.Context(), kube.CSRsPath+"/"+name+"/status", map[string]any{"status": status}, nil))
}

func parseRequest(t *testing.T, request certificatesv1.CertificateSigningRequest) *x509.CertificateRequest {
	t.Helper()
	block, _ := pem.Decode(request.Spec.Request)
	parsed, err := x509.ParseCertificateRequest(block.Bytes)
	must.Succeed(t, err)
	return parsed
}
