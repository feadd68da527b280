package controller

import (
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/rbacgate/rbacgate/internal/issuer/policy"
)

const (
	// maxPerOwner bounds the memory that a flood of requests takes.
	maxPerOwner = 1024
	// workersPerOwner bounds the workers that an owner can keep busy. It chooses how
	// slow and how large its Node or its EndpointSlices are to read.
	workersPerOwner = 2
)

// key stands for a CSR. The queue holds none of the request, whose size the requester chooses.
type key struct {
	owner policy.Owner
	name  string
}

// entry is what is remembered of a CSR that waits for an answer.
type entry struct {
	version  string         // as last seen
	seen     time.Time      // when that was
	listing  int            // the last list of CSRs that it is known to outlive
	verdict  policy.Verdict // the last one
	event    string         // the name of the last Event about it
	attempts int            // since it last changed
	deferred bool           // it is due as soon as the watches are up
}

// queue is client-go's workqueue, and what is known of the requests in it.
type queue struct {
	workqueue.TypedDelayingInterface[key]

	mu      sync.Mutex
	entries map[key]*entry
	byOwner map[policy.Owner][]key // oldest first
	listing int
	// overflowed are the owners that may have requests which are not in entries.
	overflowed map[policy.Owner]bool
	// busy counts each owner's requests in hand, and parked has those that are due meanwhile.
	busy   map[policy.Owner]int
	parked map[policy.Owner]map[key]bool
}

func newQueue() *queue {
	fair := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[key]{Queue: &roundRobin{waiting: map[policy.Owner][]key{}}})
	return &queue{
		TypedDelayingInterface: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[key]{Queue: fair}),
		entries:                map[key]*entry{}, byOwner: map[policy.Owner][]key{}, overflowed: map[policy.Owner]bool{},
		busy: map[policy.Owner]int{}, parked: map[policy.Owner]map[key]bool{},
	}
}

// withWorker calls work now or, if k's owner has its share of the workers, makes k due again once it has not.
func (q *queue) withWorker(k key, work func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.busy[k.owner] == workersPerOwner {
		if q.parked[k.owner] == nil {
			q.parked[k.owner] = map[key]bool{}
		}
		q.parked[k.owner][k] = true
		return
	}
	q.busy[k.owner]++
	q.mu.Unlock()
	work()
	q.mu.Lock()
	if q.busy[k.owner]--; q.busy[k.owner] == 0 {
		delete(q.busy, k.owner)
	}
	for next := range q.parked[k.owner] {
		delete(q.parked[k.owner], next)
		q.Add(next)
		break
	}
	if len(q.parked[k.owner]) == 0 {
		delete(q.parked, k.owner)
	}
}

func (q *queue) len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.entries)
}

// observe makes a CSR due if this version of it is new. If its owner has too
// many, one that was just made takes the place of the oldest, and any other is
// left for a later list.
func (q *queue) observe(k key, version string, justMade bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	e := q.entries[k]
	if e == nil {
		if held := q.byOwner[k.owner]; len(held) == maxPerOwner {
			if q.overflowed[k.owner] = true; !justMade {
				return
			}
			q.drop(held[0])
		}
		e = &entry{}
		q.entries[k], q.byOwner[k.owner] = e, append(q.byOwner[k.owner], k)
	}
	if e.listing = q.listing; e.version != version {
		e.version, e.seen, e.attempts = version, time.Now(), 0
		q.Add(k)
	}
}

// update calls change on the CSR's entry, and reports whether there is one.
func (q *queue) update(k key, change func(*entry)) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	e := q.entries[k]
	if e != nil {
		change(e)
	}
	return e != nil
}

// forget drops a CSR, unless its version has moved on from the given one: its
// name may be a new request's by then. An empty version matches any.
func (q *queue) forget(k key, version string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e := q.entries[k]; e != nil && (version == "" || e.version == version) {
		q.drop(k)
	}
}

func (q *queue) drop(k key) {
	delete(q.entries, k)
	if q.byOwner[k.owner] = slices.DeleteFunc(q.byOwner[k.owner], func(other key) bool { return other == k }); len(q.byOwner[k.owner]) == 0 {
		delete(q.byOwner, k.owner)
	}
}

// wake makes due the CSRs that something may have changed for.
func (q *queue) wake(affected func(key, *entry) bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for k, e := range q.entries {
		if affected(k, e) {
			q.Add(k)
		}
	}
}

// sweep runs list, and then drops the CSRs that were not observed meanwhile.
func (q *queue) sweep(list func() error) error {
	q.mu.Lock()
	q.listing++
	listing := q.listing
	q.mu.Unlock()
	if err := list(); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for k, e := range q.entries {
		if e.listing < listing {
			q.drop(k)
		}
	}
	return nil
}

// hasRoomAgain reports, once, that an owner whose requests were left out has
// since had half of the others answered.
func (q *queue) hasRoomAgain() (room bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for o := range q.overflowed {
		if len(q.byOwner[o]) <= maxPerOwner/2 {
			delete(q.overflowed, o)
			room = true
		}
	}
	return room
}

// roundRobin is the workqueue's order. Owners take turns, so one that floods the
// API server with requests delays only itself. The workqueue does the locking.
type roundRobin struct {
	waiting map[policy.Owner][]key
	turns   []policy.Owner
	length  int
}

func (r *roundRobin) Len() int  { return r.length }
func (r *roundRobin) Touch(key) {}

func (r *roundRobin) Push(k key) {
	if len(r.waiting[k.owner]) == 0 {
		r.turns = append(r.turns, k.owner)
	}
	r.waiting[k.owner] = append(r.waiting[k.owner], k)
	r.length++
}

func (r *roundRobin) Pop() key {
	o := r.turns[0]
	keys := r.waiting[o]
	if r.turns = r.turns[1:]; len(keys) > 1 {
		r.turns, r.waiting[o] = append(r.turns, o), keys[1:]
	} else {
		delete(r.waiting, o)
	}
	r.length--
	return keys[0]
}
