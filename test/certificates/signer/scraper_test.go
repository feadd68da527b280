package signer

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/internal/names"
	ownpki "github.com/rbacgate/rbacgate/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const (
	scraperExpiry = "rbacgate_signer_scraper_certificate_expiration_timestamp_seconds"
	day           = 24 * time.Hour
	// At this age a renewal gives gates seconds of notice, and not an hour.
	nearlyOver = 60*day - 30*time.Minute
)

// monitoring is the scraper's Secret and its list, under the chart's rights.
type monitoring struct {
	t          *testing.T
	subscriber string // a namespace with a copy of the CA
}

// installMonitoring also has the CA made and published, so that every later write is for the scraper.
func installMonitoring(t *testing.T) monitoring {
	t.Helper()
	install(t)
	namespace := subscribe(t, corev1.ConfigMap{})
	s := start(t)
	awaitBundle(t, namespace, awaitCA(t))
	expect.Equal(t, "series without the flag", len(s.client.Metrics(s.health+"/metrics").Select(scraperExpiry)), 0)
	s.Kill()
	return monitoring{t, namespace}
}

func (m monitoring) launch(meddler gate.Meddler) *signer {
	m.t.Helper()
	return launchCommand(m.t, gate.Command(m.t), meddler, "--scraper-secret="+home+"/"+names.ScraperSecret)
}

// pair is what a Secret holds, as PEM.
type pair struct{ certificate, key string }

func pairMade(t *testing.T, ago time.Duration) pair {
	t.Helper()
	made, err := ownpki.SelfSign(ownpki.Leaf{Usage: x509.ExtKeyUsageClientAuth, Lifetime: 60 * day}, time.Now().Add(-ago))
	must.Succeed(t, err)
	certificate, key, err := ownpki.EncodeKeyPair(made)
	must.Succeed(t, err)
	return pair{string(certificate), string(key)}
}

func (m monitoring) put(p pair) {
	m.t.Helper()
	setData(m.t, scraperPath, map[string][]byte{corev1.TLSCertKey: []byte(p.certificate), corev1.TLSPrivateKeyKey: []byte(p.key)})
}

func (m monitoring) setList(text string) {
	m.t.Helper()
	setData(m.t, configMapPath(home), object{names.Scrapers: text})
}

// inUseFor leaves things as they are that long after a renewal.
func (m monitoring) inUseFor(age time.Duration) pair {
	m.t.Helper()
	p := pairMade(m.t, age)
	m.setList(p.certificate)
	m.put(p)
	return p
}

func (m monitoring) secret() pair {
	m.t.Helper()
	var secret corev1.Secret
	must.Succeed(m.t, shared.Client.Get(m.t.Context(), scraperPath, &secret))
	return pair{string(secret.Data[corev1.TLSCertKey]), string(secret.Data[corev1.TLSPrivateKeyKey])}
}

func (m monitoring) listIn(namespace string) string {
	m.t.Helper()
	var configMap corev1.ConfigMap
	must.Succeed(m.t, shared.Client.Get(m.t.Context(), configMapPath(namespace), &configMap))
	return configMap.Data[names.Scrapers]
}

// awaitOtherThan returns the Secret's next pair, which must be whole and listed.
func (m monitoring) awaitOtherThan(old pair) (next pair, leaf *x509.Certificate) {
	m.t.Helper()
	gate.Eventually(m.t, func() error {
		if next = m.secret(); next == old {
			return fmt.Errorf("the Secret has not changed, and the list is\n%s", m.listIn(home))
		}
		return nil
	})
	parsed, err := tls.X509KeyPair([]byte(next.certificate), []byte(next.key))
	must.Succeed(m.t, err)
	expect.Contains(m.t, m.listIn(home), next.certificate)
	return next, parsed.Leaf
}

// delay keeps back a signer's first patch of path, and returns once that has come.
// Then arrive sends it on, even if the signer has given up, and returns its status.
func (m monitoring) delay(path string) (s *signer, arrive func() int) {
	m.t.Helper()
	reached, released, status := make(chan struct{}), make(chan struct{}), make(chan int, 1)
	var taken atomic.Bool
	s = m.launch(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !isPatch(r, path) || taken.Swap(true) {
			next.ServeHTTP(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		close(reached)
		select {
		case <-released:
		case <-m.t.Context().Done():
			return
		}
		reply := httptest.NewRecorder()
		next.ServeHTTP(reply, r.WithContext(m.t.Context()))
		w.WriteHeader(reply.Code)
		status <- reply.Code
	})
	await(m.t, reached, "a patch of "+path)
	return s, func() int { close(released); return <-status }
}

func TestScrapersCertificateIsListedFirstAndIsNothingToTheCluster(t *testing.T) {
	m := installMonitoring(t)
	began := time.Now()
	s, arrive := m.delay(scraperPath)
	listed := m.listIn(home)
	if waited := time.Since(began); waited < 5*time.Second {
		t.Errorf("gates had under %s to see the list", waited)
	}
	s.await("ready").awaitMetric(0, scraperExpiry)
	arrive()
	p, leaf := m.awaitOtherThan(pair{})
	expect.Equal(t, "the list before the Secret was written", listed, p.certificate)
	s.awaitMetric(float64(leaf.NotAfter.Unix()), scraperExpiry)

	must.Succeed(t, leaf.CheckSignature(leaf.SignatureAlgorithm, leaf.RawTBSCertificate, leaf.Signature))
	if leaf.IsCA || leaf.KeyUsage != x509.KeyUsageDigitalSignature || !slices.Equal(leaf.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) ||
		time.Until(leaf.NotAfter).Round(time.Hour) != 60*day {
		t.Errorf("CA %t, for %v and %v, until %s", leaf.IsCA, leaf.KeyUsage, leaf.ExtKeyUsage, leaf.NotAfter)
	}
	// Go withholds a certificate from a server that names other CAs, and this client does not.
	key, err := ownpki.ParseKey([]byte(p.key))
	must.Succeed(t, err)
	shown := &pki.Cert{Leaf: leaf, Key: key, CertPEM: []byte(p.certificate), KeyPEM: []byte(p.key)}
	gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Cert: shown}).Expect(shared.URL+"/api", http.StatusUnauthorized)

	// A new CA rewrites the record and every copy.
	first := awaitCA(t)
	setData(t, secretPath, nil)
	awaitBundle(t, m.subscriber, awaitCA(t)+first)
	expect.Equal(t, "the list", m.listIn(home), p.certificate)
	expect.Equal(t, "a copy's list", m.listIn(m.subscriber), "")
	if code := s.Stop(); code != 0 || strings.Contains(s.Logs(), "PRIVATE KEY") {
		t.Errorf("exit code %d after\n%s", code, s.Logs())
	}
}

func TestTwoSignersRenewTheScrapersCertificateOnce(t *testing.T) {
	m := installMonitoring(t)
	old := m.inUseFor(nearlyOver)
	loser, arrive := m.delay(configMapPath(home))
	winner := m.launch(nil)
	winner.WaitLog("listed a new certificate", "past half its life")
	expect.Equal(t, "the second listing", arrive(), http.StatusConflict)
	next, leaf := m.awaitOtherThan(old)
	for _, s := range []*signer{winner, loser} {
		s.awaitMetric(float64(leaf.NotAfter.Unix()), scraperExpiry)
	}
	expect.Equal(t, "the list", m.listIn(home), old.certificate+next.certificate)
	expect.Equal(t, "the Secret", m.secret(), next)
}

// A renewal has two writes. The signer dies with each on its way, and each then arrives.
func TestSignerKilledAtAnyStepLeavesTheScraperItsCertificate(t *testing.T) {
	m := installMonitoring(t)
	old := m.inUseFor(nearlyOver)
	expectUntouched := func(entries int) {
		t.Helper()
		listed := m.listIn(home)
		if m.secret() != old || !strings.HasPrefix(listed, old.certificate) || strings.Count(listed, "BEGIN") != entries {
			t.Fatalf("the Secret changed, or the list is not the old certificate and %d more:\n%s", entries-1, listed)
		}
	}
	doomed, arrive := m.delay(configMapPath(home))
	doomed.Kill()
	expectUntouched(1)
	expect.Equal(t, "the listing", arrive(), http.StatusOK)
	expectUntouched(2)

	doomed, arrive = m.delay(scraperPath)
	doomed.Kill()
	expectUntouched(3)
	expect.Equal(t, "the delivery", arrive(), http.StatusOK)
	next, leaf := m.awaitOtherThan(old)

	listed := m.listIn(home)
	m.launch(nil).awaitMetric(float64(leaf.NotAfter.Unix()), scraperExpiry)
	expect.Equal(t, "the Secret", m.secret(), next)
	expect.Equal(t, "the list", m.listIn(home), listed)
}

func TestLosingTheScrapersSecretRevokesNothing(t *testing.T) {
	m := installMonitoring(t)
	old := m.inUseFor(day)
	must.Succeed(t, shared.Client.Delete(t.Context(), scraperPath))
	s := m.launch(nil).await("ready")
	cure := s.WaitLog("level=ERROR", "scraper's certificate", "not found")
	expect.Equal(t, "the list while there is no Secret", m.listIn(home), old.certificate)

	shared.T(t).Apply("{apiVersion: v1, kind: Secret, metadata: {name: " + names.ScraperSecret + ", namespace: " + home + "}, immutable: true}")
	s.WaitLog("level=ERROR", "create it again empty")
	expect.Equal(t, "the expiry", s.metric(scraperExpiry), 0)
	if s.metric("rbacgate_signer_errors_total", "operation=scraper") < 2 {
		t.Error("the failures are not counted")
	}
	must.Succeed(t, shared.Client.Delete(t.Context(), scraperPath))
	followCure(t, cure)
	next, _ := m.awaitOtherThan(pair{})
	expect.Equal(t, "the list", m.listIn(home), old.certificate+next.certificate)
}

func TestPlantedCertificateIsReplacedAndNeverListed(t *testing.T) {
	m := installMonitoring(t)
	old, planted := pairMade(t, day), pairMade(t, day)
	setData(t, configMapPath(m.subscriber), object{names.Scrapers: planted.certificate})
	for _, spoilt := range []pair{planted, {old.certificate, planted.key}} {
		m.setList(old.certificate)
		m.put(spoilt)
		s := m.launch(nil)
		next, _ := m.awaitOtherThan(spoilt)
		expect.Equal(t, "the list", m.listIn(home), old.certificate+next.certificate)
		s.Kill()
	}
}

func TestRevokedCertificatesStayRevoked(t *testing.T) {
	m := installMonitoring(t)
	old := m.inUseFor(nearlyOver)
	// One signer is about to write a list with the old certificate, and one the Secret.
	first, list := m.delay(configMapPath(home))
	first.Kill()
	second, deliver := m.delay(scraperPath)
	second.Kill()

	m.setList("")
	expect.Equal(t, "a listing from before", list(), http.StatusConflict)
	m.launch(nil)
	next, _ := m.awaitOtherThan(old)
	expect.Equal(t, "a delivery from before", deliver(), http.StatusConflict)
	expect.Equal(t, "the list", m.listIn(home), next.certificate)

	// And under a signer that runs.
	setData(t, configMapPath(home), object{names.Scrapers: nil})
	last, _ := m.awaitOtherThan(next)
	expect.Equal(t, "the list", m.listIn(home), last.certificate)
}

// Both run during an upgrade, and the last release alone after a rollback.
func TestLastReleasesSignerSharesTheRecord(t *testing.T) {
	m := installMonitoring(t)
	setData(t, secretPath, nil)
	setData(t, configMapPath(home), nil)
	launchCommand(t, exec.Command(tools.ReleaseBinary(t)), nil).await("ready")
	first, version := awaitCA(t), readSecret(t).ResourceVersion

	s := m.launch(nil)
	p, _ := m.awaitOtherThan(pair{})
	s.Kill()
	expect.Equal(t, "the CA's Secret", readSecret(t).ResourceVersion, version)
	expect.Equal(t, "the bundle", readBundle(t, home), first)

	setData(t, secretPath, nil)
	awaitBundle(t, m.subscriber, awaitCA(t)+first)
	expect.Equal(t, "the list", m.listIn(home), p.certificate)
	expect.Equal(t, "a copy's list", m.listIn(m.subscriber), "")
}

func TestScraperSecretMustBeANameAndNotTheCAs(t *testing.T) {
	for _, value := range []string{names.ScraperSecret, "monitoring/", "/tls", "a/b/../c", home + "/" + names.CA} {
		if result := gate.Run(t, "signer", "--namespace="+home, "--scraper-secret="+value, "--kubeconfig=/missing"); result.ExitCode != 2 || !strings.Contains(result.Stderr, "--scraper-secret") {
			t.Errorf("%s: %+v", value, result)
		}
	}
}
