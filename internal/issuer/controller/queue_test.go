package controller

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rbacgate/rbacgate/internal/issuer/policy"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func testQueue(t *testing.T) *queue {
	q := newQueue()
	t.Cleanup(q.ShutDown)
	return q
}

// drain returns the names that are due, in their order.
func drain(q *queue) (names []string) {
	for q.Len() > 0 {
		k, _ := q.Get()
		if q.update(k, func(*entry) {}) {
			names = append(names, k.name)
		}
		q.Done(k)
	}
	return names
}

func flood(q *queue, count int, justMade bool) {
	for i := range count {
		q.observe(key{policy.Owner{Namespace: "noisy"}, fmt.Sprint("flood-", i)}, "1", justMade)
	}
}

func TestOwnersTakeTurns(t *testing.T) {
	q := testQueue(t)
	flood(q, maxPerOwner, true)
	q.observe(key{policy.Owner{Namespace: "quiet"}, "pod"}, "1", true)
	q.observe(key{policy.Owner{Node: "noisy"}, "node"}, "1", true)
	if got := drain(q); len(got) != maxPerOwner+2 || !slices.Equal(got[:4], []string{"flood-0", "pod", "node", "flood-1"}) {
		t.Errorf("%d requests, starting with %q", len(got), got[:4])
	}
}

func TestFloodTakesBoundedMemory(t *testing.T) {
	for justMade, first := range map[bool]int{true: 2 * maxPerOwner, false: 0} {
		q := testQueue(t)
		flood(q, 3*maxPerOwner, justMade)
		got := drain(q)
		if q.len() != maxPerOwner || got[0] != fmt.Sprint("flood-", first) || q.hasRoomAgain() {
			t.Fatalf("%d requests are held, from %s on", q.len(), got[0])
		}
		for _, name := range got {
			q.forget(key{policy.Owner{Namespace: "noisy"}, name}, "")
		}
		if !q.hasRoomAgain() || q.hasRoomAgain() || len(q.byOwner) > 0 {
			t.Error("the requests that were left out are not asked for, once")
		}
	}
}

func TestListWakesOnlyWhatChangedAndDropsWhatIsGone(t *testing.T) {
	q := testQueue(t)
	for _, name := range []string{"same", "changed", "gone"} {
		q.observe(key{name: name}, "1", true)
	}
	drain(q)
	testkit.Check(t, q.sweep(func() error {
		q.observe(key{name: "same"}, "1", false)
		q.observe(key{name: "changed"}, "2", false)
		return nil
	}))
	if got := drain(q); !slices.Equal(got, []string{"changed"}) || q.len() != 2 {
		t.Errorf("%q are due, of %d", got, q.len())
	}
	if q.sweep(func() error { return errLookAgain }) == nil || q.len() != 2 {
		t.Error("a list that failed dropped requests")
	}
}

func TestNewRequestOfTheSameNameIsNotForgottenWithTheOld(t *testing.T) {
	q := testQueue(t)
	q.observe(key{name: "csr"}, "1", true)
	k, _ := q.Get()
	q.observe(k, "2", true)
	q.forget(k, "1")
	q.Done(k)
	if got := drain(q); len(got) != 1 {
		t.Errorf("%q are due", got)
	}
}
