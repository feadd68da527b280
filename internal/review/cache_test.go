package review

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// world is a cache in front of a fake API server. It needs a synctest bubble.
type world struct {
	*Cache[string]
	t *testing.T

	mu      sync.Mutex
	valid   map[string]bool
	fault   error
	latency time.Duration
	expires time.Time
	size    int
	sent    []time.Time
}

func newWorld(t *testing.T, options Options) *world {
	w := &world{t: t, valid: map[string]bool{"good": true}, latency: 5 * time.Millisecond}
	w.Cache = NewCache[string](New(w, options, slog.New(slog.DiscardHandler), prometheus.NewRegistry()), Tokens())
	t.Cleanup(func() { time.Sleep(time.Minute) }) // for reviews that nobody waits for
	return w
}

func defaults() Options {
	return Options{TokenTTL: time.Minute, AllowTTL: time.Minute, DenyTTL: 10 * time.Second}
}

func withGrace() Options {
	options := defaults()
	options.Grace = 15 * time.Minute
	return options
}

func (w *world) Create(ctx context.Context, _ string, in, out any) error {
	w.mu.Lock()
	w.sent = append(w.sent, time.Now())
	*out.(*Answer[string]) = Answer[string]{Yes: w.valid[in.(string)], Expires: w.expires, Size: w.size}
	fault, latency := w.fault, w.latency
	w.mu.Unlock()
	select {
	case <-time.After(latency):
		return fault
	case <-ctx.Done():
		return &url.Error{Op: "Post", Err: ctx.Err()}
	}
}

func (w *world) change(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// ask returns "yes", "no", "throttled" or "error".
func (w *world) ask(ctx context.Context, token string) string {
	answer, err := w.Ask(ctx, sha256.Sum256([]byte(token)), func() Question[string] {
		var reply Answer[string]
		return Question[string]{Object: token, Reply: &reply, Answer: func() Answer[string] { return reply }}
	})
	switch {
	case errors.Is(err, ErrThrottled):
		return "throttled"
	case err != nil:
		return "error"
	case answer.Yes:
		return "yes"
	default:
		return "no"
	}
}

func (w *world) askFrom(address, token string) string {
	return w.ask(ForRequest(w.t.Context(), address), token)
}

func (w *world) expect(token, want string) {
	w.t.Helper()
	if got := w.askFrom("scraper", token); got != want {
		w.t.Errorf("token %q: %s, want %s", token, got, want)
	}
}

func (w *world) expectReviews(want int) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.sent) != want {
		w.t.Errorf("%d reviews, want %d", len(w.sent), want)
	}
}

func dialError(errno syscall.Errno) error {
	return &url.Error{Op: "Post", Err: &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", errno)}}
}

func TestAnswersLastTheirTTL(t *testing.T) {
	for token, c := range map[string]struct {
		ttl           time.Duration
		before, after string
	}{"good": {time.Minute, "yes", "no"}, "bad": {10 * time.Second, "no", "yes"}} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, defaults())
			w.latency = time.Second // which counts: the answer may be that old
			w.expect(token, c.before)
			w.change(func() { w.valid[token] = !w.valid[token] })
			time.Sleep(c.ttl - time.Second - 1)
			w.expect(token, c.before)
			w.expectReviews(1)
			time.Sleep(time.Nanosecond)
			w.expect(token, c.after)
		})
	}
}

func TestNothingOutlastsATokensExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, withGrace())
		w.expires = time.Now().Add(30 * time.Second)
		w.expect("good", "yes")
		w.change(func() { w.fault = dialError(syscall.ECONNREFUSED) })
		time.Sleep(time.Until(w.expires) - 1)
		w.expect("good", "yes")
		time.Sleep(time.Nanosecond)
		w.expect("good", "error")
	})
}

func TestOneCallerLeavingDoesNotFailTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, defaults())
		first, leave := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		callers.Go(func() { w.ask(first, "good") })
		synctest.Wait()
		for range 1000 {
			callers.Go(func() { w.expect("good", "yes") })
		}
		synctest.Wait()
		leave()
		callers.Wait()
		w.expectReviews(1)
	})
}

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

func TestARequestsReviewsEndWithinFiveSeconds(t *testing.T) {
	for _, c := range []struct {
		latency time.Duration
		want    string
	}{
		{time.Hour, "yes"},
		// Each review is answered in time, so running out of patience is no outage.
		{timeout - time.Millisecond, "error"},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, withGrace())
			w.valid["second"] = true
			w.expect("good", "yes")
			w.expect("second", "yes")
			w.change(func() { w.latency = c.latency })
			time.Sleep(time.Minute)
			began, ctx := time.Now(), ForRequest(t.Context(), "scraper")
			if first, second := w.ask(ctx, "good"), w.ask(ctx, "second"); first != "yes" || second != c.want || time.Since(began) >= 5*time.Second {
				t.Errorf("latency %s: %s and %s after %s", c.latency, first, second, time.Since(began))
			}
		})
	}
}

func TestOurOwnQueueGivesNoGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := withGrace()
		options.QPS, options.Burst = 0.001, 1
		w := newWorld(t, options)
		for _, want := range []string{"yes", "yes", "error"} { // unknown, known, over the rate
			w.expect("good", want)
			time.Sleep(time.Minute)
		}
		w.expectReviews(2)
	})
}

func TestCacheIsBounded(t *testing.T) {
	for size, want := range map[int]int{10: maxYeses, 12 << 10: maxYesBytes / (12 << 10)} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, defaults())
			w.size = size
			for i := range want + 100 {
				w.change(func() { w.valid[fmt.Sprint(i)] = true })
				w.expect(fmt.Sprint(i), "yes")
			}
			if w.yes.Len() != want || w.yes.bytes != want*size {
				t.Errorf("%d answers of %d bytes in all, want %d", w.yes.Len(), w.yes.bytes, want)
			}
		})
	}
}
