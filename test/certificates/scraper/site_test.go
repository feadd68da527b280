package scraper

import (
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

const (
	secrets       = "/api/v1/namespaces/" + chart.Namespace + "/secrets/"
	scraperSecret = secrets + names.ScraperSecret
	signerFlag    = "--signer-namespace=" + chart.Namespace

	// The scheduler and the controller manager need the API server to serve metrics at all.
	values = chart.Own + `
signer: {allowedCIDRs: [127.0.0.0/8]}
presets: {kube-scheduler: {enabled: false}, kube-controller-manager: {enabled: false}}
daemonSets: {extraArgs: [--token-cache-ttl=1s, --authorized-cache-ttl=1s, --outage-grace=2s]}`
)

// site is the chart with its signer, and a gate of each kind. etcd is real, and an
// upstream stands in for kube-proxy, which would change the machine's packet filter.
type site struct {
	t       *testing.T
	release *chart.Release

	signer, controlPlane, worker, staticPod *gate.Gate
	staticPodArgs                           []string
}

// install leaves the cluster as after a first install, with no signer running yet.
func install(t *testing.T) *site {
	t.Helper()
	for _, path := range []string{kube.CSRsPath, kube.NodesPath, secrets + names.CA, scraperSecret, configMapPath(chart.Namespace)} {
		if err := shared.Client.Delete(t.Context(), path); !apierrors.IsNotFound(err) {
			must.Succeed(t, err)
		}
	}
	return &site{t: t, release: chart.Install(t, shared, values)}
}

func (s *site) addNode(ip string, controlPlane bool) (name string) {
	name = cluster.UniqueName("node")
	s.release.AddNode(name, ip, controlPlane)
	return name
}

// start runs the signer and the nodes' gates, and waits until those have their certificates.
func (s *site) start() *site {
	s.t.Helper()
	s.signer = s.release.StartSigner()
	s.controlPlane = s.release.StartGate("DaemonSet/rbacgate-control-plane", s.addNode("127.0.0.3", true), "127.0.0.3")
	s.worker = s.release.StartGate("DaemonSet/rbacgate-workers", s.addNode("127.0.0.4", false), "127.0.0.4")

	// These are the flags and the credential that install gives etcd's sidecar.
	node := s.addNode("127.0.0.5", true)
	s.staticPodArgs = []string{
		"--preset=etcd:" + strconv.Itoa(shared.Ports.EtcdMetrics), "--node-ip=127.0.0.5", "--node-name=" + node,
		"--rotate-server-certificates", "--serving-signer-name=" + names.OwnSigner, "--cert-dir=" + s.t.TempDir(),
		"--kubeconfig=" + shared.T(s.t).Kubeconfig(cluster.Credential{Cert: shared.CA.Client(names.GateUserPrefix+node, names.GatesGroup)}),
	}
	s.staticPod = gate.Start(s.t, append(s.staticPodArgs, signerFlag)...)
	for _, g := range s.gates() {
		g.WaitLog("certificate issued")
	}
	return s
}

func (s *site) gates() []*gate.Gate { return []*gate.Gate{s.controlPlane, s.worker, s.staticPod} }

// startSidecar returns a pod's gate that has its certificate, and the name in that.
func (s *site) startSidecar() (g *gate.Gate, serverName string) {
	s.t.Helper()
	h := shared.T(s.t)
	namespace, args := s.release.PlaceSidecar(s.addNode("127.0.0.6", false))
	h.Kubectl("create", "clusterrolebinding", namespace, "--clusterrole="+names.SidecarRole, "--serviceaccount="+namespace+":web")
	h.Kubectl("expose", "deployment/web", "--namespace="+namespace, "--port=8443")
	h.AwaitRBAC()
	g = gate.Start(s.t, append(args, signerFlag, "--proxy-endpoints-port="+strconv.Itoa(proc.FreePort()))...)
	g.WaitLog("certificate issued")
	return g, "web." + namespace + ".svc"
}

// pages are the metrics of etcd and kube-proxy, wherever a gate serves them.
func (s *site) pages() []string {
	return []string{
		s.controlPlane.URL("etcd") + "/metrics", s.controlPlane.URL("kube-proxy") + "/metrics",
		s.worker.URL("kube-proxy") + "/metrics", s.staticPod.URL("etcd") + "/metrics",
	}
}

// client verifies gates with bundle. It keeps its connections unless options say otherwise.
func (s *site) client(bundle string, options gate.ClientOptions) *gate.Client {
	client := gate.NewClient(s.t, options)
	client.Transport.TLSClientConfig.RootCAs = x509.NewCertPool()
	client.Transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(bundle))
	return client
}

func readScraperSecret() (*pki.Cert, error) {
	var secret corev1.Secret
	if err := shared.Client.Get(context.Background(), scraperSecret, &secret); err != nil {
		return nil, err
	}
	cert := &pki.Cert{CertPEM: secret.Data[corev1.TLSCertKey], KeyPEM: secret.Data[corev1.TLSPrivateKeyKey]}
	pair, err := tls.X509KeyPair(cert.CertPEM, cert.KeyPEM)
	if err == nil {
		cert.Leaf, cert.Key = pair.Leaf, pair.PrivateKey.(crypto.Signer)
	}
	return cert, err
}

// awaitScraper returns the Secret's certificate, once that is another than old, which may be nil.
func (s *site) awaitScraper(old *pki.Cert) (cert *pki.Cert) {
	s.t.Helper()
	gate.Eventually(s.t, func() (err error) {
		if cert, err = readScraperSecret(); err == nil && old != nil && cert.Leaf.Equal(old.Leaf) {
			return errors.New("the Secret still has the old certificate")
		}
		return err
	})
	return cert
}

func (s *site) awaitPages(client *gate.Client, status int) {
	s.t.Helper()
	for _, page := range s.pages() {
		client.Await(page, status)
	}
}

func expectPages(client *gate.Client, pages []string) (err error) {
	for _, page := range pages {
		err = errors.Join(err, client.Check(page, http.StatusOK))
	}
	return err
}

// keepChecking fails the test if check ever does, between now and a last call in stop.
func keepChecking(t *testing.T, check func() error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for last := false; !last; {
			last = !kube.Sleep(ctx, 250*time.Millisecond)
			if err := check(); err != nil {
				t.Error(err)
				return
			}
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}
