package review

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// Yeses and noes are kept apart, so that junk cannot evict a real caller.
	maxYeses    = 8192
	maxYesBytes = 6 << 20
	maxNoes     = 1024
	maxNoBytes  = 1 << 20
)

type entry[V any] struct {
	Answer[V]
	// asked is when the review was sent, so no answer is older than it seems.
	asked time.Time
}

// within reports whether the answer is younger than age and has not expired.
func (e *entry[V]) within(age time.Duration, now time.Time) bool {
	return now.Sub(e.asked) < age && (e.Expires.IsZero() || now.Before(e.Expires))
}

// store holds the most recently used answers, up to a count and a size.
type store[V any] struct {
	*simplelru.LRU[Key, *entry[V]]
	bytes, maxBytes int
}

func newStore[V any](maxEntries, maxBytes int) *store[V] {
	s := &store[V]{maxBytes: maxBytes}
	s.LRU, _ = simplelru.NewLRU(maxEntries, func(_ Key, e *entry[V]) { s.bytes -= e.Size }) // fails only for a size below 1
	return s
}

func (s *store[V]) put(key Key, e *entry[V]) {
	s.Remove(key)
	s.Add(key, e)
	for s.bytes += e.Size; s.bytes > s.maxBytes; {
		s.RemoveOldest()
	}
}
