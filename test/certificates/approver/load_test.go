package approver

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

// tally counts an approver's requests, and can cut it off from the API server.
type tally struct {
	mu     sync.Mutex
	counts map[string]int // by method and last part of the path
	online context.Context
	cut    context.CancelFunc
}

// reset connects the approver, and returns the counts since the last reset.
func (a *tally) reset() map[string]int {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.online == nil || a.online.Err() != nil {
		a.online, a.cut = context.WithCancel(context.Background())
	}
	counts := a.counts
	a.counts = map[string]int{}
	return counts
}

func (a *tally) count(call string) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.counts[call]
}

func (a *tally) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	a.mu.Lock()
	a.counts[r.Method+" "+path.Base(r.URL.Path)]++
	online := a.online
	a.mu.Unlock()
	if online.Err() != nil {
		http.Error(w, "", http.StatusServiceUnavailable)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(online, cancel)()
	next.ServeHTTP(w, r.WithContext(ctx))
}

func TestWaitingRequestsCostNothingUntilSomethingTouchesThem(t *testing.T) {
	t.Parallel()
	const count = 10
	var api tally
	api.reset()
	signers, holder, n := newSigners(), worker(t, shared, "10.0.23.1"), worker(t, shared, "10.0.23.1")
	approver, health := signers.start(t, meddler(api.serve).kubeconfig(t), "--allowed-cidrs=10.0.23.0/24")
	var waiting []*csr
	for range count {
		waiting = append(waiting, n.ask(n.serving("10.0.23.1").to(signers.serving)))
	}
	for _, made := range waiting {
		made.expect("Pending: rule other-nodes")
	}
	// A worker's approval shows that the approver has seen its Node, and so all that came before.
	join := func(ip string) {
		other := worker(t, shared, ip)
		approver.WaitLog("result=approved", other.ask(other.serving(ip).to(signers.serving)).created.Name)
	}
	expectNoLook := func(when string) {
		t.Helper()
		counts := api.reset()
		maps.DeleteFunc(counts, func(call string, _ int) bool { return call != "POST events" && call != "GET "+n.name })
		if len(counts) > 0 {
			t.Errorf("%s: %v", when, counts)
		}
	}
	join("10.0.23.2")
	api.reset()

	join("10.0.23.3")
	expectNoLook("after an unrelated Node joined")

	api.cut()
	gate.Eventually(t, func() error {
		if lists := api.count("GET " + path.Base(kube.CSRsPath)); lists < 2 {
			return fmt.Errorf("the approver has tried to list %d times", lists)
		}
		return nil
	})
	metrics := gate.NewClient(t, gate.ClientOptions{}).Metrics(health + "/metrics")
	if ready := metrics.Select("rbacgate_approver_ready"); len(ready) != 1 || ready.Sum("rbacgate_approver_ready") != 0 {
		t.Errorf("in an outage: %v", ready)
	}
	for call := range api.reset() {
		if call != "GET nodes" && call != "GET "+path.Base(kube.CSRsPath) {
			t.Errorf("in an outage: %s", call)
		}
	}
	join("10.0.23.4")
	expectNoLook("after an outage")

	// These changes do touch them, but only the second alters what there is to say.
	holder.list("10.0.23.1", "10.0.23.5")
	gate.Eventually(t, func() error {
		if looks := api.count("GET " + n.name); looks < count {
			return fmt.Errorf("%d looks", looks)
		}
		return nil
	})
	join("10.0.23.6")
	must.Succeed(t, holder.delete())
	for _, made := range waiting {
		made.expect("Approved")
	}
	if events := api.count("POST events"); events != 0 || len(approver.Lines("cannot decide")) > 0 {
		t.Errorf("%d Events were written again, or a decision failed", events)
	}
}

func TestReasonsAreForPrograms(t *testing.T) {
	t.Parallel()
	n := worker(t, shared, "192.168.24.1")
	for want, made := range map[string]*csr{
		names.RulesPassed: n.ask(n.client()).expect("Approved"),
		names.RuleSubject: n.ask(n.client().with(subject("alice", "admins"))).expect("Denied"),
	} {
		if got := made.get().Status.Conditions[0].Reason; got != want {
			t.Errorf("the condition's reason is %q, want %q", got, want)
		}
	}
	made := n.ask(n.serving("192.168.24.1")).expect("Pending")
	got := shared.T(t).Kubectl("get", "events", "--field-selector=involvedObject.uid="+string(made.created.UID),
		"--output=jsonpath={.items[*].reason} {.items[*].source.component}")
	if want := names.RuleAllowedCIDRs + " " + names.Approver; strings.TrimSpace(got) != want {
		t.Errorf("the Event has %q, want %q", got, want)
	}
}
