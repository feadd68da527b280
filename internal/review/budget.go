package review

import (
	"context"
	"fmt"
	"hash/maphash"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
)

const (
	// suspicion is how long an asker stays suspect after anything but a yes.
	suspicion   = time.Minute
	maxSuspects = 4096
	// maxWaiting askers in good standing may wait maxWait for their turn.
	maxWaiting = 512
	maxWait    = 1500 * time.Millisecond
)

type allowance struct{ burst, perSecond float64 }

// bucket is a token bucket that takes refunds, which rate.Limiter does not.
type bucket struct {
	allowance
	spent float64
	at    time.Time
}

func (b *bucket) take(now time.Time) bool {
	b.spent = max(0, b.spent-now.Sub(b.at).Seconds()*b.perSecond)
	b.at = now
	if b.spent+1 > b.burst {
		return false
	}
	b.spent++
	return true
}

// budget rations the reviews of questions that never had a yes. Askers who
// lately got a no share one bucket, and everyone else has another, so a flood
// uses up only its own. A yes is refunded: real callers are not rationed.
type budget struct {
	seed maphash.Seed

	mu             sync.Mutex
	fresh, suspect bucket
	suspects       *simplelru.LRU[uint64, time.Time]
	waiting        int
}

func newBudget(kind Kind) *budget {
	suspects, _ := simplelru.NewLRU[uint64, time.Time](maxSuspects, nil) // fails only for a size below 1
	return &budget{
		seed: maphash.MakeSeed(), suspects: suspects,
		fresh: bucket{allowance: kind.fresh}, suspect: bucket{allowance: kind.suspect},
	}
}

// take pays for one review. The caller settles it once the answer is known.
func (b *budget) take(asker string) (settle func(yes bool), err error) {
	id := maphash.String(b.seed, asker)
	deadline := time.Now().Add(maxWait)
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		now := time.Now()
		from := &b.fresh
		if until, ok := b.suspects.Peek(id); ok && now.Before(until) {
			from = &b.suspect
		}
		if from.take(now) {
			return func(yes bool) { b.settle(id, from, yes) }, nil
		}
		if from == &b.suspect || b.waiting >= maxWaiting || now.After(deadline) {
			return nil, ErrThrottled
		}
		b.waiting++
		b.mu.Unlock()
		time.Sleep(5 * time.Millisecond)
		b.mu.Lock()
		b.waiting--
	}
}

func (b *budget) settle(id uint64, from *bucket, yes bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if yes {
		from.spent = max(0, from.spent-1)
	} else {
		b.suspects.Add(id, time.Now().Add(suspicion))
	}
}

// pace is --kube-api-qps. Unknown tokens get a limiter of their own, so that
// they cannot use up the one that known callers need.
type pace struct{ known, unknown *rate.Limiter }

func newPace(qps float32, burst int) pace {
	limit := rate.Limit(qps)
	if qps <= 0 {
		limit = rate.Inf
	}
	if burst <= 0 {
		burst = 10 // client-go's default
	}
	return pace{rate.NewLimiter(limit, burst), rate.NewLimiter(limit, burst)}
}

func (p pace) wait(unknownToken bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), maxWait)
	defer cancel()
	limiter := p.known
	if unknownToken {
		limiter = p.unknown
	}
	if limiter.Wait(ctx) != nil {
		return fmt.Errorf("%w: over --kube-api-qps", ErrThrottled)
	}
	return nil
}
