package identity

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

// ownWorld is a world with rbacgate's signer, and a gate that follows both ConfigMaps as a
// DaemonSet's does. Its watches carry no events, so a change shows at the next one.
type ownWorld struct {
	*world
	follower *Signer
	metrics  *prometheus.Registry
	poller   *files.Poller

	// data is nil while there is no ConfigMap. mu guards these.
	data    map[string]string
	cutOff  bool
	refusal int // a status, or 0
	watches []*io.PipeWriter
}

func simulateOwn(t *testing.T, test func(*testing.T, *ownWorld)) {
	t.Helper()
	simulate(t, certdir.Serving, func(t *testing.T, plain *world) {
		w := &ownWorld{world: plain}
		w.request.signer, w.intercept = names.OwnSigner, w.serveConfigMaps
		w.decide = w.signing(func(c *x509.Certificate) { c.Subject.CommonName = "rbacgate node cp1" })
		test(t, w)
	})
}

func (w *ownWorld) start(namespace string) {
	w.world.start()
	w.gate.options.SignerNamespace, w.metrics = namespace, prometheus.NewPedanticRegistry()
	w.poller = files.NewPoller(time.Hour, w.gate.log, w.metrics)
	w.follower = NewSigner(w.gate, w.poller, w.metrics)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	stopKeeper := w.stop
	w.stop = func() { cancel(); running.Wait(); stopKeeper() }
	w.gate.Follow(ctx, &running, NewClientCA(w.gate), w.follower)
	w.pass(0)
}

func (w *ownWorld) serveConfigMaps(r *http.Request) *http.Response {
	switch {
	case !strings.HasSuffix(r.URL.Path, "/configmaps"):
		return nil
	case w.cutOff:
		return reply(http.StatusServiceUnavailable, nil)
	case w.refusal != 0:
		return reply(w.refusal, nil)
	case r.FormValue("watch") == "" && w.data == nil:
		return reply(http.StatusOK, json.RawMessage(`{"items": []}`))
	case r.FormValue("watch") == "":
		return reply(http.StatusOK, map[string]any{"items": []configMap{{w.data}}})
	}
	events, writer := io.Pipe()
	w.watches = append(w.watches, writer)
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(must(strconv.Atoi(r.FormValue("timeoutSeconds"))))*time.Second)
	context.AfterFunc(ctx, func() { cancel(); _ = writer.Close() })
	return &http.Response{StatusCode: http.StatusOK, Body: events}
}

// change has the gate read the world again after edit.
func (w *ownWorld) change(edit func()) {
	w.pass(2 * time.Second) // a watch that ends sooner is a failure
	w.locked(func() {
		edit()
		for _, watch := range w.watches {
			_ = watch.Close()
		}
	})
	w.pass(0)
}

func (w *ownWorld) publish(bundle, scrapers string) {
	w.change(func() { w.data = map[string]string{names.CABundleKey: bundle, names.Scrapers: scrapers} })
}

func (w *ownWorld) signerPEM() string { return string(pki.EncodeCertificates(w.signer.Leaf)) }

func (w *ownWorld) expectAdmitted(cert *testkit.Cert, want bool, when string) {
	w.t.Helper()
	request := &http.Request{TLS: &tls.ConnectionState{PeerCertificates: []*x509.Certificate{cert.Leaf}}}
	if _, got, _ := w.follower.Scrapers.Before(authn.Chain{}).AuthenticateRequest(request); got != want {
		w.t.Errorf("%s, the certificate is admitted: %t", when, got)
	}
}

func (w *ownWorld) expectWatchUp(want float64) {
	w.t.Helper()
	if got := testkit.Sum(w.t, w.metrics, "rbacgate_signer_watch_up"); got != want {
		w.t.Errorf("rbacgate_signer_watch_up is %v, want %v", got, want)
	}
}

// 5,000 gates that each make 9 requests an hour make 12.5 a second.
func TestIdleGateMakesAtMostNineRequestsAnHour(t *testing.T) {
	simulateOwn(t, func(t *testing.T, w *ownWorld) {
		w.publish(w.signerPEM(), testkit.SelfSigned(t, "scraper").CertPEM)
		w.start("signer")
		const hours = 100
		total := 0
		for range hours {
			w.locked(func() { w.calls = 0 })
			w.pass(time.Hour)
			w.poll()
			w.poller.Poll()
			w.expectCalls(6, 9)
			w.locked(func() { total += w.calls })
		}
		w.expectWatchUp(1)
		t.Logf("%.1f requests an hour", float64(total)/hours)
	})
}

func TestGateThatWasCutOffLearnsOfADeletion(t *testing.T) {
	simulateOwn(t, func(t *testing.T, w *ownWorld) {
		cert := testkit.SelfSigned(t, "scraper")
		w.publish("", cert.CertPEM)
		w.start("signer")
		w.change(func() { w.cutOff, w.data = true, nil })
		w.pass(time.Hour)
		w.expectAdmitted(cert, true, "while cut off")
		w.expectWatchUp(0)
		w.change(func() { w.cutOff = false })
		w.pass(time.Minute)
		w.expectAdmitted(cert, false, "once back")
		w.expectWatchUp(1)
	})
}

func TestGateThatLostItsRightDropsTheList(t *testing.T) {
	simulateOwn(t, func(t *testing.T, w *ownWorld) {
		cert := testkit.SelfSigned(t, "scraper")
		w.publish("", cert.CertPEM)
		w.start("signer")
		for _, c := range []struct {
			status  int
			restart bool
		}{{http.StatusForbidden, false}, {http.StatusForbidden, true}, {http.StatusUnauthorized, false}, {http.StatusUnauthorized, true}} {
			if w.change(func() { w.refusal = c.status }); c.restart {
				w.start("signer")
			}
			w.pass(6 * time.Minute)
			w.expectAdmitted(cert, false, "after minutes of "+strconv.Itoa(c.status))
			w.expectLog("no scraper's certificate is admitted")
			w.change(func() { w.cutOff = true })
			w.start("signer")
			w.expectAdmitted(cert, false, "after a start during an outage")
			w.change(func() { w.cutOff, w.refusal = false, 0 })
			w.pass(time.Minute)
			w.expectAdmitted(cert, true, "with the right back")
		}
	})
}

func TestGateThatLostItsClientCertificateDropsTheList(t *testing.T) {
	simulateOwn(t, func(t *testing.T, w *ownWorld) {
		cert := testkit.SelfSigned(t, "scraper")
		w.publish("", cert.CertPEM)
		w.start("signer")
		w.locked(func() { w.request.usage, w.decide = certdir.Client, leavePending })
		w.start("signer")
		w.expectAdmitted(cert, true, "while a new one may come")
		w.pass(6 * time.Minute)
		w.expectAdmitted(cert, false, "after minutes with none")
	})
}

func TestBriefRefusalsDropNothing(t *testing.T) {
	simulateOwn(t, func(t *testing.T, w *ownWorld) {
		cert := testkit.SelfSigned(t, "scraper")
		w.publish("", cert.CertPEM)
		w.start("signer")
		for _, outage := range []bool{true, true, false, false, true} {
			w.change(func() { w.cutOff, w.refusal = false, http.StatusForbidden })
			w.pass(4 * time.Minute)
			w.expectAdmitted(cert, true, "while an API server starts")
			w.change(func() { w.cutOff, w.refusal = outage, 0 })
			w.pass(10 * time.Minute)
			w.expectAdmitted(cert, true, "between its starts")
		}
	})
}

func TestUnreadableListAdmitsNobody(t *testing.T) {
	simulateOwn(t, func(t *testing.T, w *ownWorld) {
		cert := testkit.SelfSigned(t, "scraper")
		w.publish("", "\ufeff# ours\r\n"+strings.ReplaceAll(cert.CertPEM, "\n", "\r\n"))
		w.start("signer")
		w.expectAdmitted(cert, true, "with a list that was saved by hand")
		w.publish("", cert.CertPEM[:100])
		w.expectAdmitted(cert, false, "with a list that is cut short")
		w.expectLog("has faults")
	})
}

func TestStoredListIsForItsNamespaceAndUntilTheFirstRead(t *testing.T) {
	simulateOwn(t, func(t *testing.T, w *ownWorld) {
		cert := testkit.SelfSigned(t, "scraper")
		w.publish("", cert.CertPEM)
		w.start("signer")
		testkit.Check(t, os.Remove(filepath.Join(w.dir, "scrapers.crt")))
		w.poller.Poll()

		w.change(func() { w.cutOff, w.data = true, nil })
		w.start("signer-2")
		w.poller.Poll()
		w.expectAdmitted(cert, false, "with another namespace")
		w.start("signer")
		w.expectAdmitted(cert, true, "after a start during an outage")

		w.change(func() { w.cutOff = false })
		w.pass(time.Minute)
		w.expectAdmitted(cert, false, "after the first read")
		w.change(func() { w.cutOff = true })
		w.start("signer")
		w.expectAdmitted(cert, false, "after a revocation and a start during an outage")
	})
}

func TestDroppedCACostsOneRenewalWithinAMinute(t *testing.T) {
	simulateOwn(t, func(t *testing.T, w *ownWorld) {
		stolen := w.signerPEM()
		w.publish(stolen, "")
		w.start("signer")
		next := w.newSigner()
		for _, bundle := range []string{stolen + w.signerPEM(), "", "junk"} {
			w.publish(bundle, "")
			w.pass(time.Hour)
		}
		w.expectRequests(1, 1)

		w.publish(w.signerPEM(), "")
		w.expectGood()
		w.pass(time.Minute)
		if _, err := w.expectGood().Verify(x509.VerifyOptions{Roots: next}); err != nil {
			t.Error(err)
		}
		w.pass(day)
		w.expectRequests(2, 2)
	})
}

func TestSignersClockAheadOfOursIsNoDroppedCA(t *testing.T) {
	simulateOwn(t, func(_ *testing.T, w *ownWorld) {
		w.decide = w.signing(func(c *x509.Certificate) {
			c.Subject.CommonName, c.NotBefore = "rbacgate node cp1", time.Now().Add(time.Hour)
		})
		w.publish(w.signerPEM(), "")
		w.start("signer")
		w.pass(day)
		w.expectGood()
		w.expectRequests(1, 1)
	})
}

func TestAnswerOfALaggingSignerIsReplacedMinutesLater(t *testing.T) {
	simulateOwn(t, func(t *testing.T, w *ownWorld) {
		w.publish(w.signerPEM(), "")
		w.start("signer")
		old := w.signer
		next := w.newSigner()
		bundle, caughtUp := w.signerPEM(), w.signer
		w.locked(func() { w.signer = old })
		w.publish(bundle, "")
		w.pass(4 * time.Minute)
		w.expectRequests(2, 2)
		w.expectLog(`level=WARN msg="the new certificate does not chain`)

		w.locked(func() { w.signer = caughtUp })
		w.pass(2 * time.Minute)
		if _, err := w.expectGood().Verify(x509.VerifyOptions{Roots: next}); err != nil {
			t.Error(err)
		}
		w.pass(day)
		w.expectRequests(3, 3)
	})
}

func TestWrongBundleCostsTwoRenewalsAndNothingElse(t *testing.T) {
	simulateOwn(t, func(t *testing.T, w *ownWorld) {
		w.start("signer")
		for i := range 2 {
			wrong := testkit.SelfSigned(t, "wrong").CertPEM
			for _, bundle := range []string{wrong, "", wrong} {
				w.publish(bundle, testkit.SelfSigned(t, "scraper").CertPEM)
				w.pass(time.Hour)
				w.poll()
				w.expectGood()
			}
			w.expectRequests(3+2*i, 3+2*i)
		}
		w.expectLog("stays in use")
	})
}

func TestAnswerFromBeforeTheCAWasDroppedIsReplacedToo(t *testing.T) {
	simulateOwn(t, func(t *testing.T, w *ownWorld) {
		sign := w.decide
		w.decide = leavePending
		w.publish(w.signerPEM(), "")
		w.start("signer")
		w.publish(testkit.SelfSigned(t, "next").CertPEM, "")
		w.locked(func() { sign(w.requests[0]) })
		w.pass(time.Hour)
		w.expectRequests(2, 2)
		w.expectGood() // while the second request waits
	})
}

func TestBundleSaysNothingOfAnotherSignersCertificate(t *testing.T) {
	simulateOwn(t, func(t *testing.T, w *ownWorld) {
		w.request.signer, w.decide = names.ServingSigner, w.signing(nil)
		w.publish(testkit.SelfSigned(t, "ours").CertPEM, "")
		w.start("signer")
		w.pass(time.Hour)
		w.expectRequests(1, 1)
	})
}
