package certificates

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// A renewal has only 10 to 30% of a certificate's life, which at five lives to
// a test is less than a loaded machine can stall. So the first rotations are
// brought on by storing a certificate that is due, and the last comes by itself,
// from a certificate that happens to leave it a wide margin.
func TestFiveRotationsUnderLoad(t *testing.T) {
	t.Parallel()
	const rotations, lifetime, margin = 5, 75 * time.Second, 15 * time.Second
	s := newSite(t, cluster.Options{SigningDuration: lifetime})
	s.startApprover(t)
	n := s.newNode(t).register().install(young, young)

	var shownToUpstream, shownToScrapers serials
	n.upstream = gate.NewUpstream(t, gate.UpstreamOptions{
		TLS:     &tls.Config{Certificates: []tls.Certificate{s.CA.Server().TLS()}, ClientCAs: s.CA.Pool(), ClientAuth: tls.RequireAndVerifyClientCert},
		Handler: func(_ http.ResponseWriter, r *http.Request) { shownToUpstream.add(r.TLS) },
	}).URL
	g := n.start("--upstream-credential=self", "--allow-paths=/metrics", "--upstream-ca-file="+s.CAFile,
		"--token-cache-ttl=200ms", "--authorized-cache-ttl=200ms")

	metrics := g.URL("default") + "/metrics"
	ctx, stop := context.WithCancel(t.Context())
	var scrapers sync.WaitGroup
	var scrapes atomic.Int64
	defer scrapers.Wait()
	defer stop()
	for _, options := range []gate.ClientOptions{{NewConnections: true}, {}, {HTTP2: true}} {
		options.CA, options.Token = s.CA, s.scraperToken
		scraper := gate.NewClient(t, options)
		scrapers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
				response, err := scraper.Try(http.MethodGet, metrics)
				if err != nil || response.Status != http.StatusOK {
					t.Errorf("scrape failed: %v, status %d: %s", err, response.Status, response.Body)
					stop()
					return
				}
				shownToScrapers.add(response.TLS)
				scrapes.Add(1)
			}
		})
	}
	shown := map[certdir.Usage]*serials{certdir.Client: &shownToUpstream, certdir.Serving: &shownToScrapers}
	issues := map[certdir.Usage][]string{}
	awaitRotation := func(usage certdir.Usage) {
		gate.Eventually(t, func() error {
			lines := g.Lines("certificate issued", "usage="+string(usage))
			if ctx.Err() != nil {
				t.FailNow()
			}
			if len(lines) == len(issues[usage]) || !shown[usage].has(n.stored(usage)) {
				return fmt.Errorf("no new %s certificate is in use", usage)
			}
			issues[usage] = lines
			return nil
		})
	}
	rotateNow := func(usage certdir.Usage) {
		n.save(usage, n.issue(s.CA, usage, due))
		awaitRotation(usage)
	}
	for range rotations - 1 {
		rotateNow(certdir.Client)
		rotateNow(certdir.Serving)
	}
	for _, usage := range usages {
		for renewalMargin(t, issues[usage]) < margin {
			rotateNow(usage)
		}
	}
	awaitRotation(certdir.Client)
	awaitRotation(certdir.Serving)
	stop()
	scrapers.Wait()
	g.Stop()
	t.Logf("%d scrapes", scrapes.Load())

	for _, usage := range usages {
		requests, issued := n.requests(usage), len(g.Lines("certificate issued", "usage="+string(usage)))
		if _, err := n.store().PendingKey(usage); err == nil && len(requests) > issued {
			issued++ // stopped in the middle of the next one
		}
		keys := map[string]bool{}
		for _, request := range requests {
			keys[string(parseRequest(t, request).RawSubjectPublicKeyInfo)] = true
		}
		if issued < rotations || len(requests) != issued || len(keys) != issued {
			t.Errorf("%s: %d CSRs with %d keys for %d rotations", usage, len(requests), len(keys), issued)
		}
	}
	// The API server records the certificate of the connection that each request came on.
	shownToAPIServer := map[string]bool{}
	for _, request := range n.requests(certdir.Serving) {
		shownToAPIServer[fmt.Sprint(request.Spec.Extra["authentication.kubernetes.io/credential-id"])] = true
	}
	if len(shownToAPIServer) < rotations-1 {
		t.Errorf("the API server saw only the client certificates %v", shownToAPIServer)
	}
}

// renewalMargin returns how long before its expiry the last certificate issued will be renewed.
func renewalMargin(t *testing.T, issues []string) time.Duration {
	t.Helper()
	at := func(key string) time.Time {
		_, rest, _ := strings.Cut(issues[len(issues)-1], " "+key+"=")
		value, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
		parsed, err := time.Parse(time.RFC3339, value)
		must.Succeed(t, err)
		return parsed
	}
	return at("expires").Sub(at("renews"))
}

// serials holds the different certificates that the other side has shown.
type serials struct {
	mu   sync.Mutex
	seen []string
}

func (s *serials) add(state *tls.ConnectionState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if serial := state.PeerCertificates[0].SerialNumber.String(); !slices.Contains(s.seen, serial) {
		s.seen = append(s.seen, serial)
	}
}

func (s *serials) has(leaf *x509.Certificate) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.seen, leaf.SerialNumber.String())
}

func TestNewSANsGetANewCertificate(t *testing.T) {
	t.Parallel()
	s := shared
	n := s.newNode(t).install(young, young)
	old := n.stored(certdir.Serving)
	g := n.start("--serving-sans=" + n.ip + "," + n.name)
	n.awaitPending(certdir.Serving)
	if !n.scrape(g).Equal(old) {
		t.Error("the stored certificate is not served in the meantime")
	}
	n.register()
	must.Succeed(t, n.awaitWorking(g).VerifyHostname(n.name))
	n.expectRequests(0, 1)
}

// In a rotation of the cluster's CA, kubeconfigs hold both for a while and then only the new one.
func TestCertificateOfARetiredCAIsReplaced(t *testing.T) {
	t.Parallel()
	s := shared
	n := s.newNode(t).register().install(young, young)
	retired := pki.NewCA("retired")
	n.save(certdir.Serving, n.issue(retired, certdir.Serving, young))
	config, err := clientcmd.LoadFromFile(n.kubeconfig)
	must.Succeed(t, err)
	config.Clusters["default"].CertificateAuthorityData = slices.Concat(retired.CertPEM, s.CA.CertPEM)
	must.Succeed(t, clientcmd.WriteToFile(*config, n.kubeconfig))
	g := n.start()
	gate.NewClient(t, gate.ClientOptions{CA: retired}).Expect(g.URL(ownListener)+"/readyz", http.StatusOK)

	must.Succeed(t, pki.WriteFile(n.kubeconfig, s.KubeconfigFor(cluster.Credential{})))
	n.awaitWorking(g)
	n.expectRequests(0, 1)
}

func TestResignedCertificatesAreTakenUp(t *testing.T) {
	t.Parallel()
	s := shared
	n := s.newNode(t)
	g := n.start()
	n.expectSelfSigned(g)
	for _, a := range []age{young, {young.since, 2 * young.until}} {
		// One at a time: with only its client certificate, a gate is right to ask for the other.
		n.save(certdir.Serving, n.issue(s.CA, certdir.Serving, a))
		gate.Eventually(t, func() error {
			if !n.served(g).Equal(n.stored(certdir.Serving)) {
				return errors.New("the re-signed certificate is not served")
			}
			return nil
		})
		n.save(certdir.Client, n.issue(s.CA, certdir.Client, a))
		n.awaitWorking(g)
		gate.Eventually(t, func() error {
			if n.metrics(g).Sum("rbacgate_certificate_expiry_timestamp_seconds", "usage=client") != float64(n.stored(certdir.Client).NotAfter.Unix()) {
				return errors.New("the re-signed client certificate is not in use")
			}
			return nil
		})
	}
	n.expectRequests(0, 0)
}
