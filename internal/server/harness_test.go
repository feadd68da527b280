package server_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/server"
	"github.com/rbacgate/rbacgate/internal/server/audit"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

// gate is server.Serve with a plaintext and a TLS listener, before an upstream
// that records what it gets.
//
// A token is "secret-" and a user's name, then its groups after colons.
// Everyone may do everything, except user "nobody" and in namespace "private".
type gate struct {
	plain, secure string
	serving       *testkit.Cert
	log, audit    testkit.Log
	metrics       *prometheus.Registry
	files         *files.Poller
	stop          func() error
	// reload serves what the gate's flags give with more after them.
	reload func(more ...string) error
	// use serves any table whose flags begin with listening.
	use       func(*route.Table) error
	listening []string

	clientCAs      atomic.Pointer[x509.CertPool]
	ownCertificate atomic.Pointer[tls.Certificate]
	ownToken       atomic.Value

	mu        sync.Mutex
	forwarded []forwarded
	asked     []authorizer.Attributes
}

type forwarded struct {
	*http.Request
	body string
}

// setup is how a test's gate differs from the usual one.
type setup struct {
	flags []string
	// handler answers for the upstream, in place of an empty 200.
	handler http.HandlerFunc
	// upstreamCert makes the upstream speak TLS, and ask for a client certificate.
	upstreamCert *testkit.Cert
	// audited turns the audit log on.
	audited bool
	// onAuthorize is called while a request waits for its decision.
	onAuthorize func()
}

func serve(t testing.TB, flags ...string) *gate { return setup{flags: flags}.serve(t) }

func (s setup) serve(t testing.TB) *gate {
	t.Helper()
	g := &gate{serving: testkit.SelfSigned(t, "gate"), metrics: prometheus.NewRegistry()}
	flags := append([]string{
		"--insecure-listen-address=127.0.0.1:0", "--secure-listen-address=127.0.0.1:0", "--upstream=" + s.startUpstream(t, g),
	}, s.flags...)
	g.listening = flags[:3:3]
	log := slog.New(slog.NewTextHandler(&g.log, nil))
	g.files = files.NewPoller(time.Hour, log, g.metrics)
	options := server.Options{
		Table: testkit.MustCompile(t, flags...).Table, Identity: g, Files: g.files, Log: log, Metrics: g.metrics,
		Authenticator: authn.New(g.clientCAs.Load, authenticator.TokenFunc(authenticate)),
		Authorizer: access(func(need authorizer.Attributes) (review.Verdict, error) {
			if s.onAuthorize != nil {
				s.onAuthorize()
			}
			return g.authorize(need)
		}),
		Reload: reloader(func(apply func(*route.Table) error) {
			g.use = apply
			g.reload = func(more ...string) error { return apply(testkit.MustCompile(t, slices.Concat(flags, more)...).Table) }
		}),
	}
	if s.audited {
		var err error
		options.Audit, err = audit.Open("-", &g.audit, log, g.metrics)
		testkit.Check(t, err)
	}

	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- server.Serve(ctx, options) }()
	g.stop = sync.OnceValue(func() error { cancel(); defer options.Audit.Close(); return <-done })
	t.Cleanup(func() { testkit.Check(t, g.stop()) })
	g.plain, g.secure = g.address(t, "insecure"), g.address(t, "default")
	return g
}

func (s setup) startUpstream(t testing.TB, g *gate) string {
	upstream := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // the gate broke it off
		}
		g.mu.Lock()
		g.forwarded = append(g.forwarded, forwarded{r.Clone(context.Background()), string(body)})
		g.mu.Unlock()
		if s.handler != nil {
			s.handler(w, r)
		}
	}))
	upstream.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo)
	t.Cleanup(upstream.Close)
	if s.upstreamCert == nil {
		upstream.Start()
	} else {
		upstream.TLS = &tls.Config{Certificates: []tls.Certificate{*s.upstreamCert.Certificate}, ClientAuth: tls.RequestClientCert}
		upstream.StartTLS()
	}
	return upstream.URL
}

func (g *gate) address(t testing.TB, listener string) string {
	t.Helper()
	var found []string
	testkit.Eventually(t, "listener "+listener, func() bool {
		found = regexp.MustCompile("listener=" + listener + ` address=(\S+)`).FindStringSubmatch(g.log.String())
		return found != nil
	})
	return found[1]
}

func (g *gate) ServingCertificate() *tls.Certificate { return g.serving.Certificate }

func (g *gate) UpstreamCredential() (*tls.Certificate, string, error) {
	token, _ := g.ownToken.Load().(string)
	if certificate := g.ownCertificate.Load(); certificate != nil || token != "" {
		return certificate, token, nil
	}
	return nil, "", errors.New("no credential yet")
}

func (g *gate) Ready() error {
	_, _, err := g.UpstreamCredential()
	return err
}

func authenticate(_ context.Context, token string) (*authenticator.Response, bool, error) {
	switch who, ok := strings.CutPrefix(token, "secret-"); {
	case !ok:
		return nil, false, authn.ErrRejected
	case who == "throttled":
		return nil, false, review.ErrThrottled
	case who == "unreviewed":
		return nil, false, errors.New("private cause")
	default:
		names := strings.Split(who, ":")
		return &authenticator.Response{User: &user.DefaultInfo{Name: names[0], Groups: names[1:]}}, true, nil
	}
}

// access answers a stream too, for a second.
type access func(authorizer.Attributes) (review.Verdict, error)

func (a access) Authorize(_ context.Context, need authorizer.Attributes) (review.Verdict, error) {
	return a(need)
}

func (a access) Reauthorize(_ context.Context, need authorizer.Attributes) (review.Verdict, error) {
	verdict, err := a(need)
	verdict.Until = time.Now()
	return verdict, err
}

func (g *gate) authorize(need authorizer.Attributes) (review.Verdict, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.asked = append(g.asked, need)
	switch name := need.GetUser().GetName(); {
	case name == "undecided":
		return review.Verdict{Allowed: true}, errors.New("private cause")
	case name == "nobody" || need.GetNamespace() == "private":
		return review.Verdict{Reason: "private cause"}, nil
	}
	return review.Verdict{Allowed: true}, nil
}

// result is a reply, and what led to it.
type result struct {
	*http.Response
	body      string
	forwarded []forwarded
	asked     []authorizer.Attributes
}

// collect reads a reply, and takes what was recorded since the last one.
func (g *gate) collect(response *http.Response, err error) (result, error) {
	var body []byte
	if err == nil {
		body, err = io.ReadAll(response.Body)
		_ = response.Body.Close()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	r := result{response, string(body), g.forwarded, g.asked}
	g.forwarded, g.asked = nil, nil
	return r, err
}

// try sends a request's text on a new connection.
func (g *gate) try(t testing.TB, request string) (result, error) {
	t.Helper()
	conn := testkit.Dial(t, g.plain)
	defer func() { _ = conn.Close() }()
	_, _ = io.WriteString(conn, request) // a refusal may come before its end
	method, _, _ := strings.Cut(request, " ")
	return g.collect(http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: method}))
}

// expect fails unless the request gets the status.
func (g *gate) expect(t testing.TB, status int, request string) result {
	t.Helper()
	r, err := g.try(t, request)
	testkit.Check(t, err)
	if r.StatusCode != status {
		t.Fatalf("%.300q: got %d %q, want %d", request, r.StatusCode, r.body, status)
	}
	if r.Header.Get("Rbacgate-Stage") != "" && status < 500 && len(r.forwarded) > 0 {
		t.Fatalf("%.300q was refused, and yet forwarded", request)
	}
	return r
}

// pass returns what the upstream saw of a request that must reach it.
func (g *gate) pass(t testing.TB, request string) forwarded {
	t.Helper()
	r := g.expect(t, 200, request)
	if len(r.forwarded) != 1 {
		t.Fatalf("%.300q was forwarded %d times", request, len(r.forwarded))
	}
	return r.forwarded[0]
}

func as(who string) string { return "Authorization: Bearer secret-" + who }

// rewrites is the flag for a file that takes the namespace from sources.
func rewrites(t testing.TB, sources string) string {
	return "--config-file=" + testkit.File(t, `authorization: {rewrites: {`+sources+`}, resourceAttributes: {resource: pods, namespace: "{{.Value}}"}}`)
}

type reloader func(apply func(*route.Table) error)

func (r reloader) Watch(apply func(*route.Table) error) { r(apply) }
