package approver

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func namesOf(batch []*entry) (names []string) {
	for _, e := range batch {
		names = append(names, e.name)
	}
	slices.Sort(names)
	return names
}

func expectBatch(t *testing.T, q *queue, want ...string) []*entry {
	t.Helper()
	batch := q.take()
	if got := namesOf(batch); !slices.Equal(got, want) {
		t.Fatalf("batch %q, want %q", got, want)
	}
	return batch
}

func TestFloodDoesNotDelayOtherNodes(t *testing.T) {
	q := newQueue()
	for i := range 10000 {
		q.add(fmt.Sprint("flood-", i), "liar")
	}
	q.add("honest", "cp")
	expectBatch(t, q, "flood-0", "flood-1", "flood-2", "flood-3", "honest")
	served := batchPerNode
	for batch := q.take(); len(batch) > 0; batch = q.take() {
		served += len(batch)
	}
	if served != 10000 {
		t.Errorf("served %d of the flood", served)
	}
}

func TestPendingRequestWakesOnlyForWhatCouldHelp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue()
		q.add("own", "a")
		q.add("conflict", "b")
		restAll := func(batch []*entry) {
			for _, e := range batch {
				q.rest(e, e.name == "conflict", recheckPeriod)
			}
		}
		restAll(q.take())
		expectBatch(t, q)

		q.nodeChanged("c")
		restAll(expectBatch(t, q, "conflict"))
		q.nodeChanged("a")
		restAll(expectBatch(t, q, "conflict", "own"))
		time.Sleep(recheckPeriod + time.Second)
		expectBatch(t, q, "conflict", "own")
	})
}

func TestChangeDuringAnExaminationIsNotLost(t *testing.T) {
	q := newQueue()
	q.add("csr", "a")
	e := q.take()[0]
	q.nodeChanged("any")
	q.rest(e, true, time.Hour)
	e = expectBatch(t, q, "csr")[0]

	q.remove("csr")
	q.add("csr", "a") // a new request of the same name
	q.done(e)
	q.done(expectBatch(t, q, "csr")[0])
	if q.len() != 0 {
		t.Errorf("%d entries are left", q.len())
	}
}

func TestRetriesBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue()
		q.add("csr", "a")
		e := q.take()[0]
		var waited time.Duration
		for range 100 {
			began := time.Now()
			q.retry(e)
			e = q.next(t.Context())[0]
			waited = time.Since(began)
		}
		if waited < maxDelay/2 || waited > maxDelay {
			t.Errorf("the last wait was %s", waited)
		}
	})
}
