package certificates

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// ownScraper trusts only what the signer publishes now. With no server name, it verifies the address.
func (s *site) ownScraper(t *testing.T, release *chart.Release, serverName string) *gate.Client {
	client := gate.NewClient(t, gate.ClientOptions{CA: s.CA, Token: s.scraperToken, NewConnections: true})
	client.Transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: serverName}
	client.Transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(release.Bundle()))
	return client
}

func issuerKey(client *gate.Client, g *gate.Gate) []byte {
	return client.Expect(g.URL("default")+"/metrics", http.StatusOK).TLS.PeerCertificates[0].AuthorityKeyId
}

// A node's gate and a sidecar go through the life of a signer.
func TestOwnSigner(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, chart.WithEndpointSlices())
	h := c.T(t)
	release := chart.Install(t, c, chart.Own+"\nsigner: {allowedCIDRs: [127.0.0.0/8]}")
	s := &site{Cluster: c, scraperToken: h.Caller("/metrics").Token}

	// The node comes from the cluster's authority, with a good certificate of it.
	n := s.newNode(t).register().install(young, young)
	n.kubeconfig = h.Kubeconfig(cluster.Credential{Cert: n.issue(s.CA, certdir.Client, young)})
	onNode := n.start("--rotate-certificates=false", "--serving-signer-name="+names.OwnSigner)
	n.expectSelfSigned(onNode)

	namespace, args := release.PlaceSidecar(n.name)
	h.Kubectl("create", "clusterrolebinding", namespace, "--clusterrole="+names.SidecarRole, "--serviceaccount="+namespace+":web")
	h.AwaitRBAC()
	sidecar := gate.Start(t, append(args, "--proxy-endpoints-port="+strconv.Itoa(proc.FreePort()))...)
	signer := release.StartSigner()
	awaitIssued(onNode, certdir.Serving)

	// The pod is not ready, and would stay so with a probe of the gate's own readiness.
	n.expectSelfSigned(sidecar)
	h.Kubectl("expose", "deployment/web", "--namespace="+namespace, "--port=8443")
	awaitIssued(sidecar, certdir.Serving)
	for _, name := range names.ServiceDNSNames("web", namespace) {
		s.ownScraper(t, release, name).Expect(sidecar.URL(ownListener)+"/readyz", http.StatusOK)
	}
	if warnings := sidecar.Lines("--cert-dir"); len(warnings) > 0 {
		t.Errorf("a sidecar needs no volume, yet: %s", warnings)
	}
	first := issuerKey(s.ownScraper(t, release, ""), onNode)

	// A new CA changes nothing until a gate renews, as it does when its file is removed.
	old := release.Bundle()
	h.Kubectl("patch", "secret/"+names.CA, "--namespace="+chart.Namespace, "--type=merge", `--patch={"data":null}`)
	gate.Eventually(t, func() error {
		if release.Bundle() == old {
			return errors.New("the bundle is as before")
		}
		return nil
	})
	scraper := s.ownScraper(t, release, "")
	if !slices.Equal(issuerKey(scraper, onNode), first) {
		t.Error("the gate renewed before scrapers could have the new CA")
	}
	must.Succeed(t, os.Remove(filepath.Join(n.dir, "serving.pem")))
	gate.Eventually(t, func() error {
		if slices.Equal(issuerKey(scraper, onNode), first) {
			return errors.New("still the first CA")
		}
		return nil
	})

	// With the signer down both serve, and the one with a directory also after a restart.
	signer.Kill()
	issuerKey(s.ownScraper(t, release, "web."+namespace+".svc"), sidecar)
	onNode.Stop()
	onNode = n.start("--rotate-certificates=false", "--serving-signer-name="+names.OwnSigner)
	issuerKey(scraper, onNode)

	// On the way back, the signer's certificate is not served either.
	onNode.Stop()
	onNode = n.start("--rotate-certificates=false")
	n.expectSelfSigned(onNode)
	onNode.WaitLog("ignoring the stored certificate", "it is from the signer "+names.OwnSigner)
}
