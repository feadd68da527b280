package review

import (
	"fmt"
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

func TestJunkCausesAtMostFiftyReviewsInAnySecond(t *testing.T) {
	for name, c := range map[string]struct {
		address func(int) string
		fault   error
	}{
		"one address":        {oneAddress, nil},
		"many addresses":     {func(i int) string { return fmt.Sprint(i % 40) }, nil},
		"ever new addresses": {func(i int) string { return fmt.Sprint(i) }, nil},
		"failing reviews":    {oneAddress, dialError(syscall.ECONNRESET)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, defaults())
				w.fault = c.fault
				w.flood(1000, 5*time.Second, c.address)
				if len(w.sent) <= 50 {
					t.Fatalf("only %d reviews", len(w.sent))
				}
				for i, at := range w.sent[50:] {
					if took := at.Sub(w.sent[i]); took < time.Second {
						t.Fatalf("51 reviews in %s", took)
					}
				}
			})
		})
	}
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
		if w.yes.Len() != 2 || w.no.Len() != maxNoes || len(w.flights) != 0 {
			t.Errorf("%d yeses, %d noes, %d flights", w.yes.Len(), w.no.Len(), len(w.flights))
		}
	})
}

func TestValidCallersAreNotRationed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, defaults())
		var callers sync.WaitGroup
		for i := range 500 {
			w.change(func() { w.valid[fmt.Sprint(i)] = true })
			callers.Go(func() { w.expect(fmt.Sprint(i), "yes") })
		}
		callers.Wait()
	})
}

func TestBudgetSpentOnFailuresIsNotTheCallersFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, defaults())
		w.fault = dialError(syscall.ECONNREFUSED)
		for range 100 {
			w.expect("good", "error")
		}
		w.change(func() { w.fault = nil })
		time.Sleep(time.Second)
		w.expect("good", "yes")
	})
}
