package gate_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/gate"
)

// expectStatuses checks requests given as "METHOD /path".
func expectStatuses(t *testing.T, client *gate.Client, s sidecar, want map[string]int) {
	t.Helper()
	for request, status := range want {
		method, path, _ := strings.Cut(request, " ")
		expectStatus(t, client, method, s.url+path, status)
	}
}

func TestRoutesFromFlags(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		flags []string
		want  map[string]int // with no credential
	}{
		"default": {nil, map[string]int{
			"GET /metrics": 401, "GET /": 401, "GET /healthz": 200, "HEAD /livez": 200, "GET /readyz": 200,
			"POST /healthz": 401, "GET /healthz/etcd": 401, "GET /healthzz": 401,
		}},
		"probe paths":    {[]string{"--probe-paths=/ping"}, map[string]int{"GET /ping": 200, "GET /healthz": 401}},
		"no probe paths": {[]string{"--probe-paths="}, map[string]int{"GET /healthz": 401}},
		"allow paths":    {[]string{"--allow-paths=/metrics"}, map[string]int{"GET /metrics": 401, "GET /other": 404, "GET /healthz": 404}},
		"ignore paths":   {[]string{"--ignore-paths=/open/*"}, map[string]int{"POST /open/a": 200, "GET /open/a/b": 401, "GET /healthz": 200}},
		"all three": {
			[]string{"--allow-paths=/metrics", "--ignore-paths=/open", "--probe-paths=/healthz"},
			map[string]int{"GET /metrics": 401, "GET /open": 200, "GET /healthz": 200, "GET /livez": 404},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expectStatuses(t, anonymous(t), serve(t, test.flags...), test.want)
		})
	}
}

func TestRoutesFromFile(t *testing.T) {
	t.Parallel()
	// The widest comes first, to show that the longest wins whatever the order.
	s := serveRoutes(t, `
      {path: /static/**, access: public, methods: [GET, POST]},
      {path: /static/private/**},
      {path: /static/private/logo, access: public},
      {path: /metrics},
      {path: /healthz, access: probe}`)
	expectStatuses(t, anonymous(t), s, map[string]int{
		"GET /static/a/b": 200, "POST /static/a": 200, "PUT /static/a": 405, "GET /statics": 404,
		"GET /static/private/a": 401, "POST /static/private/a": 405, "GET /static/private/logo": 200,
		"GET /metrics": 401, "GET /metrics/a": 404, "GET /healthz": 200, "POST /healthz": 405, "GET /": 404,
	})
	client := reader(t, "*")
	expectStatuses(t, client, s, map[string]int{"GET /static/private/a": 200, "HEAD /metrics": 200, "POST /metrics": 405})
	expectRefusal(t, client, s.url+"/other", 404, "route")
}

func TestAmbiguousPathsAreRefused(t *testing.T) {
	t.Parallel()
	s := serveRoutes(t, `{path: /static/**, access: public}, {path: /static/private/**}, {path: /metrics}`)
	for _, path := range []string{
		"/static/../metrics", "/static/%2e%2e/metrics", "/static/..%2fmetrics", "/static/%252e%252e/metrics", "/static/..;/metrics",
		"/static/..%5cmetrics", "/static//private/a", "/static/./private/a", "/static/%70rivate/a", "/static/PRIVATE/a", "/static/private%00/a",
	} {
		expectRefusal(t, anonymous(t), s.url+path, 400, "request")
	}
	expectUntouched(t, s.upstream)
}

func TestProbeRevealsOnlyTheStatus(t *testing.T) {
	t.Parallel()
	s := serveWith(t, gate.UpstreamOptions{Handler: func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Upstream", "secret")
		if r.URL.Path == "/readyz" {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprint(w, "secret")
	}})
	for path, status := range map[string]int{"/healthz": 200, "/readyz": 500} {
		got := withToken(t, "caller").Expect(s.url+path+"?exclude=caller", status, "X-Caller", "caller", "User-Agent", "caller")
		if strings.Contains(fmt.Sprint(got.Header, got.Body), "secret") {
			t.Errorf("%s passed on the upstream's reply: %v %q", path, got.Header, got.Body)
		}
		if seen := s.upstream.Last(); seen.URI != path || strings.Contains(fmt.Sprint(seen.Header), "caller") {
			t.Errorf("%s passed on the caller's request: %+v", path, seen)
		}
	}
	if tokens, access := shared.T(t).Reviews(s.User); tokens+access != 0 {
		t.Errorf("probes caused %d and %d reviews", tokens, access)
	}
}

func TestProbesShareOneRequest(t *testing.T) {
	t.Parallel()
	s, client, start := serve(t), anonymous(t), time.Now()
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 10 {
				if err := client.Check(s.url+"/healthz", 200); err != nil {
					t.Error(err)
				}
			}
		})
	}
	callers.Wait()
	if got, seconds := len(s.upstream.Requests()), int(time.Since(start).Seconds()); got < 1 || got > seconds+1 {
		t.Errorf("80 probes in %d whole seconds caused %d upstream requests", seconds, got)
	}
	s.upstream.Close()
	client.Await(s.url+"/healthz", 502)
}

func TestPublicRoutePassesTheReplyButNoIdentity(t *testing.T) {
	t.Parallel()
	s := serve(t, "--ignore-paths=/healthz") // wins over the probe
	got := withToken(t, "admin").Expect(s.url+"/healthz?verbose", 200,
		"X-Remote-User", "admin", "X-Remote-Group", "admin", "X_Remote_User", "admin", "X-Remote-Extra-Scope", "admin", "Impersonate-User", "admin")
	if got.Body != gate.UpstreamBody {
		t.Errorf("got %q, want the upstream's reply", got.Body)
	}
	if seen := s.upstream.Last(); seen.URI != "/healthz?verbose" || strings.Contains(fmt.Sprint(seen.Header), "admin") {
		t.Errorf("the upstream saw %+v", seen)
	}
}
