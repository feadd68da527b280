package compat

import (
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/example"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

// runExample starts an example's gate in front of a recording upstream.
// replacements are pairs of texts, for the addresses in its arguments.
func runExample(t *testing.T, name string, replacements ...string) running {
	t.Helper()
	upstream := gate.NewUpstream(t, gate.UpstreamOptions{})
	g := example.Apply(t, shared, name, append(replacements, "127.0.0.1:8080", upstream.Address)...).StartGate()
	r := running{g, upstream, g.Address("default"), g.URL("default")}
	expect.Equal(t, "warnings", strings.Join(g.Lines("level=WARN"), "\n"), "")
	return r
}

// exampleToken returns a token of an example's service account, once it has its right.
func exampleToken(t *testing.T, name string, r right, audiences ...string) string {
	t.Helper()
	a := shared.T(t).ServiceAccount("web", name, cluster.TokenOptions{Audiences: audiences})
	awaitRight(t, a.User, r)
	return a.Token
}

func TestExamples(t *testing.T) {
	t.Parallel()
	h := shared.T(t)
	example.Install(t, shared)
	// The controller manager's job.
	h.Kubectl("--namespace=web", "create", "configmap", "kube-root-ca.crt", "--from-file=ca.crt="+shared.CAFile)
	outsider := h.Caller().Token

	t.Run("resource-attributes", func(t *testing.T) {
		r := runExample(t, "resource-attributes")
		reader := client(t, exampleToken(t, "reader", right{Verb: "get", Namespace: "web", Resource: "services", Subresource: "metrics", Name: "app"}))
		expect.Equal(t, "body", reader.Expect(r.url+"/metrics", http.StatusOK).Body, gate.UpstreamBody)
		expect.Equal(t, "POST", reader.Do(http.MethodPost, r.url+"/metrics").Status, http.StatusForbidden)
		client(t, shared.T(t).Caller("/metrics").Token).Expect(r.url+"/metrics", http.StatusForbidden)
	})
	t.Run("rewrites", func(t *testing.T) {
		url := runExample(t, "rewrites").url + "/api/v1/query"
		c := client(t, exampleToken(t, "tenant", right{Verb: "get", Namespace: "web", APIGroup: "metrics.k8s.io", Resource: "pods"}))
		c.Expect(url+"?namespace=web", http.StatusOK)
		c.Expect(url+"?namespace=web&namespace=kube-system", http.StatusForbidden)
		c.Expect(url, http.StatusBadRequest)
	})
	t.Run("static-rules", func(t *testing.T) {
		url := runExample(t, "static-rules").url + "/metrics"
		client(t, shared.T(t).ServiceAccount("web", "scraper", cluster.TokenOptions{}).Token).Expect(url, http.StatusOK)
		certified(t, "prometheus", "monitoring").Expect(url, http.StatusOK)
		client(t, outsider).Expect(url, http.StatusForbidden)
	})
	t.Run("audiences", func(t *testing.T) {
		url, need := runExample(t, "audiences").url+"/metrics", right{Verb: "get", Path: "/metrics"}
		meant := client(t, exampleToken(t, "client", need, "app.web.svc"))
		meant.Expect(url, http.StatusOK)
		meant.Expect(shared.URL+"/metrics", http.StatusUnauthorized)
		client(t, exampleToken(t, "client", need)).Expect(url, http.StatusUnauthorized)
	})
	t.Run("oidc", func(t *testing.T) {
		i, key := newIssuer(t), newRSAKey(t)
		i.publish(key.public())
		shared.T(t).Kubectl("--namespace=web", "create", "configmap", "issuer-ca", "--from-file="+i.caFile)
		r := runExample(t, "oidc", "https://login.example.com", i.URL)
		awaitRight(t, "", right{Verb: "get", Path: "/reports/1"}, "sso-analysts")
		client(t, i.sign(key, claims{"groups": "analysts"})).Expect(r.url+"/reports/1", http.StatusOK)
		expect.Equal(t, "user", r.upstream.Last().Header.Get("X-Remote-User"), "sso-ada@example.com")
		client(t, i.sign(key, nil)).Expect(r.url+"/reports/1", http.StatusForbidden)
	})
	t.Run("grpc", func(t *testing.T) {
		conn := dialGRPC(t, runExample(t, "grpc", "127.0.0.1:8080", serveEcho(t)).address, verified())
		ctx := bearing(t, exampleToken(t, "grpc-client", right{Verb: "create", Path: echoMethod}))
		reply, err := call(ctx, conn, echoMethod, "hello")
		must.Succeed(t, err)
		expect.Equal(t, "reply", reply, "hello")
		_, err = call(ctx, conn, "/echo.Echo/Shout", "hello")
		expect.Equal(t, "another method", status.Code(err), codes.PermissionDenied)
	})
}
