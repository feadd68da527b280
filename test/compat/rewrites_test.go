package compat

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
)

const tenancy = `
authorization:
  rewrites:
    byQueryParameter: {name: namespace}
    byHttpHeader: {name: x-namespace}
  resourceAttributes: {resource: pods, namespace: "{{ .Value }}"}
`

func anyPods() rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"pods"}}
}

func TestRewritesAuthorizeEveryValue(t *testing.T) {
	t.Parallel()
	r, bearer := ours.start(t, configFlag(t, tenancy)), "Authorization: Bearer "+tenant(t, "a", "b").Token
	for _, c := range []struct {
		query   string
		headers []string
		want    int
	}{
		{"namespace=a", nil, 200},
		{"namespace=a&q=up&namespace=b", nil, 200},
		{"n%61mespace=%61", nil, 200},
		{"", []string{"X-Namespace: a", "x-NAMESPACE: b"}, 200},
		{"namespace=a", []string{"X-Namespace: b"}, 200},
		{"", nil, 400},
		{"namespace=c", nil, 403},
		{"namespace=A", nil, 403},
		{"namespace=*", nil, 403},
		{"namespace=c&namespace=a", nil, 403},
		{"namespace=a&n%61mespace=c", nil, 403},
		{"namespace=a", []string{"X-Namespace: c"}, 403},
		{"namespace=c", []string{"X-Namespace: a"}, 403},
		{"", []string{"X-Namespace: a", "X-Namespace: c"}, 403},
		{"namespace={{.Value}}", nil, 403},
	} {
		before := len(r.upstream.Requests())
		what := fmt.Sprint(c.query, c.headers)
		expect.Equal(t, what, r.raw(t, "GET /api?"+c.query, append(c.headers, bearer)...), c.want)
		expect.Equal(t, what+" is forwarded", len(r.upstream.Requests()) > before, c.want == http.StatusOK)
		if c.want == http.StatusOK {
			expect.Equal(t, "URI", r.upstream.Last().URI, "/api?"+c.query)
			expect.Equal(t, what+": header values", len(r.upstream.Last().Header["X-Namespace"]), len(c.headers))
		}
	}
	expect.Equal(t, "no credential and no value", r.raw(t, "GET /api"), http.StatusUnauthorized)
}

func TestRewritesFillEveryAttribute(t *testing.T) {
	t.Parallel()
	r := ours.start(t, configFlag(t, `authorization:
  rewrites: {byQueryParameter: {name: v}}
  resourceAttributes: {namespace: "n-{{.Value}}", apiGroup: "{{.Value}}.io", resource: "{{.Value}}s", subresource: "{{.Value}}", name: "{{.Value}}-{{.Value}}"}`))
	c := client(t, account(t, rbacv1.PolicyRule{Verbs: []string{"get"}, APIGroups: []string{"cat.io"}, Resources: []string{"cats/cat"}, ResourceNames: []string{"cat-cat"}}).Token)
	c.Expect(r.url+"/?v=cat", http.StatusOK)
	_, denial, _ := strings.Cut(c.Expect(r.url+"/?v=dog", http.StatusForbidden).Body, " cannot ")
	expect.Equal(t, "denial", denial, `get resource "dogs/dog" named "dog-dog" in API group "dog.io" in the namespace "n-dog"`+"\n")
}

func TestRewritesAreBounded(t *testing.T) {
	t.Parallel()
	r, c := ours.start(t, configFlag(t, tenancy)), client(t, account(t, anyPods()).Token)
	var query strings.Builder
	for i := range 256 {
		fmt.Fprint(&query, "namespace=n", i, "&")
	}
	c.Expect(r.url+"/?"+query.String()+"namespace=more", http.StatusBadRequest)
	c.Expect(r.url+"/?"+query.String(), http.StatusBadRequest, "X-Namespace", "more")
	c.Expect(r.url+"/?namespace="+strings.Repeat("n", 513), http.StatusBadRequest)
	c.Expect(r.url+"/?"+strings.Repeat("a&", 1000)+"namespace=n0", http.StatusBadRequest)
	_, reviews := shared.T(t).Reviews(r.User)
	expect.Equal(t, "reviews for refused requests", reviews, 0)

	// On a busy machine, 256 reviews can take longer than one request may.
	c.Await(r.url+"/?"+query.String()+query.String(), http.StatusOK)
	gate.Eventually(t, func() error {
		if _, reviews := shared.T(t).Reviews(r.User); reviews < 256 || reviews >= 512 {
			return fmt.Errorf("%d reviews for 256 values given twice", reviews)
		}
		return nil
	})
}

// The caller may read every namespace, so only the spelling can be why it is refused.
func TestRewritesRefuseWhatAnUpstreamCouldReadDifferently(t *testing.T) {
	t.Parallel()
	r, bearer := ours.start(t, configFlag(t, tenancy)), "Authorization: Bearer "+account(t, anyPods()).Token
	for _, more := range []string{
		"x=1;namespace=c", "namespace=%zz", "namespace", "namespace=", "x=#&namespace=c",
		"namespace=a,c", "namespace=a%7Cc", "namespace=a+c", "namespace=a%26namespace%3Dc", "namespace=a%00", "namespace=a%0Ac", "namespace=%2563", "namespace=%FF",
		"Namespace=c", "name%C5%BFpace=c", "namespace[]=c", "namespace%5B0%5D=c", "[namespace]=c", "+namespace=c", "namespace%00x=c", "n%2561mespace=c",
	} {
		expect.Equal(t, more, r.raw(t, "GET /api?namespace=a&"+more, bearer), http.StatusBadRequest)
	}
	for _, header := range []string{"X-Namespace: a, c", "X-Namespace:", "X-Namespace: a\r\n c", "X-Namespace: a;c"} {
		expect.Equal(t, header, r.raw(t, "GET /api?namespace=a", bearer, header), http.StatusBadRequest)
	}
	expect.Equal(t, "forwarded", len(r.upstream.Requests()), 0)
}

func TestRewritesHeaderArrivesAsAuthorized(t *testing.T) {
	t.Parallel()
	r := ours.start(t, configFlag(t, tenancy), "--ignore-paths=/open")
	bearer := "Authorization: Bearer " + tenant(t, "a").Token
	expect.Equal(t, "status", r.raw(t, "GET /api", bearer, "X-Namespace: a", "Connection: X-Namespace",
		"X_Namespace: forged", "x.namespace: forged", "Grpc-Metadata-X-Namespace: forged"), http.StatusOK)
	expect.Equal(t, "X-Namespace", fmt.Sprint(r.upstream.Last().Header["X-Namespace"]), "[a]")
	expect.Equal(t, "status on an open path", r.raw(t, "GET /open", "X-Namespace: forged"), http.StatusOK)
	expectNeverSeen(t, r.upstream, "forged")
}

func TestRewritesCheckForms(t *testing.T) {
	t.Parallel()
	const form = "application/x-www-form-urlencoded"
	r, c := ours.start(t, configFlag(t, tenancy)), client(t, tenant(t, "a").Token)
	for _, tc := range []struct {
		contentType, body string
		want              int
	}{
		{form, "query=up", 200},
		{form + "; charset=UTF-8", "query=up&namespace=a", 200},
		{"application/json", `{"query":"up;"}`, 200},
		{form, "namespace=c", 400},
		{form, "namespace=a&n%61mespace=c", 400},
		{form, "x=1;namespace=c", 400},
		{form, "namespace[]=c", 400},
		{strings.ToUpper(form), "namespace=c", 400},
		{"", "namespace=c", 400},
		{form + "; charset=utf-16", "query=up", 400},
		{"text/plain, " + form, "namespace=c", 400},
		{"multipart/form-data; boundary=b", "--b\r\nContent-Disposition: form-data; name=namespace\r\n\r\nc\r\n--b--\r\n", 400},
		{form, "query=" + strings.Repeat("x", 1<<20-5), 413},
	} {
		before, what := len(r.upstream.Requests()), tc.contentType+" "+tc.body
		expect.Equal(t, what, send(t, c, http.MethodPost, r.url+"/api?namespace=a", tc.body, "Content-Type", tc.contentType).Status, tc.want)
		expect.Equal(t, what+" is forwarded", len(r.upstream.Requests()) > before, tc.want == http.StatusOK)
		if tc.want == http.StatusOK {
			expect.Equal(t, "body", r.upstream.Last().Body, tc.body)
		}
	}
	compressed := send(t, c, http.MethodPost, r.url+"/api?namespace=a", "opaque", "Content-Type", form, "Content-Encoding", "gzip")
	expect.Equal(t, "a compressed form", compressed.Status, http.StatusBadRequest)
}
