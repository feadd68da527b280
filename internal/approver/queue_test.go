package approver

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/testkit"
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
	for i := range maxPerNode {
		q.add(fmt.Sprint("flood-", i), "liar")
	}
	q.add("honest", "cp")
	expectBatch(t, q, "flood-0", "flood-1", "flood-2", "flood-3", "honest")
	served := batchPerNode
	for batch := q.take(); len(batch) > 0; batch = q.take() {
		served += len(batch)
	}
	if served != maxPerNode {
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

func TestFloodTakesBoundedMemory(t *testing.T) {
	q := newQueue()
	q.add("honest", "cp")
	for i := range 10000 {
		q.add(fmt.Sprint("flood-", i), "liar")
	}
	if held := max(q.len(), len(q.due["liar"])); held != maxPerNode+1 {
		t.Errorf("the queue holds %d requests", held)
	}
	expectBatch(t, q, "flood-9744", "flood-9745", "flood-9746", "flood-9747", "honest")
}

func TestUntrustedPodCannotCrowdOutItsNodesGate(t *testing.T) {
	a := must(newApprover(&rest.Config{}, must(parseSettings()), slog.New(slog.DiscardHandler)))
	a.queue.add("honest", "cp")
	csr := &csrObject{Spec: csrSpec{SignerName: names.ClientSigner, Username: serviceAccountPrefix + "tenant:default",
		Extra: map[string][]string{extraPodUID: {"p"}, extraNodeName: {"cp"}, extraNodeUID: {"n"}}}}
	testkit.Check(t, json.Unmarshal([]byte(`{"labels": {"`+names.UsageLabel+`": "client"}}`), &csr.Metadata))
	for i := range 2 * maxPerNode {
		csr.Metadata.Name = fmt.Sprint("flood-", i)
		a.csrChanged(csr, false)
	}
	expectBatch(t, a.queue, "flood-256", "flood-257", "flood-258", "flood-259", "honest")
}
