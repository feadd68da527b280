package identity

import (
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
)

func TestRenewsAt70To90PercentWithANewKey(t *testing.T) {
	for _, backdated := range []time.Duration{0, 5 * time.Minute, time.Hour} {
		t.Run(backdated.String(), func(t *testing.T) {
			simulate(t, certdir.Serving, func(t *testing.T, w *world) {
				var times []time.Time
				keys := map[any]bool{}
				w.request.lifetime = 10 * time.Minute
				w.decide = w.signing(func(c *x509.Certificate) {
					c.NotBefore = time.Now().Add(-backdated)
					times = append(times, time.Now())
					keys[string(must(x509.MarshalPKIXPublicKey(c.PublicKey)))] = true
				})
				w.start()
				w.pass(8 * time.Hour)
				w.stop()

				var gaps []time.Duration
				for i := range len(times) - 1 {
					gaps = append(gaps, times[i+1].Sub(times[i]))
				}
				least, most := slices.Min(gaps), slices.Max(gaps)
				if least < 7*time.Minute-time.Second || most > 9*time.Minute || most-least < time.Minute {
					t.Errorf("renewed after %s to %s, want a spread over 7m to 9m", least, most)
				}
				if len(keys) != len(times) {
					t.Errorf("%d keys for %d certificates", len(keys), len(times))
				}
			})
		})
	}
}

func TestNoCallUntilRenewalEvenAfterRestarts(t *testing.T) {
	simulate(t, certdir.Client, func(_ *testing.T, w *world) {
		w.start()
		first := w.expectGood()
		for range 20 {
			w.pass(day)
			w.start()
		}
		w.expectInUse(first)
		w.expectCalls(3, 3) // get, create, watch
		w.pass(7*day + time.Hour)
		w.expectRequests(2, 2)
	})
}

func TestApprovalAfterHoursAndARestart(t *testing.T) {
	simulate(t, certdir.Serving, func(_ *testing.T, w *world) {
		w.decide = leavePending
		w.start()
		w.pass(10 * time.Hour)
		w.start()
		w.pass(10 * time.Hour)
		w.expectCalls(2*20*6, 2*20*12+10) // a get and a watch every 5 to 10 minutes
		w.expectLog("kubectl certificate approve rbacgate-serving-cp1.example.com-")
		w.locked(func() { w.signing(nil)(w.requests[0]) })
		w.pass(time.Minute)
		w.expectGood()
		w.expectRequests(1, 1)
	})
}

func TestRejectionsAreBackedOffToHalfAnHour(t *testing.T) {
	for _, kind := range []string{"Denied", "Failed"} {
		t.Run(kind, func(t *testing.T) {
			simulate(t, certdir.Client, func(_ *testing.T, w *world) {
				w.decide = func(s *csr) {
					s.Status.Conditions = conditions{{Type: certificatesv1.RequestConditionType(kind), Reason: "Policy", Message: "not today"}}
				}
				w.start()
				for range 24 * 12 {
					w.pass(5 * time.Minute)
					w.trust(w.ca) // news must not cut the pause short
				}
				w.expectRequests(48, 90)
				w.expectLog("Policy: not today")
				w.locked(func() { w.decide = w.signing(nil) })
				w.pass(30 * time.Minute)
				w.expectGood()
			})
		})
	}
}

func TestCrashLoopAfterADenialFilesNothing(t *testing.T) {
	simulate(t, certdir.Client, func(_ *testing.T, w *world) {
		w.decide = func(s *csr) { s.Status.Conditions = conditions{{Type: "Denied"}} }
		for range 10 {
			w.start()
			w.pass(time.Second)
		}
		w.expectRequests(1, 1)
	})
}

func TestErrorsAreBackedOffToAMinute(t *testing.T) {
	watches := func(body string) func(*http.Request) *http.Response {
		return func(r *http.Request) *http.Response {
			if r.FormValue("watch") == "" {
				return nil
			}
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(body))}
		}
	}
	throttled := metav1.Status{Code: http.StatusTooManyRequests, Details: &metav1.StatusDetails{RetryAfterSeconds: 30}}
	//nolint:bodyclose // these make replies, which the client closes
	for name, intercept := range map[string]func(*http.Request) *http.Response{
		"500":                func(*http.Request) *http.Response { return reply(http.StatusInternalServerError, nil) },
		"429":                func(*http.Request) *http.Response { return reply(http.StatusTooManyRequests, throttled) },
		"watch ends at once": watches(""),
		"watch is not JSON":  watches("<html>"),
		"watch has an error": watches(`{"type":"ERROR","object":{"code":410}}`),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, certdir.Client, func(_ *testing.T, w *world) {
				w.decide, w.intercept = leavePending, intercept
				w.start()
				w.pass(time.Hour)
				w.expectCalls(60, 2*105)
				w.expectLog("certificate request interrupted")
				w.locked(func() {
					w.decide, w.intercept = w.signing(nil), nil
					for _, request := range w.requests {
						w.decide(request)
					}
				})
				w.pass(time.Minute)
				w.expectGood()
				w.expectRequests(1, 1)
			})
		})
	}
}

func TestBadIssuedCertificateIsNeverUsed(t *testing.T) {
	editing := func(edit func(*x509.Certificate)) func(*world) {
		return func(w *world) { w.decide = w.signing(edit) }
	}
	for why, arrange := range map[string]func(*world){
		"it is for another key":  editing(func(c *x509.Certificate) { c.PublicKey = newKey().Public() }),
		"its subject is":         editing(func(c *x509.Certificate) { c.Subject.CommonName = "system:node:cp1" }),
		"it is for [], not [192": editing(func(c *x509.Certificate) { c.IPAddresses = nil }),
		"it is not for server":   editing(func(c *x509.Certificate) { c.ExtKeyUsage[0] = x509.ExtKeyUsageClientAuth }),
		"it expired":             editing(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Second) }),
		"it does not chain":      func(w *world) { w.newSigner() },
		"it holds no usable":     func(w *world) { w.decide = func(s *csr) { s.Status.Certificate = []byte("junk") } },
	} {
		t.Run(why, func(t *testing.T) {
			simulate(t, certdir.Serving, func(t *testing.T, w *world) {
				arrange(w)
				w.start()
				w.pass(time.Minute)
				if w.keeper.certificate() != nil {
					t.Error("it is in use")
				}
				w.expectLog("the issued certificate is unusable: " + why)
				w.expectRequests(3, 6)
			})
		})
	}
}

func TestASignersHabitsCauseNoLoop(t *testing.T) {
	for name, test := range map[string]struct {
		usage   certdir.Usage
		arrange func(*world)
	}{
		"separate client CA": {certdir.Client, func(w *world) { w.newSigner() }},
		"clock ahead of ours": {certdir.Client, func(w *world) {
			w.decide = w.signing(func(c *x509.Certificate) { c.NotBefore = time.Now().Add(time.Hour) })
		}},
		"own CA, subject and an added name": {certdir.Serving, func(w *world) {
			w.request.signer = "example.com/vault"
			w.newSigner()
			w.decide = w.signing(func(c *x509.Certificate) { c.Subject.Organization, c.DNSNames = nil, []string{"added"} })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, test.usage, func(_ *testing.T, w *world) {
				test.arrange(w)
				w.start()
				w.poll()
				w.pass(day)
				w.expectGood()
				w.expectRequests(1, 1)
			})
		})
	}
}

func TestOnlyPersistentRefusalReplacesACertificate(t *testing.T) {
	simulate(t, certdir.Client, func(_ *testing.T, w *world) {
		refusal := apierrors.NewUnauthorized("")
		observe := func(pause time.Duration, results ...error) {
			for _, result := range results {
				w.gate.observe(w.keeper.certificate(), result)
				w.pass(pause)
			}
		}
		w.start()
		observe(0, refusal, refusal, refusal, refusal, nil)                           // many, but briefly
		observe(time.Minute, refusal, refusal, nil, refusal, refusal, nil)            // not in a row
		observe(time.Minute, refusal, errors.New("timeout"), errors.New("down"), nil) // an outage
		w.expectRequests(1, 1)
		observe(5*time.Second, refusal, refusal, refusal)
		w.expectRequests(2, 2)
		w.expectGood()

		// A whole day in which every new certificate is refused too.
		observe(5*time.Second, slices.Repeat([]error{refusal}, int(day/(5*time.Second)))...)
		w.expectRequests(48, 90)
	})
}

func TestRequestIsNamedAfterItsKeyAndAllItAsksFor(t *testing.T) {
	t.Parallel()
	key := newKey()
	base := request{usage: certdir.Serving, node: "cp1", signer: "example.com/a", lifetime: day, sans: sans{dnsNames: []string{"a", "b"}}}
	name := func(edit func(*request)) string {
		request := base
		edit(&request)
		return must(request.withKey(key)).object.Name
	}
	same := name(func(*request) {})
	if got := name(func(r *request) { r.sans.dnsNames = []string{"b", "a"} }); got != same {
		t.Errorf("the order of SANs changed the name from %s to %s", same, got)
	}
	for i, got := range []string{
		name(func(r *request) { r.signer = "example.com/b" }),
		name(func(r *request) { r.lifetime = time.Hour }),
		name(func(r *request) { r.sans.dnsNames = []string{"a"} }),
		name(func(r *request) { r.node = strings.Repeat("a.", 126) + "a" }),
		must(base.withKey(newKey())).object.Name,
	} {
		if got == same || len(validation.IsDNS1123Subdomain(got)) > 0 {
			t.Errorf("change %d gives the name %s", i, got)
		}
	}
}
