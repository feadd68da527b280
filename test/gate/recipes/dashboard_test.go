package recipes

import (
	"crypto/tls"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/oauth2-proxy/mockoidc"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/example"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

// person is an account at the issuer, whose group can change after a login.
type person struct {
	mockoidc.MockUser
	group atomic.Value
}

func newPerson(name, group string) *person {
	p := &person{MockUser: mockoidc.MockUser{Subject: name, Email: name + "@example.com", EmailVerified: true}}
	p.group.Store(group)
	return p
}

func (p *person) Claims(scopes []string, claims *mockoidc.IDTokenClaims) (jwt.Claims, error) {
	now := p.MockUser
	now.Groups = []string{p.group.Load().(string)}
	return now.Claims(scopes, claims)
}

// startIssuer starts an issuer that logs in whoever is next in its queue.
func startIssuer(t *testing.T) *mockoidc.MockOIDC {
	t.Helper()
	mockoidc.ScopesSupported = append(mockoidc.ScopesSupported, "offline_access")
	issuer, err := mockoidc.NewServer(nil)
	must.Succeed(t, err)
	issuer.ClientID = "dashboard"
	config := &tls.Config{Certificates: []tls.Certificate{shared.CA.Server().TLS()}}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	must.Succeed(t, err)
	must.Succeed(t, issuer.Start(listener, config))
	t.Cleanup(func() { _ = issuer.Server.Close() })
	return issuer
}

func dashboard(t *testing.T) {
	issuer, app, address := startIssuer(t), gate.NewUpstream(t, gate.UpstreamOptions{}), freeAddress()
	follow(t, dirWithCA(t), "examples/dashboard/README.md",
		"kubectl --namespace=web create configmap", "$CLIENT_SECRET", issuer.ClientSecret)
	pod := example.Apply(t, shared, "dashboard", "127.0.0.1:8080", app.Address, "https://login.example.com", issuer.Issuer())
	awaitAllowed(t, authorizationv1.SubjectAccessReviewSpec{Groups: []string{"sso-analysts"}, ResourceAttributes: &authorizationv1.ResourceAttributes{
		Verb: "get", Namespace: "web", Resource: "services", Subresource: "view", Name: "dashboard",
	}})
	g := pod.StartGate()
	login := startContainer(t, pod, "oauth2-proxy", tools.OAuth2ProxyVersion, "=:4443", "="+address, "dashboard.example.com", address,
		"127.0.0.1:8443", g.Address("default"), "--cookie-refresh=2m", "--cookie-refresh=1s")

	site, visitor := "https://"+address, gate.NewClient(t, gate.ClientOptions{CA: shared.CA})
	page := site + "/reports?week=1"
	must.Succeed(t, login.Await(func() error {
		return visitor.Check(site+pod.Container("oauth2-proxy").ReadinessProbe.HTTPGet.Path, http.StatusOK)
	}))
	browser := func(p *person) *gate.Client {
		issuer.QueueUser(p)
		c := gate.NewClient(t, gate.ClientOptions{CA: shared.CA})
		c.HTTP.Jar, _ = cookiejar.New(nil) // it has no error to return
		c.HTTP.CheckRedirect = nil
		return c
	}
	claimed := []string{"X-Remote-User", "sso-root", "X-Remote-Groups", "sso-analysts", "X-Forwarded-Groups", "analysts"}

	if location := visitor.Expect(page, http.StatusFound).Header.Get("Location"); !strings.HasPrefix(location, issuer.AuthorizationEndpoint()) {
		t.Errorf("a visitor is sent to %s", location)
	}
	visitor.Expect(g.URL("default")+"/reports", http.StatusUnauthorized, claimed...)
	refusal := browser(newPerson("bob", "sales")).Expect(page, http.StatusForbidden, claimed...)
	expect.Equal(t, "reason", refusal.Header.Get(names.ReasonHeader), "Forbidden")
	expect.Equal(t, "requests that reached the application", len(app.Requests()), 0)

	ada := newPerson("ada", "analysts")
	analyst := browser(ada)
	expect.Equal(t, "page", analyst.Expect(page, http.StatusOK, claimed...).Body, gate.UpstreamBody)
	expect.Equal(t, "URI after the login", app.Last().URI, "/reports?week=1")
	expect.Equal(t, "Host", app.Last().Host, address)
	for name, want := range map[string]string{
		"X-Remote-User": "sso-ada@example.com", "X-Remote-Groups": "sso-analysts", "X-Forwarded-Proto": "https",
		"Authorization": "", "X-Forwarded-Groups": "",
	} {
		expect.Equal(t, name, strings.Join(app.Last().Header.Values(name), ", "), want)
	}
	expect.Equal(t, "the application gets the session cookie", strings.Contains(app.Last().Header.Get("Cookie"), "_oauth2_proxy="), true)
	expect.Equal(t, "POST", analyst.Do(http.MethodPost, page).Status, http.StatusForbidden)

	ada.group.Store("sales")
	analyst.Await(page, http.StatusForbidden)
	expect.Equal(t, "the gate's warnings", strings.Join(g.Lines("level=WARN"), "\n"), "")
}
