package review

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"net/url"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

type apiFunc func(out any) error

func (f apiFunc) Create(_ context.Context, _ string, _, out any) error { return f(out) }

// hogCPU keeps several hundred goroutines queueing for one core, as a flood of handshakes does.
func hogCPU() {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var hogs sync.WaitGroup
	for range 400 {
		hogs.Go(func() {
			for range 3 {
				for start := time.Now(); time.Since(start) < 500*time.Microsecond; {
					_ = sha256.Sum256(nil)
				}
				runtime.Gosched()
			}
		})
	}
	hogs.Wait()
}

func TestTimeoutOfACongestedGateGivesNoGrace(t *testing.T) {
	timedOut := &url.Error{Op: "Post", Err: context.DeadlineExceeded}
	var api apiFunc = func(out any) error { *out.(*bool) = true; return nil }
	reviewer := New(apiFunc(func(out any) error { return api(out) }), Options{Grace: time.Hour}, slog.New(slog.DiscardHandler), prometheus.NewRegistry())
	cache := NewCache[string](reviewer, Tokens())
	allowed := func() bool {
		answer, err := cache.Ask(t.Context(), Key{}, func() Question[string] {
			var yes bool
			return Question[string]{Reply: &yes, Answer: func() Answer[string] { return Answer[string]{Yes: yes} }}
		})
		return err == nil && answer.Yes
	}
	if !allowed() {
		t.Fatal("the first review failed")
	}

	api = func(any) error { return timedOut }
	if !allowed() {
		t.Error("no grace when the API server timed out")
	}
	api = func(any) error { hogCPU(); return timedOut }
	if allowed() {
		t.Error("grace for a timeout while the gate was starved of CPU")
	}
}
