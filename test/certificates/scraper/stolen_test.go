package scraper

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

func TestStolenCAIsDroppedWithOneRenewalEach(t *testing.T) {
	s := install(t).start()
	sidecar, sidecarName := s.startSidecar()
	probes := []string{s.controlPlane.URL("proxy-endpoints") + "/readyz", s.worker.URL("proxy-endpoints") + "/readyz", s.staticPod.URL("etcd") + "/readyz"}
	sidecarProbe := sidecar.URL("proxy-endpoints") + "/readyz"
	allReadyUnder := func(bundle string) func() error {
		byAddress, byName := s.client(bundle, gate.ClientOptions{NewConnections: true}), s.client(bundle, gate.ClientOptions{NewConnections: true})
		byName.Transport.TLSClientConfig.ServerName = sidecarName
		return func() error {
			return errors.Join(expectPages(byAddress, probes), byName.Check(sidecarProbe, http.StatusOK))
		}
	}
	awaitBundleOf := func(count int) (bundle string) {
		gate.Eventually(t, func() error {
			if bundle = s.release.Bundle(); strings.Count(bundle, "BEGIN CERTIFICATE") != count {
				return fmt.Errorf("want %d CAs in\n%s", count, bundle)
			}
			return nil
		})
		return bundle
	}

	// These are the manual's two steps: replace the CA, and empty the bundle.
	stolen := awaitBundleOf(1)
	setData(t, secrets+names.CA, nil)
	stop := keepChecking(t, allReadyUnder(awaitBundleOf(2)))
	must.Succeed(t, allReadyUnder(stolen)())
	setData(t, configMapPath(chart.Namespace), nil)
	next := awaitBundleOf(1)
	if next == stolen {
		t.Fatal("the stolen CA is back in the bundle")
	}
	gate.Eventually(t, allReadyUnder(next))
	stop()

	gates := append(s.gates(), sidecar)
	for _, g := range gates {
		g.WaitLog("does not chain to the signer's bundle")
		expect.Equal(t, "planned renewals", len(g.Lines("does not chain to the signer's bundle")), 1)
	}
	requests := 0
	_, err := kube.List(t.Context(), shared.Client, kube.CSRsPath, func(*certificatesv1.CertificateSigningRequest) { requests++ })
	must.Succeed(t, err)
	expect.Equal(t, "certificate requests", requests, 2*len(gates))
}
