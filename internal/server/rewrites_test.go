package server_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestRewriteValues(t *testing.T) {
	t.Parallel()
	g := serve(t, rewrites(t, "byQueryParameter: {name: ns}, byHttpHeader: {name: X-Ns}"))
	many := func(n int) (query string) {
		for i := range n {
			query += fmt.Sprintf("ns=%02d&", i)
		}
		return query
	}
	for _, test := range []struct {
		query, header string
		status        int
		asked         []string
	}{
		{"ns=a", "A: b", 200, []string{"a"}},
		{"ns=b&n%73=%61&ns=b&nsx=c", "X-Ns: c", 200, []string{"a", "b", "c"}},
		{"ns=a&match[]=b&x[ns]=b&nsx[0]=b&n[]=b&[]=b", "A: b", 200, []string{"a"}},
		{"", "X-Ns: a", 200, []string{"a"}},
		{"ns=a&ns=private", "A: b", 403, []string{"private"}},
		{"ns=a", "X-Ns: private", 403, []string{"private"}},
		{"ns=a", "X-Ns: b,private", 400, nil},
		{"ns=a", "X-Ns:", 400, nil},
		{"", "X_Ns: a", 400, nil},
	} {
		var asked []string
		for _, need := range g.expect(t, test.status, testkit.Request("GET /q?"+test.query, "", as("alice"), test.header)).asked {
			if test.status != 403 || need.GetNamespace() == "private" { // the denial may come before the others are asked
				asked = append(asked, need.GetNamespace())
			}
		}
		if slices.Sort(asked); !slices.Equal(asked, test.asked) {
			t.Errorf("%+v: asked about %q", test, asked)
		}
	}
	for _, query := range []string{
		"", "ns", "ns=", "ns=a&ns=", "ns=a+b", "ns=a|b", "ns=a%26ns=b", "ns=%2562", "ns=%ff", "ns=a%00", "ns=" + strings.Repeat("a", 513),
		"ns=a;ns=b", "ns=a&x=%zz", "x=#&ns=a", "ns=a&NS=b", "ns=a&ns[]=b", "ns=a&ns[0]=b", "ns=a&[ns]=b", "ns=a&%256es=b", "ns=a&ns%00x=b",
		"ns=a&[ns]x=b", "ns=a&%5Bns%5Dx=b", "ns=a&]ns]x=b", "ns=a&ns]x=b",
		strings.Repeat("x&", 1000) + "ns=a", many(257),
	} {
		if r := g.expect(t, 400, testkit.Request("GET /q?"+query, "", as("alice"))); len(r.asked) > 0 {
			t.Errorf("%.40q cost %d reviews", query, len(r.asked))
		}
	}
	g.pass(t, testkit.Request("GET /q?"+many(256), "", as("alice")))
	g.expect(t, 401, testkit.Request("GET /q", ""))

	seen := g.pass(t, testkit.Request("GET /q", "", as("alice"), "X-Ns: a", "X_Ns: private", "Connection: X-Ns")).Header
	if !slices.Equal(seen["X-Ns"], []string{"a"}) || seen["X_ns"] != nil {
		t.Errorf("the upstream got %v", seen)
	}
}

func TestRewriteParameterWithBracketsOfItsOwn(t *testing.T) {
	t.Parallel()
	g := serve(t, rewrites(t, `byQueryParameter: {name: "filter[ns]"}`))
	for other, status := range map[string]int{
		"filter[pod]": 200, "filter[pod][]": 200, "ns": 200, "filters[ns]": 200,
		"filter": 400, "filter[]": 400, "filter[ns][0]": 400, "filter[ns]x": 400, "[filter][ns]": 400, "[filter]x[ns]": 400, "[filter]x=[ns]": 400, "filter.ns[0]": 400,
	} {
		g.expect(t, status, testkit.Request("GET /q?filter[ns]=a&"+other+"=b", "", as("alice")))
	}
}

func TestRewriteValuesInABody(t *testing.T) {
	t.Parallel()
	g := serve(t, rewrites(t, "byQueryParameter: {name: ns}"))
	const form, json = "Content-Type: application/x-www-form-urlencoded", "Content-Type: application/json"
	for _, test := range []struct {
		body    string
		headers []string
		status  int
	}{
		{"query=up", []string{form}, 200},
		{"ns=a", []string{form + "; charset=UTF-8"}, 200},
		{`{"a": "b;%"}`, []string{json}, 200},
		{"ns=b", []string{form}, 400},
		{"ns=b", []string{strings.ToUpper(form)}, 400},
		{"[ns]x=b", []string{form}, 400},
		{"ns=b", nil, 400},
		{"x", []string{"Content-Type: text/urlencoded"}, 400},
		{"x", []string{form + "; boundary=multipart"}, 400},
		{"x", []string{"Content-Type: text/multipart; boundary=b"}, 400},
		{"x", []string{"Content-Type: ;multipart; boundary=b"}, 400},
		{"ns=b", []string{json, form}, 400},
		{"ns=b", []string{json, "Connection: Content-Type"}, 400},
		{"ns=b", []string{"Content-Type: ;"}, 400},
		{"ns=b", []string{"Content-Type:", json}, 400},
		{"ns=b", []string{json, "Content_Type: application/x-www-form-urlencoded"}, 400},
		{"x", []string{"Content_Type: multipart/form-data; boundary=b"}, 400},
		{"x", []string{form, "Content_Encoding: gzip"}, 400},
		{"x", []string{form + "; charset=ibm037"}, 400},
		{"x", []string{form + "; charset=ibm037; charset*0=utf-8"}, 400},
		{"x", []string{form + "; charset=ibm037; charset*=utf-8''utf-8"}, 400},
		{"x", []string{form + "; charset*=ibm037''utf-8"}, 400},
		{"x", []string{form + `; x="; charset=ibm037"`}, 400},
		{"x", []string{form + `; x="; charset=ibm037"; charset=utf-8`}, 400},
		{"x", []string{form + `; param=value; charset="utf-8"`}, 200},
		{"x", []string{form, "Content-Encoding: gzip"}, 400},
		{"x", []string{"Content-Type: multipart/form-data; boundary=b"}, 400},
		{strings.Repeat("x", 1<<20+1), []string{form}, 413},
	} {
		t.Run(fmt.Sprintf("%.12s %s", test.body, test.headers), func(t *testing.T) {
			r := g.expect(t, test.status, testkit.Request("POST /q?ns=a", test.body, append(test.headers, as("alice"))...))
			if test.status == 200 && r.forwarded[0].body != test.body {
				t.Errorf("arrived as %q", r.forwarded[0].body)
			}
		})
	}
	g.expect(t, 400, testkit.Request("POST /q?ns=a", "", as("alice"), form, "Transfer-Encoding: chunked")+"2\r\nns\r\n2\r\n=b\r\n0\r\n\r\n")
}

// Only HTTP/2 brings a header's outer white space to the gate.
func TestBlankContentTypeIsNoType(t *testing.T) {
	t.Parallel()
	g := serve(t, rewrites(t, "byQueryParameter: {name: namespace}"))
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: true}
	defer transport.CloseIdleConnections()
	for _, declared := range []string{" ", "\t", " ;x", " ,x"} {
		request, err := http.NewRequest(http.MethodPost, "https://"+g.secure+"/?namespace=mine", strings.NewReader("namespace=private"))
		testkit.Check(t, err)
		request.Header = http.Header{"Content-Type": {declared}, "Authorization": {"Bearer secret-alice"}}
		r, err := g.collect(transport.RoundTrip(request))
		testkit.Check(t, err)
		if r.ProtoMajor != 2 || r.StatusCode != http.StatusBadRequest || len(r.forwarded) > 0 {
			t.Errorf("%q: got %s %s, and %d were forwarded", declared, r.Proto, r.Status, len(r.forwarded))
		}
	}
}
