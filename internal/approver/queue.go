package approver

import (
	"context"
	"slices"
	"sync"
	"time"
)

// A batch holds only a few requests of any one node, so that a node which
// floods the API server with requests delays mainly itself.
const (
	batchSize    = 64
	batchPerNode = 4
)

// maxPerNode bounds the memory that such a flood takes. Beyond it a node's
// oldest request is forgotten, and stays as it is.
const maxPerNode = 256

type entryState int

const (
	resting entryState = iota
	due
	running
	gone
)

// entry stands for an undecided CSR. It holds none of the request, whose size
// the requester chooses.
type entry struct {
	name, node string
	state      entryState
	changed    bool // something happened while it was running
	anyNode    bool // a change to any Node may help it, not only to its own
	failures   int
	timer      *time.Timer
}

// queue says which CSRs to examine next.
type queue struct {
	mu      sync.Mutex
	entries map[string]*entry
	byNode  map[string][]*entry // oldest first
	due     map[string][]*entry // by node
	turns   []string            // the keys of due, in the order that they are served
	signal  chan struct{}
}

func newQueue() *queue {
	return &queue{
		entries: map[string]*entry{}, byNode: map[string][]*entry{}, due: map[string][]*entry{},
		signal: make(chan struct{}, 1),
	}
}

func (q *queue) len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.entries)
}

// add makes a CSR due, whether or not it is known.
func (q *queue) add(name, node string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	e := q.entries[name]
	if e == nil || e.node != node {
		q.drop(e)
		if held := q.byNode[node]; len(held) == maxPerNode {
			q.drop(held[0])
		}
		e = &entry{name: name, node: node}
		q.entries[name], q.byNode[node] = e, append(q.byNode[node], e)
	}
	q.wake(e)
}

func (q *queue) remove(name string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.drop(q.entries[name])
}

// nodeChanged makes due the CSRs whose verdict could depend on that Node.
func (q *queue) nodeChanged(node string) {
	q.wakeIf(func(e *entry) bool { return e.node == node || e.anyNode || e.state == running })
}

func (q *queue) wakeAll() { q.wakeIf(func(*entry) bool { return true }) }

func (q *queue) wakeIf(affected func(*entry) bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, e := range q.entries {
		if affected(e) {
			q.wake(e)
		}
	}
}

// next waits for due entries, and returns nil when ctx ends. The caller hands
// each back through done, rest or retry.
func (q *queue) next(ctx context.Context) []*entry {
	for ctx.Err() == nil {
		if batch := q.take(); len(batch) > 0 {
			return batch
		}
		select {
		case <-ctx.Done():
		case <-q.signal:
		}
	}
	return nil
}

func (q *queue) take() (batch []*entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var again []string
	for len(q.turns) > 0 && len(batch) < batchSize {
		node := q.turns[0]
		q.turns = q.turns[1:]
		waiting := q.due[node]
		taken := min(len(waiting), batchPerNode)
		for _, e := range waiting[:taken] {
			e.state, e.changed = running, false
			batch = append(batch, e)
		}
		if q.due[node] = waiting[taken:]; len(waiting) > taken {
			again = append(again, node)
		} else {
			delete(q.due, node)
		}
	}
	q.turns = append(q.turns, again...)
	return batch
}

// done forgets a CSR that needs nothing more. If anything happened meanwhile,
// its name may be a new request's by now, so it is looked at once again.
func (q *queue) done(e *entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e.changed {
		q.park(e, 0)
	} else {
		q.drop(e)
	}
}

// rest keeps a pending CSR until a Node changes, or at most for delay.
func (q *queue) rest(e *entry, anyNode bool, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	e.anyNode, e.failures = anyNode, 0
	q.park(e, delay)
}

// retry keeps a CSR that could not be examined, for longer each time.
func (q *queue) retry(e *entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.park(e, backoff(e.failures))
	e.failures++
}

// The methods below need q.mu.

func (q *queue) park(e *entry, delay time.Duration) {
	if e.state == gone {
		return
	}
	e.state = resting
	if e.changed {
		q.wake(e)
		return
	}
	e.timer = time.AfterFunc(delay, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.wake(e)
	})
}

func (q *queue) wake(e *entry) {
	switch e.state {
	case running:
		e.changed = true
	case resting:
		e.leave(due)
		if _, hasTurn := q.due[e.node]; !hasTurn {
			q.turns = append(q.turns, e.node)
		}
		q.due[e.node] = append(q.due[e.node], e)
		select {
		case q.signal <- struct{}{}:
		default:
		}
	case due, gone:
	}
}

func (q *queue) drop(e *entry) {
	if e == nil || e.state == gone {
		return
	}
	isIt := func(other *entry) bool { return other == e }
	if e.state == due {
		q.due[e.node] = slices.DeleteFunc(q.due[e.node], isIt)
	}
	if q.byNode[e.node] = slices.DeleteFunc(q.byNode[e.node], isIt); len(q.byNode[e.node]) == 0 {
		delete(q.byNode, e.node)
	}
	e.leave(gone)
	delete(q.entries, e.name)
}

func (e *entry) leave(next entryState) {
	if e.timer != nil {
		e.timer.Stop()
	}
	e.state, e.timer = next, nil
}
