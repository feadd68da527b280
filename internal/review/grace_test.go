package review

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestWhatCountsAsAnOutage(t *testing.T) {
	for name, c := range map[string]struct {
		fault error
		want  string
	}{
		"refused":            {dialError(syscall.ECONNREFUSED), "yes"},
		"5xx":                {apierrors.NewServiceUnavailable(""), "yes"},
		"its timeout":        {apierrors.NewTimeoutError("", 1), "yes"},
		"throttling":         {apierrors.NewTooManyRequests("", 1), "error"},
		"our credential":     {apierrors.NewUnauthorized(""), "error"},
		"our certificate":    {&url.Error{Err: &net.OpError{Op: "remote error", Err: errors.New("tls: bad certificate")}}, "error"},
		"a bad certificate":  {&url.Error{Err: x509.UnknownAuthorityError{}}, "error"},
		"something new":      {&url.Error{Err: errors.New("unheard of")}, "error"},
		"hung up":            {&url.Error{Err: io.ErrUnexpectedEOF}, "yes"},
		"no credential yet":  {errors.New("no certificate"), "error"},
		"our descriptors":    {dialError(syscall.EMFILE), "error"},
		"our ports":          {dialError(syscall.EADDRNOTAVAIL), "error"},
		"the resolver's fds": {&url.Error{Err: &net.DNSError{Err: syscall.EMFILE.Error()}}, "error"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, withGrace())
				w.expect("good", "yes")
				w.change(func() { w.fault = c.fault })
				time.Sleep(time.Minute)
				w.expect("good", c.want)
			})
		})
	}
}

func TestGraceCountsFromTheLastReview(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, withGrace())
		w.expect("good", "yes")
		w.change(func() { w.fault, w.valid["new"] = dialError(syscall.ECONNREFUSED), true })
		for range 14 {
			time.Sleep(time.Minute)
			w.expect("good", "yes")
			w.expect("new", "error")
		}
		time.Sleep(time.Minute)
		w.expect("good", "error")
	})
}

func TestGraceEndsAtADenial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, withGrace())
		w.expect("good", "yes")
		w.change(func() { w.valid["good"] = false })
		time.Sleep(time.Minute)
		w.expect("good", "no")
		w.change(func() { w.fault = dialError(syscall.ECONNREFUSED) })
		time.Sleep(time.Minute)
		w.expect("good", "error")
	})
}

// twoReviews is a request, and returns the last answer that it got.
func (w *world) twoReviews() (answer string, took time.Duration) {
	began, ctx := time.Now(), ForRequest(w.t.Context(), "scraper")
	if answer = w.ask(ctx, "good"); answer == "yes" {
		answer = w.ask(ctx, "second")
	}
	return answer, time.Since(began)
}

func TestGraceCoversEverySlowness(t *testing.T) {
	for latency := 100 * time.Millisecond; latency < 40*time.Second; latency += latency / 7 {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, withGrace())
			w.valid["second"] = true
			w.twoReviews()
			w.change(func() { w.latency = latency })
			for scrape := range 3 {
				time.Sleep(2 * time.Minute)
				answer, took := w.twoReviews()
				if answer != "yes" || took > answerTimeout || scrape > 0 && latency > slowReview && took > 0 {
					t.Errorf("latency %s, scrape %d: %s after %s", latency, scrape, answer, took)
				}
			}
		})
	}
}

func TestReviewBehindGraceEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, withGrace())
		w.expect("good", "yes")
		w.change(func() { w.valid["good"], w.latency = false, 10*time.Second })
		time.Sleep(time.Minute)
		w.expect("good", "yes")
		time.Sleep(time.Minute)
		w.expect("good", "error")
	})
}

func TestUnknownTokensCannotFeignAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, withGrace())
		w.expect("good", "yes")
		time.Sleep(time.Minute)
		w.change(func() { w.fault, w.latency = apierrors.NewServiceUnavailable(""), 3*time.Second })
		w.expect("junk", "error")
		w.change(func() { w.valid["good"], w.fault, w.latency = false, nil, time.Millisecond })
		w.expect("good", "no")
	})
}

func TestSlowReviewsWithoutGrace(t *testing.T) {
	for latency, want := range map[time.Duration][]string{
		3500 * time.Millisecond: {"yes", "yes"},
		6 * time.Second:         {"error", "error", "yes"}, // each review fills the cache for a later scrape
		time.Hour:               {"error", "error"},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, defaults())
			w.valid["second"], w.latency = true, latency
			for _, want := range want {
				if answer, took := w.twoReviews(); answer != want || want == "error" && took > answerTimeout {
					t.Errorf("latency %s: %s after %s, want %s", latency, answer, took, want)
				}
				time.Sleep(15 * time.Second)
			}
		})
	}
}

func TestGraceLastsThroughAPauseAndReviewsThatHang(t *testing.T) {
	for name, fault := range map[string]func(*world){
		"a pause": func(w *world) {
			w.fault = apierrors.NewTimeoutError("", 20)
			w.expect("junk", "error")
		},
		"reviews that hang": func(w *world) { w.latency = time.Hour },
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, withGrace())
			for _, outage := range []bool{false, true} {
				if outage {
					time.Sleep(time.Minute)
					fault(w)
				}
				for i := range 256 {
					token := fmt.Sprint("tenant/", i)
					w.change(func() { w.valid[token] = true })
					if got := w.askFrom("scraper", token); got != "yes" {
						t.Fatalf("%s: question %d got %s", name, i, got)
					}
				}
			}
		})
	}
}

func TestRefusalByAnUnreadyAPIServerGivesGrace(t *testing.T) {
	forbidden := apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))
	for _, c := range []struct {
		readyz error
		want   string
	}{{nil, "error"}, {apierrors.NewUnauthorized(""), "error"}, {apierrors.NewInternalError(io.EOF), "yes"}, {forbidden, "yes"}} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, withGrace())
			w.expect("good", "yes")
			w.change(func() { w.fault, w.readyz = forbidden, c.readyz })
			time.Sleep(time.Minute)
			w.expect("good", c.want)
		})
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, defaults())
		w.fault = apierrors.NewTooManyRequests("", 2)
		time.AfterFunc(time.Second, func() {
			w.change(func() { w.fault = nil })
			w.expect("junk", "no")
		})
		w.expect("good", "yes")
		synctest.Wait()
		w.expectReviews(3)
		if pause := w.sent[1].Sub(w.sent[0]); pause < 2*time.Second {
			t.Errorf("the next review came after %s", pause)
		}
	})
}
