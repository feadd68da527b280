package review

import (
	"math"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// Allowed and refused answers are kept apart, so that junk cannot evict a real caller.
	maxAllowedBytes = 6 << 20
	maxRefusedBytes = 1 << 20
	// answerBytes is about what an answer takes, apart from its size.
	answerBytes = 512
)

// answer is the API server's verdict.
type answer[V any] struct {
	allowed bool
	value   V
	// size is about how many bytes value holds.
	size int
	// asked is when the review was sent, so no answer is older than it seems.
	asked time.Time
	// expires, unless zero, ends the answer whatever the TTL and grace.
	expires time.Time
}

// within reports whether there is an answer, younger than age, that has not expired.
func (a *answer[V]) within(age time.Duration, now time.Time) bool {
	return a != nil && now.Sub(a.asked) < age && (a.expires.IsZero() || now.Before(a.expires))
}

// store holds answers up to a size, and drops the least recently used.
type store[V any] struct {
	*simplelru.LRU[key, *answer[V]]
	bytes, maxBytes int
}

func newStore[V any](maxBytes int) *store[V] {
	s := &store[V]{maxBytes: maxBytes}
	s.LRU, _ = simplelru.NewLRU(math.MaxInt, func(_ key, a *answer[V]) { s.bytes -= answerBytes + a.size }) // fails only for a size below 1
	return s
}

func (s *store[V]) get(k key) *answer[V] {
	a, _ := s.Get(k)
	return a
}

func (s *store[V]) put(k key, a *answer[V]) {
	s.Remove(k)
	s.Add(k, a)
	for s.bytes += answerBytes + a.size; s.bytes > s.maxBytes; {
		s.RemoveOldest()
	}
}
