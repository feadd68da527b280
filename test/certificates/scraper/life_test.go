package scraper

import (
	"errors"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
)

func TestRenewalCostsNoScrape(t *testing.T) {
	s := install(t).start()
	bundle, pages := s.release.Bundle(), s.pages()
	// A certificate is renewed at half of its life. The signer finds this one once scrapes are under way.
	old := selfSigned(-2*time.Hour, time.Hour)
	s.signer.Kill()
	setData(t, configMapPath(chart.Namespace), object{names.Scrapers: string(old.CertPEM)})
	setData(t, scraperSecret, map[string][]byte{corev1.TLSCertKey: old.CertPEM, corev1.TLSPrivateKeyKey: old.KeyPEM})

	// One scraper takes up the Secret at once, and the other never.
	late := s.client(bundle, gate.ClientOptions{Cert: old, HTTP2: true})
	s.awaitPages(late, http.StatusOK)
	stop := keepChecking(t, func() error {
		cert, err := readScraperSecret()
		if err != nil {
			return err
		}
		return errors.Join(expectPages(s.client(bundle, gate.ClientOptions{Cert: cert, NewConnections: true}), pages), expectPages(late, pages))
	})
	s.release.StartSigner()
	s.awaitScraper(old)
	stop()
	s.expectNoReview()
}

func TestEmptyingTheListRevokesAndScrapesComeBack(t *testing.T) {
	s := install(t).start()
	bundle, old := s.release.Bundle(), s.awaitScraper(nil)
	clients := []*gate.Client{s.client(bundle, gate.ClientOptions{Cert: old}), s.client(bundle, gate.ClientOptions{Cert: old, HTTP2: true})}
	for _, client := range clients {
		s.awaitPages(client, http.StatusOK)
	}

	setData(t, configMapPath(chart.Namespace), object{names.Scrapers: ""})
	emptied := time.Now()
	for _, client := range clients {
		s.awaitPages(client, http.StatusUnauthorized)
	}
	t.Logf("shut out after %s", time.Since(emptied))
	s.awaitPages(s.client(bundle, gate.ClientOptions{Cert: s.awaitScraper(old)}), http.StatusOK)
	t.Logf("scrapes are back after %s", time.Since(emptied))
	for _, page := range s.pages() {
		clients[0].Expect(page, http.StatusUnauthorized)
	}
	s.expectNoReview()
}

func TestAPIServerRefusesTheScrapersCertificate(t *testing.T) {
	s := install(t)
	s.release.StartSigner()
	api := shared.T(t).Connect(cluster.Credential{Cert: s.awaitScraper(nil)})
	if err := api.Get(t.Context(), "/metrics", nil); !apierrors.IsUnauthorized(err) {
		t.Errorf("got %v, want 401", err)
	}
}

// expectNoReview goes by the gates' own count. The audit log's is in TestListedCertificateCostsNoAPICall.
func (s *site) expectNoReview() {
	s.t.Helper()
	client := s.client(s.release.Bundle(), gate.ClientOptions{Cert: s.awaitScraper(nil)})
	for _, page := range s.pages() {
		if reviews := client.Metrics(page + "/rbacgate").Sum("rbacgate_reviews_total"); reviews > 0 {
			s.t.Errorf("the gate of %s has made %v reviews", page, reviews)
		}
	}
}
