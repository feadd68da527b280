package review

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
)

// Key is a digest of everything that a question's answer depends on.
type Key = [sha256.Size]byte

// Question is a review that the cache could not answer.
type Question[V any] struct {
	// Asker is the user charged for an access review.
	Asker string
	// Object is posted, and the reply is read into Reply.
	Object, Reply any
	// Answer interprets Reply.
	Answer func() Answer[V]
}

// Answer is the API server's verdict.
type Answer[V any] struct {
	Yes   bool
	Value V
	// Size is about how many bytes Value holds.
	Size int
	// Expires, unless zero, ends the answer whatever the TTL and grace.
	Expires time.Time
}

// Cache answers one kind of question.
type Cache[V any] struct {
	*Reviewer
	kind                 Kind
	yesTTL               time.Duration
	budget               *budget
	hits, misses, graces prometheus.Counter
	graceNotice          rate.Sometimes

	mu      sync.Mutex
	yes, no *store[V]
	flights map[Key]*flight[V]
	// failure is the error of the latest review that was sent.
	failure error
}

// flight is a review under way. Its fields are set before done closes.
type flight[V any] struct {
	done   chan struct{}
	answer Answer[V]
	err    error
}

// NewCache returns an empty cache.
func NewCache[V any](reviewer *Reviewer, kind Kind) *Cache[V] {
	// A series that starts at zero lets rate() see its first event.
	for _, result := range []string{"allowed", "denied", "error", "throttled"} {
		reviewer.reviews.WithLabelValues(kind.label, result)
	}
	reviewer.entries.WithLabelValues(kind.label)
	return &Cache[V]{
		Reviewer: reviewer, kind: kind, yesTTL: kind.ttl(reviewer.options), budget: newBudget(kind),
		hits:        reviewer.lookups.WithLabelValues(kind.label, "hit"),
		misses:      reviewer.lookups.WithLabelValues(kind.label, "miss"),
		graces:      reviewer.lookups.WithLabelValues(kind.label, "grace"),
		graceNotice: rate.Sometimes{Interval: time.Minute},
		yes:         newStore[V](maxYeses, maxYesBytes),
		no:          newStore[V](maxNoes, maxNoBytes),
		flights:     map[Key]*flight[V]{},
	}
}

// Ask returns the answer for key: from the cache, from a review already under
// way, or by sending the question that ask makes. An error means no answer.
func (c *Cache[V]) Ask(ctx context.Context, key Key, ask func() Question[V]) (Answer[V], error) {
	now := time.Now()
	c.mu.Lock()
	e, known := c.yes.Get(key)
	ttl := c.yesTTL
	if !known {
		e, _ = c.no.Get(key)
		ttl = c.options.DenyTTL
	}
	if e != nil && e.within(ttl, now) {
		c.mu.Unlock()
		c.hits.Inc()
		return e.Answer, nil
	}
	request := requestOf(ctx)
	f := c.flights[key]
	if f == nil {
		f = &flight[V]{done: make(chan struct{})}
		c.flights[key] = f
		question := ask()
		if c.kind.byAddress {
			question.Asker = request.address
		}
		// Detached, so that one caller leaving does not fail the others.
		go c.fly(key, f, question, known)
	}
	c.mu.Unlock()
	c.misses.Inc()
	return c.await(ctx, request, key, f)
}

func (c *Cache[V]) await(ctx context.Context, request *request, key Key, f *flight[V]) (Answer[V], error) {
	timer := time.NewTimer(time.Until(request.deadline))
	defer timer.Stop()
	var err error
	select {
	case <-ctx.Done():
		return Answer[V]{}, ctx.Err()
	case <-f.done:
		if f.err == nil {
			return f.answer, nil
		}
		err, request.sawOutage = f.err, isOutage(f.err)
	case <-timer.C:
		// Grace applies only if this request's previous review met an outage.
		err = errors.New("the API server is too slow")
	}

	c.mu.Lock()
	e, known := c.yes.Peek(key)
	c.mu.Unlock()
	if !request.sawOutage || !known || !e.within(c.options.Grace, time.Now()) {
		return Answer[V]{}, err
	}
	c.graces.Inc()
	c.graceNotice.Do(func() { c.log.Warn("serving known callers on grace", "kind", c.kind.label, "error", err) })
	return e.Answer, nil
}

func (c *Cache[V]) fly(key Key, f *flight[V], question Question[V], known bool) {
	e, err := c.send(question, known)

	c.mu.Lock()
	defer c.mu.Unlock()
	result := "error"
	switch {
	case errors.Is(err, ErrThrottled):
		result = "throttled"
		if c.failure != nil {
			// Failed reviews spent the budget, so the caller is not to blame. The
			// error is not wrapped: a review that was never sent shows no outage.
			err = errors.New("not asking again so soon: " + c.failure.Error())
		}
	case err != nil:
		if !errors.Is(err, errPaced) {
			c.failure = err
		}
	case e.Yes:
		result, c.failure = "allowed", nil
		c.no.Remove(key)
		c.yes.put(key, e)
	default:
		result, c.failure = "denied", nil
		c.yes.Remove(key)
		c.no.put(key, e)
	}
	c.reviews.WithLabelValues(c.kind.label, result).Inc()
	c.entries.WithLabelValues(c.kind.label).Set(float64(c.yes.Len() + c.no.Len()))
	delete(c.flights, key)
	f.answer, f.err = e.Answer, err
	close(f.done)
}

// send makes the review. A question that had a yes before needs no budget:
// the cache's size bounds how many of those there are.
func (c *Cache[V]) send(question Question[V], known bool) (*entry[V], error) {
	e := &entry[V]{}
	if !known {
		settle, err := c.budget.take(question.Asker)
		if err != nil {
			return e, err
		}
		defer func() { settle(e.Yes) }()
	}
	if err := c.pace.wait(!known && c.kind.byAddress); err != nil {
		if known {
			err = errPaced
		}
		return e, err
	}

	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	e.asked = time.Now()
	waits := longWaits()
	err := c.api.Create(ctx, c.kind.path(), question.Object, question.Reply)
	c.duration.WithLabelValues(c.kind.label).Observe(time.Since(e.asked).Seconds())
	if errors.Is(err, context.DeadlineExceeded) && congestedSince(waits) {
		return e, errors.New("the review timed out while the gate itself was short of CPU")
	}
	if err != nil {
		return e, explain(c.kind, err)
	}
	e.Answer = question.Answer()
	return e, nil
}
