package review

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

// The limits on questions that were never allowed: one for each asker, and one for all.
const (
	askerSlots, askerRate, askerWaiting = 300, 10, 2048
	allSlots, allRate, allWaiting       = 600, 100, 4096

	// A review takes a slot, and another for each slotBytes that the caller put into it.
	slotBytes = 4 << 10
	maxWeight = 50
	maxAskers = 4096
)

// limit has slots that reviews hold. Those of an allowed review come back at once.
// Those of a refused one are spent, and come back at a fixed rate.
type limit struct {
	slots            *semaphore.Weighted
	refill           *rate.Limiter
	size, maxWaiting int64
	spent, waiting   atomic.Int64
}

func newLimit(size int64, perSecond rate.Limit, maxWaiting int64) *limit {
	l := &limit{slots: semaphore.NewWeighted(size), refill: rate.NewLimiter(perSecond, maxWeight), size: size, maxWaiting: maxWaiting}
	l.refill.AllowN(time.Now(), maxWeight)
	return l
}

// enter counts a request that awaits a decision, and reports whether there is room for it.
func (l *limit) enter() bool { return l.waiting.Add(1) <= l.maxWaiting }
func (l *limit) leave()      { l.waiting.Add(-1) }

// take waits for slots that reviews under way hold, but not for spent ones: then it returns exhausted.
func (l *limit) take(ctx context.Context, weight int64, exhausted error) error {
	switch {
	case l.slots.TryAcquire(weight):
		return nil
	case l.spent.Load() > l.size/2:
		return exhausted
	case l.slots.Acquire(ctx, weight) != nil:
		return fmt.Errorf("too many reviews are under way or have failed: %w", context.Cause(ctx))
	}
	return nil
}

func (l *limit) giveBack(weight int64, spent bool) {
	if !spent {
		l.slots.Release(weight)
		return
	}
	l.spent.Add(weight)
	time.AfterFunc(l.refill.ReserveN(time.Now(), int(weight)).Delay(), func() {
		l.spent.Add(-weight)
		l.slots.Release(weight)
	})
}

// limits are those of one kind of review.
type limits struct {
	all *limit

	mu     sync.Mutex
	askers *simplelru.LRU[string, *limit]
}

func newLimits() *limits {
	askers, _ := simplelru.NewLRU[string, *limit](maxAskers, nil) // fails only for a size below 1
	return &limits{all: newLimit(allSlots, allRate, allWaiting), askers: askers}
}

// claim is what one question asks of the limits. A nil claim skips them.
type claim struct {
	asker, all *limit
	weight     int64
}

// enter returns the claim of a request that awaits a decision. Unless it fails, leave must follow.
func (l *limits) enter(asker string, size int) (*claim, error) {
	l.mu.Lock()
	own, ok := l.askers.Get(asker)
	if !ok {
		own = newLimit(askerSlots, askerRate, askerWaiting)
		l.askers.Add(asker, own)
	}
	l.mu.Unlock()

	c := &claim{asker: own, all: l.all, weight: int64(min(1+size/slotBytes, maxWeight))}
	var full error
	switch ownRoom, room := c.asker.enter(), c.all.enter(); {
	case !ownRoom:
		full = ErrThrottled
	case !room:
		full = errExhausted
	default:
		return c, nil
	}
	c.leave()
	return nil, fmt.Errorf("%w: too many requests await a decision", full)
}

func (c *claim) leave() {
	c.asker.leave()
	c.all.leave()
}

// take gets the slots for a review, and its turn under --kube-api-qps. Unless it fails, settle must follow.
func (c *claim) take(ctx context.Context, pace *rate.Limiter) error {
	if c == nil {
		return nil
	}
	if err := c.asker.take(ctx, c.weight, ErrThrottled); err != nil {
		return err
	}
	if err := c.all.take(ctx, c.weight, errExhausted); err != nil {
		c.asker.giveBack(c.weight, false)
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, maxPaceWait)
	defer cancel()
	if !pace.Allow() && pace.Wait(ctx) != nil {
		c.settle(false, false)
		return fmt.Errorf("%w: over --kube-api-qps", errExhausted)
	}
	return nil
}

// settle returns the slots. A review that failed is wasted, but not the asker's fault.
func (c *claim) settle(wasted, askersFault bool) {
	if c != nil {
		c.asker.giveBack(c.weight, askersFault)
		c.all.giveBack(c.weight, wasted)
	}
}
