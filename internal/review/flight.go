package review

import (
	"context"
	"errors"
	"sync"
	"time"
)

// flight is a review under way, which every request with that question shares.
type flight[V any] struct {
	// outage closes once the review is not worth waiting for: it is slow, or
	// began in a known outage.
	outage chan struct{}
	// answer or err is set before done closes.
	done   chan struct{}
	answer *answer[V]
	err    error
}

func (f *flight[V]) finished() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// join returns the flight for k, and starts it if there is none.
func (c *cache[V]) join(ctx context.Context, k key, q question[V], claim *claim) (*flight[V], error) {
	c.mu.Lock()
	f := c.flights[k]
	c.mu.Unlock()
	if f != nil {
		return f, nil
	}
	if err := claim.take(ctx, c.pace); err != nil {
		return nil, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	f = &flight[V]{outage: make(chan struct{}), done: make(chan struct{})}
	if f.answer, _ = c.current(k); f.answer != nil {
		close(f.done)
	} else if other := c.flights[k]; other != nil {
		f = other
	} else {
		c.flights[k] = f
		// Detached, so that one caller leaving does not fail the others.
		go c.fly(k, f, q, claim)
		return f, nil
	}
	claim.settle(false, false) // another request was first
	return f, nil
}

// fly makes the review and stores its answer.
func (c *cache[V]) fly(k key, f *flight[V], q question[V], claim *claim) {
	a, err := c.send(f, q, claim == nil)
	refused := err == nil && !a.allowed
	claim.settle(refused || err != nil, refused || errors.Is(err, errNoVerdict))

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err != nil:
		c.count("error")
	case refused:
		c.count("denied")
		c.allowed.Remove(k)
		c.refused.put(k, a)
	default:
		c.count("allowed")
		c.refused.Remove(k)
		c.allowed.put(k, a)
	}
	c.entries.WithLabelValues(c.kind.label).Set(float64(c.allowed.Len() + c.refused.Len()))
	delete(c.flights, k)
	f.answer, f.err = a, err
	close(f.done)
}

// send makes the review, and notes what it shows of the API server. Only a known
// question, or the API server's own request for a pause, can show an outage.
func (c *cache[V]) send(f *flight[V], q question[V], known bool) (*answer[V], error) {
	showOutage := sync.OnceFunc(func() { close(f.outage) })
	if c.inOutage() {
		showOutage()
	}
	time.Sleep(time.Until(c.pause.Load().until))

	asked := time.Now()
	slow := time.AfterFunc(slowReview, func() {
		if known {
			c.noteOutage()
			showOutage()
		}
	})
	err := c.post(c.kind, q.object, q.reply, known)
	c.duration.WithLabelValues(c.kind.label).Observe(time.Since(asked).Seconds())
	if prompt, outage := slow.Stop(), errors.Is(err, errOutage); prompt && !outage {
		c.outageSeen.Store(nil)
	} else if known && outage {
		c.noteOutage()
	}
	if err != nil {
		return nil, err
	}
	a, err := q.read()
	if err == nil {
		a.asked = asked
	}
	return a, err
}
