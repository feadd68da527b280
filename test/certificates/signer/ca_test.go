package signer

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const nodeIP = "10.1.0.1"

func dataOf(ca *pki.Cert) map[string][]byte {
	return map[string][]byte{names.CACertificateKey: ca.CertPEM, names.CAPrivateKey: ca.KeyPEM}
}

func isPatch(r *http.Request, path string) bool {
	return r.Method == http.MethodPatch && r.URL.Path == path
}

func await(t *testing.T, event <-chan struct{}, what string) {
	t.Helper()
	gate.Eventually(t, func() error {
		select {
		case <-event:
			return nil
		default:
			return fmt.Errorf("still waiting for %s", what)
		}
	})
}

// hold keeps back a signer's first patch of path. It closes reached, and lets the patch go at release.
func hold(t *testing.T, path string) (meddler gate.Meddler, reached <-chan struct{}, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	var first sync.Once
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if isPatch(r, path) {
			first.Do(func() {
				close(arrived)
				select {
				case <-released:
				case <-t.Context().Done():
				}
			})
		}
		next.ServeHTTP(w, r)
	}, arrived, func() { close(released) }
}

func TestTwoSignersAgreeOnOneCA(t *testing.T) {
	install(t)
	scraper, client := subscribe(t, corev1.ConfigMap{}), staticPod(t, addNode(t, nodeIP))
	var signers []*signer
	var releases []func()
	for range 2 {
		meddler, reached, release := hold(t, secretPath)
		signers, releases = append(signers, launch(t, meddler)), append(releases, release)
		await(t, reached, "a signer with a CA of its own in hand")
	}
	for _, release := range releases {
		release()
	}
	for _, s := range signers {
		s.await("ready")
	}
	ca := awaitCA(t)
	awaitBundle(t, scraper, ca)
	var requests []*request
	for range 10 {
		requests = append(requests, ask(t, client, nodeIP))
	}
	for _, r := range requests {
		must.Succeed(t, verify(t, ca, r.issued(), nodeIP))
	}
	for _, s := range signers {
		if len(s.Lines("signing with the CA")) != 1 || len(s.Lines("level=WARN"))+len(s.Lines("level=ERROR")) > 0 {
			t.Errorf("losing a race is no fault:\n%s", s.Logs())
		}
	}
}

// From an emptied Secret to a certificate there are five writes: the Secret, the
// record, a copy, the approval and the certificate.
func TestSignerKilledAtAnyStepLosesNothing(t *testing.T) {
	install(t)
	scraper, client := subscribe(t, corev1.ConfigMap{}), staticPod(t, addNode(t, nodeIP))
	s := start(t)
	bundle := awaitCA(t)
	for writes := range int32(5) {
		awaitBundle(t, scraper, bundle)
		s.Kill()
		setData(t, secretPath, nil)
		made := ask(t, client, nodeIP)

		var begun, finished atomic.Int32
		last := make(chan struct{})
		doomed := launch(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.Method != http.MethodPatch {
				next.ServeHTTP(w, r)
			} else if begun.Add(1) > writes+1 {
				http.Error(w, "", http.StatusServiceUnavailable)
			} else if next.ServeHTTP(w, r); finished.Add(1) == writes+1 {
				close(last)
			}
		})
		await(t, last, fmt.Sprint("write ", writes+1))
		doomed.Kill()
		ca := awaitCA(t)
		if made.state() == "Issued" {
			must.Succeed(t, verify(t, readBundle(t, home), made.issued(), nodeIP))
		}

		s, bundle = start(t), ca+bundle
		must.Succeed(t, verify(t, ca, made.issued(), nodeIP))
	}
	awaitBundle(t, scraper, bundle)
}

func TestOldAndNewCertificatesVerifyAfterTheCAIsReplaced(t *testing.T) {
	install(t)
	scraper, client := subscribe(t, corev1.ConfigMap{}), staticPod(t, addNode(t, nodeIP))
	s := start(t)
	bundle, certs := awaitCA(t), []*pki.Cert{ask(t, client, nodeIP).issued()}

	apply(t)
	if awaitCA(t) != bundle || readBundle(t, home) != bundle {
		t.Fatal("kubectl apply changed the CA")
	}
	for i, data := range []any{nil, dataOf(pki.NewCA("given").Cert)} {
		setData(t, secretPath, data)
		ca := awaitCA(t)
		bundle = ca + bundle
		awaitBundle(t, scraper, bundle)
		gate.Eventually(t, func() error {
			if got := len(s.Lines("signing with the CA")); got != i+2 {
				return fmt.Errorf("the signer has had %d CAs", got)
			}
			return nil
		})
		certs = append(certs, ask(t, client, nodeIP).issued())
		must.Succeed(t, verify(t, ca, certs[i+1], nodeIP))
	}
	for _, cert := range certs {
		must.Succeed(t, verify(t, bundle, cert, nodeIP))
	}

	// The last step for a stolen CA.
	setData(t, configMapPath(home), nil)
	awaitBundle(t, scraper, awaitCA(t))
	if verify(t, readBundle(t, scraper), certs[0], nodeIP) == nil {
		t.Error("a certificate of the first CA still verifies")
	}
}

func TestReplacingACAThatHasNotExpiredIsReported(t *testing.T) {
	const warning, metric = "has not expired was replaced", "rbacgate_signer_ca_expiration_timestamp_seconds"
	install(t)
	// The alert needs every signer to show the expiry of the CA that is in the Secret.
	expect := func(s *signer, replaced string) {
		t.Helper()
		s.WaitLog("level=WARN", warning, replaced)
		ca, err := certutil.ParseCertsPEM([]byte(awaitCA(t)))
		must.Succeed(t, err)
		s.awaitMetric(float64(ca[0].NotAfter.Unix()), metric)
	}
	setData(t, secretPath, dataOf(pki.NewCA("first").Cert))
	signers := []*signer{start(t), start(t)}
	setData(t, secretPath, dataOf(pki.NewCA("second").Cert))
	for _, s := range signers {
		expect(s, "CN=first")
		if s.Kill(); len(s.Lines(warning)) != 1 {
			t.Errorf("want one warning:\n%s", s.Logs())
		}
	}

	setData(t, secretPath, nil)
	expect(start(t), "CN=second")
	again := start(t)
	if again.WaitLog("signing with the CA"); len(again.Lines(warning)) > 0 {
		t.Errorf("a restart replaces nothing:\n%s", again.Logs())
	}
}

func TestLastReleasesCAsAreKeptAsTheyAre(t *testing.T) {
	install(t)
	client := staticPod(t, addNode(t, nodeIP))
	old := launchCommand(t, exec.Command(tools.ReleaseBinary(t)), nil).await("ready")
	first, earlier := awaitCA(t), ask(t, client, nodeIP).issued()
	setData(t, secretPath, nil)
	ca := awaitCA(t)
	awaitBundle(t, home, ca+first)
	old.Kill()
	version := readSecret(t).ResourceVersion

	s := start(t)
	must.Succeed(t, verify(t, ca, ask(t, client, nodeIP).issued(), nodeIP))
	must.Succeed(t, verify(t, readBundle(t, home), earlier, nodeIP))
	if readSecret(t).ResourceVersion != version || readBundle(t, home) != ca+first || len(s.Lines("level=WARN")) > 0 {
		t.Errorf("the Secret or the record changed:\n%s", s.Logs())
	}
}

func TestPassingErrorLeavesTheCAInUse(t *testing.T) {
	install(t)
	var failing atomic.Bool
	s := launch(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if failing.Load() && r.URL.Path == secretPath {
			http.Error(w, "", http.StatusInternalServerError)
			return
		}
		next.ServeHTTP(w, r)
	}).await("ready")
	client := staticPod(t, addNode(t, nodeIP))
	failing.Store(true)
	setData(t, secretPath, object{"note": []byte("makes the signer read again")})
	s.WaitLog("level=WARN", "cannot read the CA")
	must.Succeed(t, verify(t, awaitCA(t), ask(t, client, nodeIP).issued(), nodeIP))
	s.await("ready")
}

func TestLaggingSignerCannotBringBackAStolenCA(t *testing.T) {
	install(t)
	setData(t, secretPath, dataOf(pki.NewCA("stolen").Cert))
	meddler, reached, release := hold(t, configMapPath(home))
	lagging := launch(t, meddler)
	await(t, reached, "a signer that is about to record the stolen CA")
	start(t)

	setData(t, secretPath, nil)
	fresh := awaitCA(t)
	setData(t, configMapPath(home), nil)
	awaitBundle(t, home, fresh)
	release()
	lagging.await("ready")
	if readBundle(t, home) != fresh || len(lagging.Lines("signing with the CA", "CN=stolen")) > 0 {
		t.Errorf("the stolen CA is back:\n%s", lagging.Logs())
	}
}

func TestNothingIsSignedBeforeTheRecordHoldsTheCA(t *testing.T) {
	install(t)
	must.Succeed(t, shared.Client.Delete(t.Context(), configMapPath(home)))
	scraper := subscribe(t, corev1.ConfigMap{})
	s := launch(t, nil).await("unrecorded")
	made := ask(t, staticPod(t, addNode(t, nodeIP)), nodeIP).expect("Pending "+names.RuleCA, "is missing")

	shared.T(t).Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: rbacgate-ca, namespace: " + home + "}, immutable: true}")
	made.expect("Pending "+names.RuleCA, "does not take the CA")

	must.Succeed(t, shared.Client.Delete(t.Context(), configMapPath(home)))
	followCure(t, s.WaitLog("level=ERROR", "is missing"))
	cert := made.issued()
	must.Succeed(t, verify(t, readBundle(t, home), cert, nodeIP))
	awaitBundle(t, scraper, awaitCA(t))
}

// followCure runs the kubectl command in a log line.
func followCure(t *testing.T, line string) {
	t.Helper()
	_, command, _ := strings.Cut(line, "`kubectl ")
	command, _, _ = strings.Cut(command, "`")
	shared.T(t).Kubectl(strings.Fields(strings.NewReplacer("'", "", `\"`, `"`).Replace(command))...)
}

func TestBadSecretIsReportedWithItsCureAndNeverOverwritten(t *testing.T) {
	install(t)
	s, client := start(t), staticPod(t, addNode(t, nodeIP))
	good, bundle := pki.NewCA("good"), awaitCA(t)
	expired := good.Issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "expired"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(-time.Hour),
	}, pki.NewKey())
	for _, test := range []struct {
		state, message string
		data           any
	}{
		{"damaged", "it has no tls.key", object{names.CAPrivateKey: nil}},
		{"damaged", "does not match", object{names.CAPrivateKey: good.KeyPEM}},
		{"damaged", "may not sign others", dataOf(good.Server())},
		{"expired", "is valid only from", dataOf(expired)},
	} {
		setData(t, secretPath, test.data)
		version := readSecret(t).ResourceVersion
		s.await(test.state)
		made := ask(t, client, nodeIP).expect("Pending "+names.RuleCA, test.message, "kubectl patch secret")
		// A new subscriber still gets what is trusted.
		awaitBundle(t, subscribe(t, corev1.ConfigMap{}), bundle)
		if readSecret(t).ResourceVersion != version {
			t.Fatalf("%s: the Secret was overwritten", test.message)
		}
		followCure(t, s.WaitLog("level=ERROR", test.message))
		cert := made.issued()
		bundle = awaitCA(t) + bundle
		must.Succeed(t, verify(t, bundle, cert, nodeIP))
	}

	must.Succeed(t, shared.Client.Delete(t.Context(), secretPath))
	s.await("missing")
	made := ask(t, client, nodeIP).expect("Pending "+names.RuleCA, "is missing")
	followCure(t, s.WaitLog("level=ERROR", "is missing"))
	made.issued()
	awaitBundle(t, home, awaitCA(t)+bundle)
	if strings.Contains(s.Logs(), "PRIVATE KEY") {
		t.Errorf("the log has a key:\n%s", s.Logs())
	}
}

func TestCopiesAreWrittenAndNeverBelieved(t *testing.T) {
	install(t)
	planted := string(pki.NewCA("planted").CertPEM)
	early := subscribe(t, corev1.ConfigMap{Data: map[string]string{names.CABundleKey: planted, "note": "kept"}})
	immutable := subscribe(t, corev1.ConfigMap{Immutable: new(true)})
	full := subscribe(t, corev1.ConfigMap{BinaryData: map[string][]byte{"large": bytes.Repeat([]byte("x"), 1<<20-10)}})
	s := start(t)
	ca := awaitCA(t)
	awaitBundle(t, early, ca)
	setData(t, configMapPath(early), object{names.CABundleKey: ca + planted})
	awaitBundle(t, early, ca)
	awaitBundle(t, subscribe(t, corev1.ConfigMap{Data: map[string]string{"CA.crt": ca}}), ca)
	if note := shared.T(t).Kubectl("get", "configmap", names.CA, "--namespace="+early, "--output=jsonpath={.data.note}"); note != "kept" || readBundle(t, home) != ca {
		t.Errorf("the other key is %q, and the record\n%s", note, readBundle(t, home))
	}

	s.WaitLog("level=WARN", "namespace="+immutable)
	s.WaitLog("level=WARN", "namespace="+full)
	s.awaitMetric(2, "rbacgate_signer_stale_configmaps")
	must.Succeed(t, shared.Client.Delete(t.Context(), configMapPath(immutable)))
	must.Succeed(t, shared.Client.MergePatch(t.Context(), configMapPath(full), object{"binaryData": nil}, nil))
	awaitBundle(t, full, ca)
	s.awaitMetric(0, "rbacgate_signer_stale_configmaps")

	// The record is believed, so the next CA can be published ahead of its use.
	next := pki.NewCA("next")
	setData(t, configMapPath(home), object{names.CABundleKey: ca + string(next.PEM())})
	awaitBundle(t, early, ca+string(next.CertPEM))
}
