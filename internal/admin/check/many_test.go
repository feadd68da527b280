package check

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

// answerAsGate wants a credential, and then has metrics.
func answerAsGate(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") == "" {
		w.Header().Set(names.StageHeader, "authentication")
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	fmt.Fprintln(w, "up 1")
}

// fleet is any number of gates' pods, which a few servers on loopback answer for.
type fleet struct {
	t     testing.TB
	pods  []object
	roots *x509.CertPool
}

func (f *fleet) add(count int, address net.Addr) {
	args := []string{"--node-ip=127.0.0.1", fmt.Sprintf("--preset=etcd:%d", address.(*net.TCPAddr).Port)}
	for range count {
		f.pods = append(f.pods, object{
			"metadata": object{"namespace": "gates", "name": fmt.Sprint("gate-", len(f.pods))},
			"spec":     object{"nodeName": fmt.Sprintf("node-%04d", len(f.pods)), "hostNetwork": true, "containers": []object{{"name": "rbacgate", "args": args}}},
			"status":   object{"hostIPs": []object{{"ip": "127.0.0.1"}}, "containerStatuses": []object{{"name": "rbacgate", "state": object{"running": object{}}}}},
		})
	}
}

func (f *fleet) serve(count int, handler http.HandlerFunc) {
	server := httptest.NewTLSServer(handler)
	f.t.Cleanup(server.Close)
	f.roots = x509.NewCertPool() // httptest has one certificate
	f.roots.AddCert(server.Certificate())
	f.add(count, server.Listener.Addr())
}

// silent adds gates that the kernel accepts for.
func (f *fleet) silent(count int) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _ = listener.Close() })
	f.add(count, listener.Addr())
}

func (f *fleet) checker() *Checker {
	c := checkerFor(f.t, map[string]any{"/kube-system/pods": object{}, "/v1/pods": object{"items": f.pods}})
	c.authority, c.credential = authority{f.roots, "the CA"}, credential{token: "token", description: "a token"}
	return c
}

func TestGateAtItsLimitOfReviewsIsNotSentToItsRights(t *testing.T) {
	f := fleet{t: t}
	f.serve(1, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" {
			answerAsGate(w, r)
			return
		}
		w.Header().Set(names.StageHeader, "authentication")
		w.Header().Set(names.ReasonHeader, names.ReasonThrottled)
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	var out strings.Builder
	err := f.checker().Run(t.Context(), &out, nil)
	testkit.Contains(t, fmt.Sprint(&out, err), "--kube-api-qps", "1 of 1 targets failed")
}

func TestConcurrencyIsBounded(t *testing.T) {
	const bound = 5
	var open, waiting atomic.Int32
	full := make(chan struct{})
	f := fleet{t: t}
	f.serve(60, func(w http.ResponseWriter, r *http.Request) {
		if now := open.Add(1); now > bound {
			t.Errorf("%d requests at once", now)
		}
		// The first ones are held for long enough that any more would arrive.
		if waiting.Add(1) == bound {
			time.AfterFunc(200*time.Millisecond, func() { close(full) })
		}
		select {
		case <-full:
		case <-r.Context().Done():
		}
		open.Add(-1)
		answerAsGate(w, r)
	})
	c := f.checker()
	c.given.Concurrency = bound
	var out, terminal strings.Builder
	testkit.Check(t, c.Run(t.Context(), &out, &terminal))
	testkit.Contains(t, out.String(), "60 of 60 targets passed")
	testkit.Contains(t, terminal.String(), "\r0 of 60 checked", "\r31 of 60 checked, 0 failed")
	if strings.Contains(out.String(), "\r") || !strings.HasSuffix(terminal.String(), " \r") {
		t.Errorf("progress is in the output, or was left on the terminal: %q", &terminal)
	}
}

// cancelling ends a run, as Ctrl-C would, once it is given a certain text.
type cancelling struct {
	at     string
	cancel func()
}

func (w cancelling) Write(p []byte) (int, error) {
	if strings.Contains(string(p), w.at) {
		w.cancel()
	}
	return len(p), nil
}

// The hung gates have a minute each, so the others' reports can only have come ahead of them.
func TestInterruptKeepsWhatWasFound(t *testing.T) {
	f := fleet{t: t}
	f.silent(40)
	f.serve(45, answerAsGate)
	f.silent(40)
	for _, output := range []string{OutputText, OutputJSON} {
		c := f.checker()
		c.given.Output = output
		ctx, cancel := context.WithCancel(t.Context())
		var out strings.Builder
		err := c.Run(ctx, &out, cancelling{"45 of 125 checked", cancel})
		cancel()
		testkit.Contains(t, fmt.Sprint(err), "interrupted after 45 of 125 targets, of which 0 failed")
		if output == OutputText {
			testkit.Contains(t, out.String(), "   45  ok\n")
			continue
		}
		var d document
		testkit.Check(t, json.Unmarshal([]byte(out.String()), &d))
		if d.Passed || d.Unchecked != 80 || len(d.Targets) != 45 {
			t.Errorf("passed=%t, with %d unchecked and %d targets", d.Passed, d.Unchecked, len(d.Targets))
		}
	}
}

func TestHangsAreGroupedByTheirCause(t *testing.T) {
	f := fleet{t: t}
	f.silent(50)
	f.serve(20, func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })
	f.serve(10, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			<-t.Context().Done()
		}
		answerAsGate(w, r)
	})
	f.serve(45, answerAsGate)
	c := f.checker()
	c.given.Timeout, c.given.Concurrency = 15*time.Second, 125
	var out strings.Builder
	err := c.Run(t.Context(), &out, nil)
	testkit.Contains(t, out.String()+fmt.Sprint(err), "   45  ok\n   70  reach: the gate hangs", "   10  upstream: the upstream hangs", "80 of 125 targets failed")
	if lines := slices.Collect(strings.Lines(out.String())); len(lines) > 125+40 {
		t.Errorf("%d lines:\n%s", len(lines), &out)
	}
}

func BenchmarkFiveThousandGates(b *testing.B) {
	f := fleet{t: b}
	f.serve(5000, answerAsGate)
	for b.Loop() {
		if err := f.checker().Run(b.Context(), io.Discard, io.Discard); err != nil {
			b.Fatal(err)
		}
	}
}

func TestExternalAddressIsCheckedOnlyIfServed(t *testing.T) {
	for flag, want := range map[string]int{"--internal-ips-only": 1, "--internal-ips-only=false": 2} {
		pod := object{"spec": object{"nodeName": "one", "hostNetwork": true, "containers": []object{
			{"name": "rbacgate", "args": []string{"--preset=etcd", "--node-ip=10.0.0.1,2001:db8::1", flag}},
		}}, "status": object{"hostIPs": []object{{"ip": "10.0.0.1"}, {"ip": "2001:db8::1"}}}}
		node := object{"metadata": object{"name": "one"}, "status": object{"addresses": []object{
			{"type": "ExternalIP", "address": "10.0.0.1"}, {"type": "InternalIP", "address": "10.0.0.1"}, {"type": "ExternalIP", "address": "2001:db8:0::1"},
		}}}
		c := checkerFor(t, map[string]any{"/kube-system/pods": object{}, "/v1/pods": object{"items": []object{pod}}, "/nodes": object{"items": []object{node}}})
		if found, err := c.cluster.targets(t.Context()); err != nil || len(found) != want || found[0].serverName != "10.0.0.1" {
			t.Errorf("%s: got %v, %v", flag, found, err)
		}
	}
}

// Programs read this shape. A change to it that is more than an addition needs a new documentVersion.
func TestJSONShape(t *testing.T) {
	f := fleet{t: t}
	f.serve(1, answerAsGate)
	found, err := f.checker().cluster.targets(t.Context())
	testkit.Check(t, err)
	found[0].url.Host = "127.0.0.1:2381"
	var out strings.Builder
	testkit.Check(t, outcome{
		reports:  []report{{target: found[0], passed: [steps]string{"connected"}, failure: &failure{trust, "bad\u009b", "mend it", []string{"a > b"}}}},
		findings: []finding{{"signer", "the signer", statusWarn, &failure{cause: "down", advice: "start it"}}},
		problems: []string{"1 of 2 targets failed"}, unchecked: 1, values: object{"a": 1},
	}.writeJSON(&out))
	const want = `{"version": 1, "passed": false, "error": "1 of 2 targets failed", "unchecked": 1,
		"targets": [{"url": "https://127.0.0.1:2381/metrics", "component": "etcd", "node": "node-0000", "pod": "gates/gate-0", "status": "fail",
			"steps": [{"name": "reach", "status": "ok", "detail": "connected"}, {"name": "trust", "status": "fail", "detail": "bad�"},
				{"name": "authentication", "status": "skip", "detail": "not reached"}, {"name": "authorization", "status": "skip", "detail": "not reached"},
				{"name": "upstream", "status": "skip", "detail": "not reached"}],
			"fix": {"advice": "mend it", "commands": ["a > b"]}}],
		"findings": [{"id": "signer", "subject": "the signer", "status": "warn", "detail": "down", "fix": {"advice": "start it", "commands": []}}],
		"values": {"a": 1}}`
	if compact := func(text string) string { return strings.Join(strings.Fields(text), "") }; compact(out.String()) != compact(want) {
		t.Errorf("got %s", &out)
	}
}
