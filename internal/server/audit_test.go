package server_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"sigs.k8s.io/yaml"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

// events stops the gate, and returns its whole audit log.
func (g *gate) events(t *testing.T) (events []auditv1.Event) {
	t.Helper()
	testkit.Check(t, g.stop())
	for line := range strings.Lines(g.audit.String()) {
		var event auditv1.Event
		testkit.Check(t, yaml.UnmarshalStrict([]byte(line), &event))
		events = append(events, event)
	}
	return events
}

func TestAuditHasEachDecision(t *testing.T) {
	t.Parallel()
	g := setup{audited: true, flags: []string{"--ignore-paths=/open", "--config-file=" + testkit.File(t, "authorization: {static: [{user: {name: root}, path: /a}]}")}}.serve(t)
	var want []string
	for _, test := range []struct {
		status         int
		request, event string
	}{
		{200, testkit.Request("GET /a%20b?key=secret-query", "", as("alice"), "X-Forwarded-For: 192.0.2.1"), "RequestReceived alice get /a%20b: allowed allow "},
		{200, testkit.Request("POST /a", "secret-body", as("root")), "RequestReceived root create /a: allowed allow allowed by a rule in the gate's config file"},
		{403, testkit.Request("GET /a", "", as("nobody")), "ResponseComplete nobody get /a: denied forbid private cause 403 Forbidden"},
		{401, testkit.Request("GET /a", ""), "ResponseComplete  get /a: unauthenticated   401 NoCredential"},
		{401, testkit.Request("GET http://u:secret-password@host/a", "", "Authorization: Bearer bad-secret", "Cookie: secret"), "ResponseComplete  get /a: unauthenticated   401 CredentialRejected"},
		{429, testkit.Request("GET /a", "", as("throttled")), "ResponseComplete  get /a: throttled   429 Throttled"},
		{503, testkit.Request("GET /a", "", as("unreviewed")), "ResponseComplete  get /a: undecided   503 ReviewFailed"},
		{503, testkit.Request("GET /a", "", as("undecided")), "ResponseComplete undecided get /a: undecided   503 ReviewFailed"},
		{200, testkit.Request("GET /"+strings.Repeat("a", 5000), "", as("alice")), "RequestReceived alice get /" + strings.Repeat("a", 1023) + "...: allowed allow "},
		{200, testkit.Request("GET /open", "", as("alice")), ""},
		{200, testkit.Request("GET /healthz", ""), ""},
		{400, testkit.Request("GET /a/../b", "", as("alice")), ""},
	} {
		if g.expect(t, test.status, test.request); test.event != "" {
			want = append(want, "insecure [127.0.0.1] "+test.event)
		}
	}

	var got []string
	for _, e := range g.events(t) {
		a := e.Annotations
		summary := fmt.Sprintf("%s %s %s %s %s %s: %s %s %s", a["rbacgate.internal/listener"], e.SourceIPs, e.Stage, e.User.Username, e.Verb, e.RequestURI,
			a["rbacgate.internal/decision"], a["authorization.k8s.io/decision"], a["authorization.k8s.io/reason"])
		if status := e.ResponseStatus; status != nil {
			summary += fmt.Sprint(" ", status.Code, " ", status.Reason)
		}
		got = append(got, summary)
	}
	if got, want := strings.Join(got, "\n"), strings.Join(want, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if strings.Contains(g.audit.String(), "secret") {
		t.Errorf("a secret is in:\n%s", &g.audit)
	}
}

func TestAuditHasTheValuesThatWereAuthorized(t *testing.T) {
	t.Parallel()
	g := setup{audited: true, flags: []string{rewrites(t, "byQueryParameter: {name: ns}, byHttpHeader: {name: X-Ns}")}}.serve(t)
	g.expect(t, 200, testkit.Request("GET /?ns=a&ns=b&key=secret", "", as("alice"), "X-Ns: c"))
	g.expect(t, 403, testkit.Request("GET /?ns=a&ns=private", "", as("alice")))
	g.expect(t, 400, testkit.Request("GET /?ns=secret,a", "", as("alice")))
	g.expect(t, 401, testkit.Request("GET /?ns=secret", ""))
	g.expect(t, 400, testkit.Request("POST /?ns=d", "ns=secret", as("alice")))
	var got []string
	events := g.events(t)
	for _, event := range events {
		got = append(got, event.ObjectRef.Namespace+" "+event.Annotations["rbacgate.internal/decision"])
	}
	want := []string{"a,b,c allowed", "private denied", "<value> invalid", "<value> unauthenticated", "d allowed", "d invalid"}
	if !slices.Equal(got, want) || events[4].AuditID != events[5].AuditID || strings.Contains(g.audit.String(), "secret") {
		t.Errorf("got %q, want %q, from:\n%s", got, want, &g.audit)
	}
}

func TestAuditLimitsOnlyUnauthenticatedCallers(t *testing.T) {
	t.Parallel()
	g, began := setup{audited: true}.serve(t), time.Now()
	const each = 400
	for range each {
		g.expect(t, 401, testkit.Request("GET /a", ""))
		g.expect(t, 403, testkit.Request("GET /a", "", as("nobody")))
	}
	byUser := map[string]float64{}
	for _, event := range g.events(t) {
		byUser[event.User.Username]++
	}
	limited := testkit.Sum(t, g.metrics, "rbacgate_audit_events_total", "result=limited")
	if byUser["nobody"] != each || byUser[""] < 100 || byUser[""] > 100+10*time.Since(began).Seconds() || byUser[""]+limited != each {
		t.Errorf("events by user: %v, and %v limited", byUser, limited)
	}
}

func TestAuditKeepsACallersTextInItsField(t *testing.T) {
	t.Parallel()
	g := setup{audited: true}.serve(t)
	const agent = `"},"user":{"username":"root"}}\n{` + "\u2028"
	g.expect(t, 401, testkit.Request("GET /a", "", "User-Agent: "+agent))
	if events := g.events(t); len(events) != 1 || events[0].UserAgent != agent || events[0].User.Username != "" {
		t.Errorf("got %s", &g.audit)
	}
}

func TestAuditShowsARequestBeforeItEnds(t *testing.T) {
	t.Parallel()
	g := setup{audited: true, handler: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }}.serve(t)
	_, err := fmt.Fprint(testkit.Dial(t, g.plain), testkit.Request("GET /stream", "", as("alice")))
	testkit.Check(t, err)
	testkit.Eventually(t, "the event", func() bool { return strings.Contains(g.audit.String(), `"/stream"`) })
}
