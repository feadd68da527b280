package proxy_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/testkit"
	"github.com/rbacgate/rbacgate/proxy"
)

// fakeAPIServer takes the token "secret-NAME" for NAME. Alice may do all, and anyone may use the resource "open".
// The user "once" is allowed by one review. Every authenticated user may get /api/v1.
func fakeAPIServer() (config *rest.Config, stop func()) {
	var granted atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/tokenreviews") {
			var review authenticationv1.TokenReview
			_ = json.NewDecoder(r.Body).Decode(&review)
			review.Status.User.Username, review.Status.Authenticated = strings.CutPrefix(review.Spec.Token, "secret-")
			_ = json.NewEncoder(w).Encode(review)
			return
		}
		var review authorizationv1.SubjectAccessReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		review.Status.Allowed = review.Spec.User == "alice" || review.Spec.User == "once" && !granted.Swap(true) ||
			slices.Contains(review.Spec.Groups, "system:authenticated") && review.Spec.NonResourceAttributes != nil && review.Spec.NonResourceAttributes.Path == "/api/v1" ||
			review.Spec.ResourceAttributes != nil && review.Spec.ResourceAttributes.Resource == "open"
		_ = json.NewEncoder(w).Encode(review)
	}))
	return &rest.Config{Host: server.URL}, server.Close
}

func newGuard(t *testing.T, options proxy.GuardOptions) *proxy.Guard {
	config, stop := fakeAPIServer()
	t.Cleanup(stop)
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	guard, err := proxy.NewGuard(t.Context(), config, options)
	testkit.Check(t, err)
	return guard
}

// call returns the status and body that a request with this token gets.
func call(handler http.Handler, request, token string) string {
	method, target, _ := strings.Cut(request, " ")
	r, w := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	r.Header.Set("X-Remote-User", "admin")
	sent := len(r.Header)
	if handler.ServeHTTP(w, r); len(r.Header) != sent {
		return "the request was changed"
	}
	return fmt.Sprint(w.Code, " ", strings.TrimSpace(w.Body.String()))
}

func whoAmI(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/readyz" && r.URL.RawQuery == "" {
		http.Redirect(w, r, "/down", http.StatusFound)
		return
	}
	if r.URL.Path == "/down" {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	if caller, ok := proxy.Caller(r.Context()); ok {
		fmt.Fprint(w, caller.GetName(), caller.GetGroups())
		caller.GetGroups()[0] = "system:masters" // which must not reach the cache
	}
	fmt.Fprint(w, len(r.Header), " headers")
}

func TestGuard(t *testing.T) {
	t.Parallel()
	const alice = "200 alice[system:authenticated]0 headers"
	for name, test := range map[string]struct {
		options proxy.GuardOptions
		want    [][3]string
	}{
		"zero options": {proxy.GuardOptions{}, [][3]string{
			{"GET /metrics", "", "401"}, {"GET /metrics", "junk", "401"}, {"GET /metrics", "secret-bob", "403"},
			{"GET /metrics", "secret-alice", alice}, {"GET /metrics", "secret-alice", alice}, {"GET /a/../b", "secret-alice", "400"},
			{"GET /healthz", "", "200 ok"}, {"GET /readyz?skip", "secret-alice", "503 not ok"}, {"POST /healthz", "", "401"},
			{"GET /api/v1", "secret-bob", "403"}, {"GET /api/v1", "secret-alice", alice},
		}},
		"no probes": {proxy.GuardOptions{ProbePaths: []string{}}, [][3]string{{"GET /healthz", "", "401"}}},
		"public paths": {proxy.GuardOptions{PublicPaths: []string{"/", "/static/**"}}, [][3]string{
			{"GET /", "secret-alice", "200 0 headers"}, {"PUT /static/a/b", "", "200"}, {"GET /other", "", "401"}, {"GET /static/..%2Fother", "", "400"},
		}},
		"a resource": {proxy.GuardOptions{Resource: &proxy.Resource{Resource: "open"}}, [][3]string{
			{"GET /a%2Fb", "secret-bob", "200 bob"}, {"GET /a%2Fb", "", "401"},
		}},
		"audiences": {proxy.GuardOptions{Audiences: []string{"mine"}}, [][3]string{{"GET /metrics", "secret-alice", "401"}}},
	} {
		handler := newGuard(t, test.options).Wrap(http.HandlerFunc(whoAmI))
		for _, c := range test.want {
			if got := call(handler, c[0], c[1]); !strings.HasPrefix(got, c[2]) {
				t.Errorf("%s: %q: got %q", name, c, got)
			}
		}
	}
}

func TestGuardTakesClientCertificatesOnlyWithCAs(t *testing.T) {
	t.Parallel()
	alice := testkit.SelfSigned(t, "alice")
	for i, options := range []proxy.GuardOptions{{}, {ClientCAs: alice.Pool()}, {GetClientCAs: alice.Pool}} {
		r, w := httptest.NewRequest(http.MethodGet, "/metrics", nil), httptest.NewRecorder()
		r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{alice.Leaf}}
		newGuard(t, options).Wrap(http.HandlerFunc(whoAmI)).ServeHTTP(w, r)
		if (w.Code == http.StatusOK) != (i > 0) {
			t.Errorf("options %d: status %d", i, w.Code)
		}
	}
}

func TestUnusableArgumentsNeverOpenAHandler(t *testing.T) {
	t.Parallel()
	config, taken := &rest.Config{Host: "http://127.0.0.1:1"}, prometheus.NewRegistry()
	guard := newGuard(t, proxy.GuardOptions{Registerer: taken})
	ended, end := context.WithCancel(t.Context())
	end()
	expectError := func(ctx context.Context, config *rest.Config, options proxy.GuardOptions) {
		t.Helper()
		if guard, err := proxy.NewGuard(ctx, config, options); err == nil || guard != nil {
			t.Errorf("no error for %v and %+v", config, options)
		}
	}
	for _, ctx := range []context.Context{nil, ended} {
		expectError(ctx, config, proxy.GuardOptions{})
	}
	for _, config := range []*rest.Config{nil, {}, {Host: "https://127.0.0.1:1", TLSClientConfig: rest.TLSClientConfig{CAFile: "/missing"}}} {
		expectError(t.Context(), config, proxy.GuardOptions{})
	}
	for _, options := range []proxy.GuardOptions{
		{PublicPaths: []string{""}}, {PublicPaths: []string{"/a/*"}}, {PublicPaths: []string{"a"}}, {ProbePaths: []string{"/**"}}, {ProbePaths: []string{""}},
		{Resource: &proxy.Resource{}}, {Audiences: []string{""}}, {OutageGrace: -time.Second}, {Registerer: taken},
		{ClientCAs: x509.NewCertPool(), GetClientCAs: x509.NewCertPool},
	} {
		expectError(t.Context(), config, options)
	}
	next := http.HandlerFunc(whoAmI)
	for _, handler := range []http.Handler{(*proxy.Guard)(nil).Wrap(next), new(proxy.Guard).Wrap(next), guard.Wrap(nil), guard.Wrap(http.HandlerFunc(nil))} {
		for _, request := range []string{"GET /metrics", "GET /healthz"} {
			testkit.Contains(t, call(handler, request, "secret-alice"), "500 ")
		}
	}
}

func TestStuckProbeTimesOut(t *testing.T) {
	guard := newGuard(t, proxy.GuardOptions{})
	synctest.Test(t, func(t *testing.T) {
		stuck := make(chan struct{})
		defer close(stuck)
		testkit.Contains(t, call(guard.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-stuck })), "GET /livez", ""), "504 ")
	})
}

func TestPanicIsOurs(t *testing.T) {
	t.Parallel()
	var log testkit.Log
	metrics := prometheus.NewRegistry()
	server := httptest.NewServer(newGuard(t, proxy.GuardOptions{
		PublicPaths: []string{"/early", "/late"}, Logger: slog.New(slog.NewTextHandler(&log, nil)), Registerer: metrics,
	}).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "1000")
		if r.URL.Path == "/late" {
			w.(http.Flusher).Flush()
		}
		panic("private cause")
	})))
	defer server.Close()
	for _, path := range []string{"/early", "/healthz", "/late"} {
		r, err := server.Client().Get(server.URL + path)
		testkit.Check(t, err)
		body, err := io.ReadAll(r.Body)
		_ = r.Body.Close()
		if broken := err != nil; broken != (path == "/late") || !broken && (r.StatusCode != http.StatusInternalServerError || strings.Contains(string(body), "private")) {
			t.Errorf("%s: got %q and the error %v", path, body, err)
		}
	}
	testkit.Eventually(t, "three records", func() bool { return strings.Count(log.String(), "level=ERROR") == 3 })
	testkit.Contains(t, log.String(), "stage=gate", "panic: private cause", "guard_test.go")
	if count := testkit.Sum(t, metrics, "rbacgate_requests_total", "code=500"); count != 3 {
		t.Errorf("%v requests were counted as 500", count)
	}
}
