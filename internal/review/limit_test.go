package review

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// flood sends count junk tokens, spread over period, and returns once all are answered.
func (w *world) flood(count int, period time.Duration, address func(i int) string) {
	var asking sync.WaitGroup
	for i := range count {
		asking.Go(func() {
			if w.askFrom(address(i), fmt.Sprint("junk", i)) == "yes" {
				w.t.Error("a junk token was accepted")
			}
		})
		time.Sleep(period / time.Duration(count))
	}
	asking.Wait()
}

func oneAddress(int) string { return "flood" }

func TestJunkCausesReviewsAtABoundedRate(t *testing.T) {
	for name, c := range map[string]struct {
		address          func(int) string
		fault            error
		burst, perSecond int
	}{
		"one address":        {oneAddress, nil, 300, 10},
		"many addresses":     {func(i int) string { return fmt.Sprint(i % 40) }, nil, 600, 100},
		"ever new addresses": {func(i int) string { return fmt.Sprint(i) }, nil, 600, 100},
		"failing reviews":    {oneAddress, dialError(syscall.ECONNRESET), 600, 100},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, defaults())
				w.fault = c.fault
				w.flood(5000, 10*time.Second, c.address)
				if len(w.sent) <= c.burst {
					t.Fatalf("only %d reviews", len(w.sent))
				}
				for i, at := range w.sent {
					if took := at.Sub(w.sent[0]); float64(i-c.burst) > float64(c.perSecond)*took.Seconds() {
						t.Fatalf("%d reviews in %s", i, took)
					}
				}
			})
		})
	}
}

func TestAFloodsAddressIsServedOnceItHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, defaults())
		w.valid["new"] = true
		w.flood(5000, 10*time.Second, oneAddress)
		time.Sleep(time.Second)
		if got := w.askFrom("flood", "new"); got != "yes" {
			t.Errorf("got %s", got)
		}
	})
}

func TestJunkCannotDisplaceRealCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, defaults())
		w.valid["new"] = true
		w.expect("good", "yes")
		var flooding sync.WaitGroup
		flooding.Go(func() { w.flood(20_000, 15*time.Minute, oneAddress) })
		time.Sleep(14 * time.Minute)
		if got := w.askFrom("flood", "good"); got != "yes" {
			t.Errorf("a known caller at the flood's address: %s", got)
		}
		w.expect("new", "yes")
		flooding.Wait()
		if w.allowed.Len() != 2 || w.refused.bytes > maxRefusedBytes || len(w.flights) != 0 {
			t.Errorf("%d allowed, %d bytes of refusals, %d flights", w.allowed.Len(), w.refused.bytes, len(w.flights))
		}
	})
}

func TestValidCallersAreNotLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, defaults())
		w.latency = time.Second
		for i := range 10 { // some tokens behind a gateway have always expired
			w.expect(fmt.Sprint("expired", i), "no")
		}
		var callers sync.WaitGroup
		for i := range 1000 {
			w.change(func() { w.valid[fmt.Sprint(i)] = true })
			callers.Go(func() { w.expect(fmt.Sprint(i), "yes") })
		}
		callers.Wait()
	})
}

func TestFailedReviewsAreNotTheCallersFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, defaults())
		w.fault = dialError(syscall.ECONNREFUSED)
		for range 3000 {
			w.expect("good", "error")
		}
		w.change(func() { w.fault = nil })
		time.Sleep(time.Second)
		w.expect("good", "yes")
	})
}

func TestWaitingRequestsAreCapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, defaults())
		w.expect("good", "yes")
		time.Sleep(time.Minute)
		w.change(func() { w.latency, w.valid["new"] = time.Second, true })
		var callers sync.WaitGroup
		defer callers.Wait()
		for _, address := range []string{"first", "second"} {
			for range askerWaiting {
				callers.Go(func() {
					if got := w.askFrom(address, "new"); got != "yes" {
						t.Errorf("%s, within its share: %s", address, got)
					}
				})
			}
			synctest.Wait()
			if got := w.askFrom(address, "new"); got != "throttled" {
				t.Errorf("%s, past its share: %s", address, got)
			}
		}
		w.expect("new", "error") // its own share is not used up
		w.expect("good", "yes")
	})
}

func TestLargeTokensCountOnceForEachFourKiB(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, defaults())
		for i := range 600 {
			go w.askFrom("flood", fmt.Sprint(i, strings.Repeat("<", 60_000)))
			time.Sleep(100 * time.Millisecond)
		}
		w.change(func() {
			if most := (300 + 60*10) / 15; len(w.sent) > most || len(w.sent) < most-2 {
				t.Errorf("%d reviews in a minute, want about %d", len(w.sent), most)
			}
		})
	})
}

func TestOneAskerCannotTakeEveryReview(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, defaults())
		w.latency = 3 * time.Second
		for i := range 5000 {
			go w.askFrom("flood", fmt.Sprint(i))
		}
		synctest.Wait()
		w.expectReviews(askerSlots)
		w.expect("good", "yes")
	})
}

func TestOnlyNewQuestionsArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := defaults()
		options.QPS, options.Burst = 0.001, 1
		w := newWorld(t, options)
		w.valid["new"] = true
		w.expect("good", "yes")
		time.Sleep(time.Minute)
		w.expect("new", "error")
		w.expect("good", "yes")
		w.expectReviews(2)
	})
}
