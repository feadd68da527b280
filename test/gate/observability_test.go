package gate_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// serveWithEndpoints also returns the URL of the gate's own endpoints.
func serveWithEndpoints(t *testing.T, args ...string) (sidecar, string) {
	t.Helper()
	port := proc.FreePort()
	s := serve(t, append(args, fmt.Sprint("--proxy-endpoints-port=", port))...)
	s.WaitLog("listening", proc.Loopback(port))
	return s, "https://" + proc.Loopback(port)
}

func TestOwnEndpoints(t *testing.T) {
	t.Parallel()
	s, own := serveWithEndpoints(t)
	expectStatuses(t, anonymous(t), sidecar{url: own}, map[string]int{
		"GET /healthz": 200, "GET /livez": 200, "GET /readyz": 200, "GET /metrics": 401, "GET /": 404, "GET /debug/pprof/": 404,
	})
	reader(t).Expect(own+"/metrics", 403)
	reader(t, "/metrics").Expect(own+"/metrics", 200)
	expectUntouched(t, s.upstream)
}

// A gate that waits for its certificate, from an API server that is away, is alive and not ready.
func TestLivenessNeedsNothing(t *testing.T) {
	t.Parallel()
	port := proc.FreePort()
	g := gate.Start(t, "--secure-listen-address=127.0.0.1:0", "--upstream=http://"+proc.Loopback(proc.FreePort()), fmt.Sprint("--proxy-endpoints-port=", port),
		"--kubeconfig="+kubeconfigOfAbsentServer(t), "--rotate-certificates", "--node-name=cp1")
	g.WaitLog("listening", proc.Loopback(port))
	expectStatuses(t, likeKubelet(anonymous(t)), sidecar{url: "https://" + proc.Loopback(port)}, map[string]int{"GET /livez": 200, "GET /readyz": 503})
}

func TestOwnMetrics(t *testing.T) {
	t.Parallel()
	cert := shared.CA.Server()
	certFile, keyFile := cert.Files(t)
	s, own := serveWithEndpoints(t, "--allow-paths=/metrics,/files/*", "--ignore-paths=/open", "--probe-paths=/healthz",
		"--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile, "--token-cache-ttl=1h", "--authorized-cache-ttl=1h")
	client := reader(t, "/metrics")
	for range 3 {
		client.Expect(s.url+"/metrics", 200)
	}
	client.Expect(s.url+"/files/a", 403)
	withToken(t, "junk").Expect(s.url+"/metrics", 401)
	expectStatuses(t, anonymous(t), s, map[string]int{"GET /open": 200, "GET /healthz": 200, "GET /other": 404, "GET /a/../b": 400})

	want := map[string]float64{
		"rbacgate_requests_total listener=default route=/metrics decision=allowed code=200":         3,
		"rbacgate_requests_total listener=default route=/files/* decision=denied code=403":          1,
		"rbacgate_requests_total listener=default route=/metrics decision=unauthenticated code=401": 1,
		"rbacgate_requests_total listener=default route=/open decision=public code=200":             1,
		"rbacgate_requests_total listener=default route=/healthz decision=probe code=200":           1,
		"rbacgate_requests_total listener=default decision=not_found code=404":                      1,
		"rbacgate_requests_total listener=default decision=invalid code=400":                        1,
		"rbacgate_request_duration_seconds_count listener=default":                                  9,
		"rbacgate_reviews_total kind=token result=allowed":                                          1,
		"rbacgate_reviews_total kind=token result=denied":                                           1,
		"rbacgate_reviews_total kind=access result=allowed":                                         1,
		"rbacgate_reviews_total kind=access result=denied":                                          1,
		"rbacgate_review_duration_seconds_count":                                                    4,
		"rbacgate_cache_lookups_total result=miss":                                                  4,
		"rbacgate_cache_entries":                4,
		"rbacgate_listener_up listener=default": 1,
		"rbacgate_build_info":                   1,
		"rbacgate_certificate_expiry_timestamp_seconds usage=serving source=file": float64(cert.Leaf.NotAfter.Unix()),
	}
	// A request is counted just after its reply has gone out.
	gate.Eventually(t, func() error {
		metrics := client.Metrics(own + "/metrics")
		for selector, value := range want {
			words := strings.Fields(selector)
			if got := metrics.Sum(words[0], words[1:]...); got != value {
				return fmt.Errorf("%s is %v, want %v", selector, got, value)
			}
		}
		return nil
	})
	metrics := client.Metrics(own + "/metrics")
	for _, name := range []string{"rbacgate_cache_lookups_total", "rbacgate_connections", "go_goroutines", "process_resident_memory_bytes", "process_cpu_seconds_total"} {
		if len(metrics.Select(name)) == 0 {
			t.Errorf("no %s", name)
		}
	}
	if hits := metrics.Sum("rbacgate_cache_lookups_total", "result=hit"); hits < 5 {
		t.Errorf("%v cache hits, want at least 5", hits)
	}
}

func TestCallersCannotAddSeries(t *testing.T) {
	t.Parallel()
	s, own := serveWithEndpoints(t)
	client := reader(t, "/metrics", "/unique/*")
	for i := range 20 {
		client.Expect(fmt.Sprint(s.url, "/unique/", i, "?unique"), 200, "User-Agent", "unique")
		anonymous(t).Do(fmt.Sprint("UNIQUE", i), fmt.Sprint(s.url, "/unique", i))
	}
	if page := client.Expect(own+"/metrics", 200).Body; strings.Contains(strings.ToLower(page), "unique") || strings.Contains(page, "serviceaccount") {
		t.Errorf("a caller's text is in the metrics:\n%s", page)
	}
}

func TestEveryRefusalIsLogged(t *testing.T) {
	t.Parallel()
	s := serve(t, "--log-format=json", "--allow-paths=/metrics,/denied", "--upstream=http://"+proc.Loopback(proc.FreePort()))
	account := shared.T(t).Caller("/metrics")
	type record struct {
		User, Path, Stage, Reason string
		Status                    int
	}
	for _, test := range []struct {
		token string
		want  record
	}{
		{"", record{"", "/a/../b", "request", "dot segment", 400}},
		{"", record{"", "/other", "route", "no route", 404}},
		{"junk", record{"", "/metrics", "authentication", "token", 401}},
		{account.Token, record{account.User, "/denied", "authorization", `cannot get path "/denied"`, 403}},
		{account.Token, record{account.User, "/metrics", "upstream", "connection refused", 502}},
	} {
		withToken(t, test.token).Expect(s.url+test.want.Path, test.want.Status)
		var got record
		must.Succeed(t, json.Unmarshal([]byte(s.WaitLog(fmt.Sprint(`"status":`, test.want.Status))), &got))
		expect.Contains(t, got.Reason, test.want.Reason)
		if got.Reason = test.want.Reason; got != test.want {
			t.Errorf("logged %+v, want %+v", got, test.want)
		}
	}
	s.Stop()
	for _, line := range s.Lines() {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
}

func TestAllowedRequestsAreLoggedOnlyWhenVerbose(t *testing.T) {
	t.Parallel()
	account := shared.T(t).Caller("/metrics")
	for verbosity, want := range map[string]int{"-v=0": 0, "-v=10": 1} {
		s := serve(t, verbosity)
		withToken(t, account.Token).Expect(s.url+"/metrics?token="+account.Token, 200)
		s.Stop()
		if got := len(s.Lines("user="+account.User, "path=/metrics", "status=200")); got != want {
			t.Errorf("%s: %d records, want %d", verbosity, got, want)
		}
		if strings.Contains(s.Logs(), account.Token[len(account.Token)-40:]) {
			t.Errorf("%s: the token is in the log", verbosity)
		}
	}
}

func TestRefusalsAreRateLimitedInTheLog(t *testing.T) {
	t.Parallel()
	s, own := serveWithEndpoints(t)
	const requests = 500
	client, start := anonymous(t), time.Now()
	for range requests {
		client.Expect(s.url+"/metrics", 401)
	}
	took := time.Since(start)
	// Another kind of refusal still gets through.
	reader(t).Expect(s.url+"/metrics", 403)
	s.WaitLog("status=403")

	logged := len(s.Lines("status=401"))
	if logged == 0 || logged > 50+10*int(took.Seconds()) {
		t.Errorf("%d records for %d refusals in %s", logged, requests, took)
	}
	if dropped := reader(t, "/metrics").Metrics(own + "/metrics").Sum("rbacgate_log_records_dropped_total"); int(dropped) != requests-logged {
		t.Errorf("%v records counted as dropped, want %d", dropped, requests-logged)
	}
}

func kubeconfigOfAbsentServer(t *testing.T) string {
	t.Helper()
	kubeconfig := string(shared.KubeconfigFor(cluster.Credential{Token: "any"}))
	return pki.TempFile(t, "kubeconfig", strings.Replace(kubeconfig, shared.URL, "https://"+proc.Loopback(proc.FreePort()), 1))
}
