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
)

// world is a cache in front of a fake API server. It needs a synctest bubble.
type world struct {
	*cache[string]
	t *testing.T

	mu    sync.Mutex
	valid map[string]bool
	fault error
	// readyz is what /readyz answers.
	readyz  error
	latency time.Duration
	expires time.Time
	size    int
	sent    []time.Time
}

func newWorld(t *testing.T, options Options) *world {
	w := &world{t: t, valid: map[string]bool{"good": true}, latency: 5 * time.Millisecond}
	w.cache = newCache[string](New(w, options, slog.New(slog.DiscardHandler), prometheus.NewRegistry()), kind{label: "token"}, options.TokenTTL)
	t.Cleanup(func() { time.Sleep(2 * time.Minute) }) // for reviews that nobody waits for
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
	*out.(*answer[string]) = answer[string]{allowed: w.valid[in.(string)], expires: w.expires, size: w.size}
	fault, latency := w.fault, w.latency
	w.mu.Unlock()
	select {
	case <-time.After(latency):
		return fault
	case <-ctx.Done():
		return &url.Error{Op: "Post", Err: ctx.Err()}
	}
}

func (w *world) Get(context.Context, string, any) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.readyz
}

func (w *world) change(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// ask returns "yes", "no", "throttled" or "error".
func (w *world) ask(ctx context.Context, token string) string {
	got, err := w.cache.ask(ctx, sha256.Sum256([]byte(token)), func() question[string] {
		var reply answer[string]
		return question[string]{asker: requestOf(ctx).address, size: len(token), object: token, reply: &reply, read: func() (*answer[string], error) { return &reply, nil }}
	})
	switch {
	case errors.Is(err, ErrThrottled):
		return "throttled"
	case err != nil:
		return "error"
	case got.allowed:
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

func TestCacheIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, defaults())
		w.size = 12 << 10
		for i := range 1000 {
			w.change(func() { w.valid[fmt.Sprint(i)] = true })
			w.expect(fmt.Sprint(i), "yes")
		}
		if held := w.allowed.Len() * w.size; held > maxAllowedBytes || held < maxAllowedBytes/2 {
			t.Errorf("the answers take %d bytes", held)
		}
	})
}
