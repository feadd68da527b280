package scraper

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

const day = 24 * time.Hour

// world is the Secret and the list, for tests that take months or must come
// between any two calls. Those in test/certificates/signer have a real API server.
type world struct {
	t      *testing.T
	secret corev1.Secret
	record corev1.ConfigMap
	writes int
	// frozen makes the Secret refuse signers' writes.
	frozen bool
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t}
		w.setSecret(nil, nil)
		w.setList("")
		test(t, w)
	})
}

func (w *world) nextVersion() string {
	w.writes++
	return strconv.Itoa(w.writes)
}

func (w *world) setSecret(certificate, key []byte) {
	w.secret.ResourceVersion, w.secret.Data = w.nextVersion(), map[string][]byte{corev1.TLSCertKey: certificate, corev1.TLSPrivateKeyKey: key}
}

func (w *world) setList(text string) {
	w.record.ResourceVersion, w.record.Data = w.nextVersion(), map[string]string{names.Scrapers: text}
}

func (w *world) serve(reply http.ResponseWriter, r *http.Request) {
	var secret corev1.Secret
	var record corev1.ConfigMap
	switch isSecret := strings.Contains(r.URL.Path, "/secrets/"); {
	case r.Method == http.MethodGet && isSecret:
		testkit.Check(w.t, json.NewEncoder(reply).Encode(w.secret))
	case r.Method == http.MethodGet:
		testkit.Check(w.t, json.NewEncoder(reply).Encode(w.record))
	case isSecret && w.frozen:
		reply.WriteHeader(http.StatusUnprocessableEntity)
	case isSecret && json.NewDecoder(r.Body).Decode(&secret) == nil && slices.Contains([]string{"", w.secret.ResourceVersion}, secret.ResourceVersion):
		maps.Copy(w.secret.Data, secret.Data)
		w.secret.ResourceVersion = w.nextVersion()
	case !isSecret && json.NewDecoder(r.Body).Decode(&record) == nil && slices.Contains([]string{"", w.record.ResourceVersion}, record.ResourceVersion):
		w.setList(record.Data[names.Scrapers])
	default:
		reply.WriteHeader(http.StatusConflict)
	}
}

// testSigner is a keeper whose rounds the test makes.
type testSigner struct {
	*Keeper
	w     *world
	log   testkit.Log
	calls int
	// before maps the number of a call to what happens just before it arrives.
	before map[int]func()
}

func (w *world) signer() *testSigner {
	s := &testSigner{w: w}
	client, err := kube.New(&rest.Config{Host: "http://api.invalid", Transport: s})
	testkit.Check(w.t, err)
	s.Keeper = New(Config{
		Client: client, Namespace: "home", Secret: types.NamespacedName{Namespace: "monitoring", Name: names.ScraperSecret},
		Log: slog.New(slog.NewTextHandler(&s.log, nil)), Errors: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "errors"}, []string{"operation"}),
	})
	return s
}

// RoundTrip ignores the deadline, as a request does that is already on its way.
func (s *testSigner) RoundTrip(r *http.Request) (*http.Response, error) {
	if meanwhile := s.before[s.calls]; meanwhile != nil {
		meanwhile()
	}
	s.calls++
	reply := httptest.NewRecorder()
	s.w.serve(reply, r)
	return reply.Result(), nil
}

func (s *testSigner) rounds(n int) {
	for range n {
		_ = s.round(s.w.t.Context()) // the tests look at what was written
		time.Sleep(period)
	}
}

func (w *world) listed() list {
	listed, flaw := parseList(w.record.Data[names.Scrapers], time.Now())
	testkit.Check(w.t, flaw)
	return listed
}

// inUse returns the Secret's certificate if a scraper would get in with it, or else nil.
func (w *world) inUse() *x509.Certificate {
	pair, err := tls.X509KeyPair(w.secret.Data[corev1.TLSCertKey], w.secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil || !slices.ContainsFunc(w.listed(), pair.Leaf.Equal) || time.Now().Before(pair.Leaf.NotBefore) {
		return nil
	}
	return pair.Leaf
}

// settle runs a new signer for long enough, and returns the certificate in use.
func (w *world) settle() *x509.Certificate {
	w.t.Helper()
	w.signer().rounds(int(time.Minute/period) + 2)
	if w.inUse() == nil {
		w.t.Fatal("the Secret has no good certificate")
	}
	return w.inUse()
}

func (w *world) expectListed(certificates ...*x509.Certificate) {
	w.t.Helper()
	listed := w.listed()
	for i, c := range certificates {
		if !slices.ContainsFunc(listed, c.Equal) {
			w.t.Fatalf("certificate %d, from %s, is not listed at %s", i, c.NotBefore, time.Now())
		}
	}
	if len(listed) > maxListed {
		w.t.Fatalf("%d are listed", len(listed))
	}
}

func newPair(t *testing.T, at time.Time) (certificate, key []byte) {
	pair, err := pki.SelfSign(pki.Leaf{Usage: x509.ExtKeyUsageClientAuth, Lifetime: lifetime}, at)
	testkit.Check(t, err)
	certificate, key, err = pki.EncodeKeyPair(pair)
	testkit.Check(t, err)
	return certificate, key
}
