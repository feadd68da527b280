package gate_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

const auditMetric = "rbacgate_audit_events_total"

// auditEvents fails the test unless each line of the file is one whole event.
func auditEvents(t *testing.T, path string) (events []auditv1.Event) {
	t.Helper()
	text, err := os.ReadFile(path)
	must.Succeed(t, err)
	for line := range strings.Lines(string(text)) {
		var event auditv1.Event
		decoder := json.NewDecoder(strings.NewReader(line))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&event); err != nil || line[decoder.InputOffset():] != "\n" ||
			event.APIVersion != "audit.k8s.io/v1" || event.Kind != "Event" || event.Level != auditv1.LevelMetadata {
			t.Fatalf("%v in %q", err, line)
		}
		events = append(events, event)
	}
	return events
}

// getMany makes count requests, 16 at a time, which must all get status.
func getMany(client *gate.Client, url string, count, status int) error {
	var requests errgroup.Group
	requests.SetLimit(16)
	for range count {
		requests.Go(func() error { return client.Check(url, status) })
	}
	return requests.Wait()
}

func awaitAudited(t *testing.T, client *gate.Client, own, result string, least float64) {
	t.Helper()
	gate.Eventually(t, func() error {
		if got := client.Metrics(own+"/metrics").Sum(auditMetric, "result="+result); got < least {
			return fmt.Errorf("%v events were %s, want %v", got, result, least)
		}
		return nil
	})
}

func TestAuditLogNeverSamplesKnownCallers(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "audit.log")
	s := serve(t, "--audit-log-path="+path)
	allowed, denied := shared.T(t).Caller("/metrics"), shared.T(t).Caller("/other")
	must.Succeed(t, getMany(withToken(t, allowed.Token), s.url+"/metrics?key=hidden", 5000, 200))
	must.Succeed(t, os.Rename(path, path+".1"))
	var refusals errgroup.Group
	refusals.Go(func() error { return getMany(withToken(t, denied.Token), s.url+"/metrics", 2500, 403) })
	refusals.Go(func() error { return getMany(withToken(t, "hidden"), s.url+"/metrics", 2500, 401) })
	must.Succeed(t, refusals.Wait())
	if code := s.Stop(); code != 0 {
		t.Fatalf("exit code %d", code)
	}

	ids, counts := map[string]bool{}, map[string]int{}
	events := slices.Concat(auditEvents(t, path+".1"), auditEvents(t, path))
	for _, e := range events {
		ids[string(e.AuditID)] = true
		counts[e.User.Username+" "+e.Annotations["rbacgate.internal/decision"]]++
	}
	if len(events) != 7500+counts[" unauthenticated"] || len(ids) != len(events) || counts[allowed.User+" allowed"] != 5000 || counts[denied.User+" denied"] != 2500 || counts[" unauthenticated"] < 100 {
		t.Fatalf("%d events with %d IDs: %v", len(events), len(ids), counts)
	}
	expect.Contains(t, events[4999].Annotations["authorization.k8s.io/reason"], "RBAC: allowed by ClusterRoleBinding") // from the cache
	for _, name := range []string{path + ".1", path} {
		text, err := os.ReadFile(name)
		must.Succeed(t, err)
		for _, secret := range []string{"hidden", allowed.Token, denied.Token} {
			if strings.Contains(string(text), secret) {
				t.Errorf("%s has %.20s", name, secret)
			}
		}
		first, _, _ := strings.Cut(string(text), "\n")
		t.Log(first)
	}
}

func TestFullDiskUnderTheAuditLog(t *testing.T) {
	t.Parallel()
	client := reader(t, "/metrics")
	s, own := serveWithEndpoints(t, "--audit-log-path=/dev/full")
	must.Succeed(t, getMany(client, s.url+"/metrics", 100, 200))
	awaitAudited(t, client, own, "dropped", 100)
	s.WaitLog("dropping audit events", "no space left")

	// A limit on the size of files makes a disk that fills in the middle of a line, and then has room again.
	path := filepath.Join(t.TempDir(), "audit.log")
	s, own = serveWithEndpoints(t, "--audit-log-path="+path)
	var roomy unix.Rlimit
	must.Succeed(t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, nil, &roomy))
	must.Succeed(t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 5000, Max: roomy.Max}, nil))
	must.Succeed(t, getMany(client, s.url+"/metrics", 100, 200))
	awaitAudited(t, client, own, "dropped", 90)
	must.Succeed(t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, &roomy, nil))
	client.Expect(s.url+"/afterwards", 403)
	s.Stop()
	if events := auditEvents(t, path); len(events) < 2 || events[len(events)-1].RequestURI != "/afterwards" {
		t.Errorf("want the events before and after the disk was full, got %+v", events)
	}
}

func TestAuditLogOnAPipeThatNobodyReads(t *testing.T) {
	t.Parallel()
	output, input, err := os.Pipe()
	must.Succeed(t, err)
	port := proc.FreePort()
	_, flags := gate.Credentials(t, shared)
	cmd := gate.Command(t, append(flags, "--audit-log-path=-", "--secure-listen-address=127.0.0.1:0",
		"--upstream="+gate.NewUpstream(t, gate.UpstreamOptions{}).URL, fmt.Sprint("--proxy-endpoints-port=", port))...)
	cmd.Stdout = input
	g := gate.StartCommand(t, cmd)
	must.Succeed(t, input.Close())
	client, own := reader(t, "/metrics", "/long/*"), g.URL("proxy-endpoints")

	// At over 2 kB an event, that is more than the queue and the pipe hold.
	must.Succeed(t, getMany(client, g.URL("default")+"/long/"+strings.Repeat("a", 1100), 3000, 200))
	awaitAudited(t, client, own, "dropped", 1)
	var first auditv1.Event
	must.Succeed(t, json.NewDecoder(output).Decode(&first))
	expect.Contains(t, first.RequestURI, "/long/")

	must.Succeed(t, output.Close())
	g.WaitLog("dropping audit events")
	awaitAudited(t, client, own, "dropped", 2500)
	if code := g.Stop(); code != 0 {
		t.Errorf("exit code %d after its reader left", code)
	}
}

func TestAuditLogOnANamedPipeWithALateReader(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "pipe")
	must.Succeed(t, unix.Mkfifo(path, 0o600))
	s := serve(t, "--audit-log-path="+path)
	s.WaitLog("cannot open the audit log yet")
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	must.Succeed(t, err)
	defer func() { _ = pipe.Close() }()
	must.Succeed(t, pipe.SetReadDeadline(time.Now().Add(proc.Timeout)))
	anonymous(t).Expect(s.url+"/metrics", 401)
	var event auditv1.Event
	must.Succeed(t, json.NewDecoder(pipe).Decode(&event))
	expect.Contains(t, event.RequestURI, "/metrics")
}
