package compat

import (
	"math/rand/v2"
	"net/http"
	"net/url"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

type identity struct {
	name   string
	groups []string
}

// caller is a set of credentials, and whom they stand for.
type caller struct {
	label, token string
	// tokenFor is "" for the API server, an audience, or "oidc".
	tokenFor        string
	cert            *pki.Cert
	byToken, byCert *identity
}

func newCallers(t *testing.T, i *issuer) []caller {
	t.Helper()
	anything := []rbacv1.PolicyRule{everyPath(), {Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}}}
	reading := []rbacv1.PolicyRule{cluster.GetPaths("/metrics", "/api/*"), {Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"services/exporter"}}}
	of := func(label string, a cluster.Account) caller {
		return caller{label: label, token: a.Token, byToken: &identity{a.User, []string{"system:serviceaccounts", "system:serviceaccounts:default", "system:authenticated"}}}
	}
	with := func(c caller, user, group string) caller {
		c.label, c.cert, c.byCert = c.label+" and certificate "+user, shared.CA.Client(user, group), &identity{user, []string{group, "system:authenticated"}}
		return c
	}
	owner, staff := account(t, anything...), cluster.UniqueName("staff")
	shared.T(t).Grant(cluster.Group("sso:"+staff), reading...)
	admin, reader := of("admin", owner), of("reader", account(t, reading...))
	forApp := of("admin for app", shared.T(t).ServiceAccount(owner.Namespace, owner.Name, cluster.TokenOptions{Audiences: []string{"app"}}))
	forApp.tokenFor = "app"
	foreign := reader
	foreign.label, foreign.cert = "reader and a foreign certificate", pki.NewCA("other").Client("root", "system:masters")
	employee := caller{label: "ID token", tokenFor: "oidc", token: i.token(claims{"groups": staff}), byToken: &identity{"sso:ada@example.com", []string{"sso:" + staff}}}
	return []caller{
		admin, admin, admin, reader, forApp, foreign, employee, of("tenant", tenant(t, "a")), of("no rights", shared.T(t).Caller()),
		{label: "anonymous"}, {label: "junk", token: "junk"},
		with(caller{label: "no token"}, "scraper", "ops"), with(reader, "root", "system:masters"), with(caller{label: "no token"}, "piped", "a|b,c"),
	}
}

type request struct {
	caller       caller
	http2        bool
	method, body string
	target       *url.URL
	header       http.Header
}

// generate draws requests that are mostly ordinary, with one or two oddities.
func generate(random *rand.Rand, callers []caller) request {
	pick := func(usual []string, odd ...string) string {
		if random.IntN(4) == 0 {
			usual = odd
		}
		return usual[random.IntN(len(usual))]
	}
	r := request{caller: callers[random.IntN(len(callers))], http2: random.IntN(2) == 0, header: http.Header{"User-Agent": {"compat"}}}
	r.method = pick([]string{"GET", "GET", "GET", "POST"}, "HEAD", "HEAD", "PUT", "PATCH", "DELETE", "OPTIONS")
	path := pick([]string{"/metrics", "/metrics", "/api/query", "/api/query", "/", "/healthz"},
		"/livez", "/readyz", "/metrics/", "/metrics/slis", "/Metrics", "/api/a/b", "/api/missing", "/api/caf%C3%A9%20x", "/api/a:b@c",
		"/api/../metrics", "//metrics", "/api/a%2Fb", "/api/a;b", "/m%65trics", "/api/%252e")
	query := pick([]string{"", "?namespace=a", "?namespace=a&query=up%7Bjob%3D%22a+b%22%7D", "?namespace=b"},
		"?", "?namespace=b&namespace=a", "?b=1&a=%2f&namespace=a", "?namespace=", "?namespace=a,b", "?namespace=a&x=1;namespace=b", "?namespace=a&Namespace=b")
	r.target, _ = url.ParseRequestURI(path + query)
	if r.method == "POST" || r.method == "PUT" {
		r.body = pick([]string{"query=up"}, "namespace=b")
		r.header.Set("Content-Type", pick([]string{"application/x-www-form-urlencoded"}, "text/plain"))
	}
	for name, value := range map[string]string{
		"Accept-Encoding": pick([]string{"gzip", "identity"}, ""),
		"X-Namespace":     pick([]string{"a", "a", "b"}, "", "a,b"),
		"X-Forwarded-For": pick([]string{""}, "192.0.2.1"),
		"Cookie":          pick([]string{""}, "a=b"),
		"X-Remote-User":   pick([]string{""}, "", "root"),
	} {
		if value != "" {
			r.header.Set(name, value)
		}
	}
	if name := pick([]string{""}, "X-Forwarded-Proto", "X-Forwarded-Host", "Forwarded", "X-Request-Id", "Impersonate-User", "X-Http-Method-Override"); name != "" {
		r.header.Set(name, "value")
	}
	if r.caller.token != "" {
		r.header.Set("Authorization", "Bearer "+r.caller.token)
	}
	return r
}
