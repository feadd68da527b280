package server_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestRefusals(t *testing.T) {
	t.Parallel()
	g := serve(t, "--allow-paths=/metrics", "--upstream-credential=self")
	for _, test := range []struct {
		request         string
		status          int
		stage, decision string
		body, header    string
	}{
		{testkit.Request("GET /a/../metrics", "", as("alice")), 400, "request", "invalid", "bad request: the path has a dot segment", ""},
		{testkit.Request("OPTIONS *", "", as("alice")), 400, "request", "invalid", "slash", ""},
		{testkit.Request("CONNECT 127.0.0.1:1", "", as("alice")), 400, "request", "invalid", "slash", ""},
		{testkit.Request("GET /metrics", "", slices.Repeat([]string{"A: b"}, 257)...), 431, "request", "invalid", "256 header fields", ""},
		{testkit.Request("GET /other", "", as("alice")), 404, "route", "not_found", "no route", ""},
		{testkit.Request("POST /metrics", "body", as("alice")), 405, "route", "not_found", "GET, HEAD", "Allow"},
		{testkit.Request("GET /metrics?secret-in-query", ""), 401, "authentication", "unauthenticated", "no bearer token", "Www-Authenticate"},
		{testkit.Request("GET /metrics", "", "Authorization: Bearer not-secret-at-all"), 401, "authentication", "unauthenticated", "rejected", "Www-Authenticate"},
		{testkit.Request("GET /metrics", "", as("throttled")), 429, "authentication", "throttled", "unknown tokens", "Retry-After"},
		{testkit.Request("GET /metrics", "", as("unreviewed")), 503, "authentication", "undecided", "log says why", ""},
		{testkit.Request("GET /metrics", "", as("nobody")), 403, "authorization", "denied", `forbidden: user "nobody" cannot get path "/metrics"`, ""},
		{testkit.Request("GET /metrics", "", as("undecided")), 503, "authorization", "undecided", "log says why", ""},
		{testkit.Request("GET /metrics", "", as("alice")), 503, "upstream", "allowed", "no credential for the upstream", ""},
	} {
		count := func() float64 {
			return testkit.Sum(t, g.metrics, "rbacgate_requests_total", "listener=insecure", "decision="+test.decision, fmt.Sprint("code=", test.status))
		}
		counted, logged := count(), len(g.log.String())
		r := g.expect(t, test.status, test.request)
		testkit.Contains(t, r.body, test.body)
		if r.Header.Get("Rbacgate-Stage") != test.stage || r.Header.Get("Rbacgate-Reason") == "" || test.header != "" && r.Header.Get(test.header) == "" ||
			len(r.forwarded) > 0 || strings.Contains(r.body, "private cause") || strings.Count(r.body, "\n") != 1 {
			t.Errorf("%.60q: got %v %q, and %d forwarded", test.request, r.Header, r.body, len(r.forwarded))
		}
		testkit.Eventually(t, "the count and the record", func() bool { return count() == counted+1 && len(g.log.String()) > logged })
		testkit.Contains(t, g.log.String()[logged:], "msg=refused", "user=", "path=", "stage="+test.stage, "reason=")
	}
	testkit.Contains(t, g.log.String(), "private cause")
	if strings.Contains(g.log.String(), "secret-") {
		t.Errorf("a token or query is in the log:\n%s", g.log.String())
	}
}

func TestRefusalsAreMachineReadable(t *testing.T) {
	t.Parallel()
	g := serve(t, rewrites(t, "byQueryParameter: {name: ns}"))
	for _, test := range []struct{ credential, reason, header, value string }{
		{"A: b", "NoCredential", "Www-Authenticate", `Bearer realm="rbacgate"`},
		{"Authorization: bearer x", "CredentialRejected", "Www-Authenticate", `Bearer realm="rbacgate", error="invalid_token", error_description="the token was rejected"`},
		{as("a&b=c"), "Forbidden", "Rbacgate-Permission", "namespace=private&resource=pods&user=a%26b%3Dc&verb=get"},
		{as("throttled"), "Throttled", "Retry-After", "1"},
	} {
		r, err := g.try(t, testkit.Request("GET /?ns=private", "", test.credential))
		if testkit.Check(t, err); r.Header.Get("Rbacgate-Reason") != test.reason || r.Header.Get(test.header) != test.value {
			t.Errorf("%+v: got %v", test, r.Header)
		}
	}
}

func TestVerbs(t *testing.T) {
	t.Parallel()
	g := serve(t)
	for method, verb := range map[string]string{
		"GET": "get", "HEAD": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete", "OPTIONS": "*", "get": "*",
	} {
		r := g.expect(t, 200, testkit.Request(method+" /a%20b?c", "", as("alice")))
		if len(r.asked) != 1 || r.asked[0].GetVerb() != verb || r.asked[0].GetPath() != "/a b" || r.forwarded[0].Method != method {
			t.Errorf("%s: asked %+v", method, r.asked)
		}
	}
}

func TestLocalRulesNeedACallerAndNoReview(t *testing.T) {
	t.Parallel()
	g := serve(t, "--config-file="+testkit.File(t, "authorization: {static: [{user: {groups: [ops]}, path: /x, verb: get}, {path: /all}]}"))
	for _, test := range []struct {
		request, header string
		status, asked   int
	}{
		{"GET /x", as("nobody:ops"), 200, 0},
		{"GET /x", as("nobody:dev"), 403, 1},
		{"POST /x", as("nobody:ops"), 403, 1},
		{"GET /y", as("nobody:ops"), 403, 1},
		{"GET /x", as("alice"), 200, 1},
		{"GET /all", as("nobody"), 200, 0},
		{"GET /all", "A: b", 401, 0},
	} {
		if r := g.expect(t, test.status, testkit.Request(test.request, "", test.header)); len(r.asked) != test.asked {
			t.Errorf("%+v: %d reviews", test, len(r.asked))
		}
	}
}

func TestCallersCannotForgeLogLinesOrLabels(t *testing.T) {
	t.Parallel()
	g := serve(t)
	g.expect(t, 400, testkit.Request("GET /%0alevel=ERROR%20forged", ""))
	g.expect(t, 403, testkit.Request("FORGED /forged/"+strings.Repeat("x", 8000), "", as("nobody")))
	testkit.Eventually(t, "two records", func() bool { return strings.Count(g.log.String(), "msg=refused") == 2 })
	for line := range strings.Lines(g.log.String()) {
		if !strings.HasPrefix(line, "time=") || len(line) > 2000 {
			t.Errorf("log line %q", line)
		}
	}
	families, err := g.metrics.Gather()
	if testkit.Check(t, err); strings.Contains(strings.ToLower(fmt.Sprint(families)), "forged") {
		t.Errorf("a caller's text is in the metrics: %v", families)
	}
}

func TestProbeSharesOneRequestAndRevealsOnlyTheStatus(t *testing.T) {
	t.Parallel()
	g := setup{handler: func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Leak", "yes")
		if r.URL.Path == "/readyz" {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprintln(w, "secret_metric 1")
	}}.serve(t)
	for path, want := range map[string]struct {
		status int
		body   string
	}{"/healthz": {200, "ok\n"}, "/readyz": {500, "not ok\n"}} {
		r := g.expect(t, want.status, testkit.Request("GET "+path+"?exclude=etcd", "body", as("alice"), "X-Mine: 1", "Connection: Upgrade", "Upgrade: websocket"))
		if r.body != want.body || r.Header.Get("X-Leak") != "" || len(r.asked) > 0 || len(r.forwarded) != 1 {
			t.Fatalf("%s: got %v %q", path, r.Header, r.body)
		}
		if seen := r.forwarded[0]; seen.RequestURI != path || len(seen.Header) != 3 || seen.body != "" || seen.Host == "app.example" {
			t.Errorf("the upstream got %s %v from %s", seen.RequestURI, seen.Header, seen.Host)
		}
	}
	testkit.Eventually(t, "a probe answered from the last one", func() bool { return len(g.expect(t, 200, testkit.Request("HEAD /healthz", "")).forwarded) == 0 })
	testkit.Eventually(t, "the answer to go stale", func() bool { return len(g.expect(t, 200, testkit.Request("GET /healthz", "")).forwarded) == 1 })
}
