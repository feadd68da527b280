package review

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// key is a digest of everything that a question's answer depends on.
type key = [sha256.Size]byte

// kind is one of the two reviews.
type kind struct{ label, group, resource string }

func (k kind) path() string { return "/apis/" + k.group + "/v1/" + k.resource }

// question is a review that the cache could not answer.
type question[V any] struct {
	// asker is charged for it: a user or, for a token, an address.
	asker string
	// size is how many of object's bytes the caller chose.
	size int
	// object is posted, and the reply is read into reply.
	object, reply any
	// read interprets reply. Its error wraps errNoVerdict.
	read func() (*answer[V], error)
}

// cache answers one kind of question. A question is known if its last answer, however
// old, allowed it. Known ones skip the limits, so no other caller can keep them
// waiting, and only they get grace.
type cache[V any] struct {
	*Reviewer
	kind                 kind
	allowedTTL           time.Duration
	limits               *limits
	hits, misses, graces prometheus.Counter
	graceNotice          rate.Sometimes

	mu               sync.Mutex
	allowed, refused *store[V]
	flights          map[key]*flight[V]
}

func newCache[V any](reviewer *Reviewer, kind kind, allowedTTL time.Duration) *cache[V] {
	// A series that starts at zero lets rate() see its first event.
	for _, result := range []string{"allowed", "denied", "error", "throttled"} {
		reviewer.reviews.WithLabelValues(kind.label, result)
	}
	reviewer.entries.WithLabelValues(kind.label)
	return &cache[V]{
		Reviewer: reviewer, kind: kind, allowedTTL: allowedTTL, limits: newLimits(),
		hits:        reviewer.lookups.WithLabelValues(kind.label, "hit"),
		misses:      reviewer.lookups.WithLabelValues(kind.label, "miss"),
		graces:      reviewer.lookups.WithLabelValues(kind.label, "grace"),
		graceNotice: rate.Sometimes{Interval: time.Minute},
		allowed:     newStore[V](maxAllowedBytes),
		refused:     newStore[V](maxRefusedBytes),
		flights:     map[key]*flight[V]{},
	}
}

// ask returns the answer for k: from the cache, from a review already under way,
// or by sending the question that build makes. An error means no answer.
func (c *cache[V]) ask(ctx context.Context, k key, build func() question[V]) (*answer[V], error) {
	c.mu.Lock()
	a, known := c.current(k)
	c.mu.Unlock()
	if a != nil {
		c.hits.Inc()
		return a, nil
	}
	c.misses.Inc()

	q := build()
	var claim *claim
	if !known {
		var err error
		if claim, err = c.limits.enter(q.asker, q.size); err != nil {
			c.count("throttled")
			return nil, err
		}
		defer claim.leave()
	}

	wait := min(answerTimeout, time.Until(requestOf(ctx).deadline))
	if c.onGrace(k) != nil {
		wait = answerTimeout // or earlier slow reviews would cost it its grace
	}
	ctx, cancel := context.WithTimeoutCause(ctx, wait, errTooSlow)
	defer cancel()
	for {
		f, err := c.join(ctx, k, q, claim)
		if err != nil {
			c.count("throttled")
			return nil, err
		}
		a, err := c.await(ctx, k, f)
		// The next review waits for as long as the API server asked.
		// One that is shutting down asks with a 503.
		busy := apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err)
		if seconds, _ := apierrors.SuggestsClientDelay(err); seconds <= 0 || !busy || ctx.Err() != nil {
			return a, err
		}
	}
}

// refresh is ask for a question that was allowed, whether or not the cache still
// knows that. It waits as long as the review takes, and never answers on grace.
func (c *cache[V]) refresh(ctx context.Context, k key, q question[V]) (*answer[V], error) {
	f, err := c.join(ctx, k, q, nil)
	if err != nil {
		return nil, err
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-f.done:
		return f.answer, f.err
	}
}

// current returns the answer that is within its TTL, if any. It needs c.mu.
func (c *cache[V]) current(k key) (a *answer[V], known bool) {
	now := time.Now()
	if a = c.allowed.get(k); a.within(c.allowedTTL, now) {
		return a, true
	}
	if refusal := c.refused.get(k); refusal.within(c.options.DenyTTL, now) {
		return refusal, false
	}
	return nil, a != nil
}

// onGrace returns the answer that an outage would keep good, if any.
func (c *cache[V]) onGrace(k key) *answer[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a := c.allowed.get(k); a.within(c.options.Grace, time.Now()) {
		return a
	}
	return nil
}

// await returns the flight's answer or, as soon as it shows an outage, the one on grace.
func (c *cache[V]) await(ctx context.Context, k key, f *flight[V]) (*answer[V], error) {
	for outage := f.outage; ; outage = nil {
		select {
		case <-ctx.Done():
			if p := c.pause.Load(); time.Now().Before(p.until) {
				return nil, p.cause
			}
			return nil, context.Cause(ctx)
		case <-outage:
		case <-f.done:
		}
		cause, finished := errTooSlow, f.finished()
		if finished {
			if cause = f.err; !errors.Is(cause, errOutage) {
				return f.answer, f.err
			}
		}
		if a := c.onGrace(k); a != nil {
			c.graces.Inc()
			c.graceNotice.Do(func() { c.log.Warn("serving known callers on grace", "kind", c.kind.label, "error", cause) })
			return a, nil
		}
		if finished {
			return nil, cause
		}
	}
}

func (c *cache[V]) count(result string) { c.reviews.WithLabelValues(c.kind.label, result).Inc() }
