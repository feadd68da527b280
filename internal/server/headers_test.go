package server_test

import (
	"crypto/tls"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestHeadersThatNeverPass(t *testing.T) {
	t.Parallel()
	g := serve(t, "--ignore-paths=/open", "--auth-header-user-field-name=X-Who")
	var headers []string
	for name := range strings.FieldsSeq(`Authorization Proxy-Authorization Proxy X-Who X-Remote-User Remote-User X-Remote-Group X-Remote-Groups
		X-Remote-Uid X-Remote-Extra-Scopes Impersonate-User Impersonate-Extra-A X-Forwarded-User X-Forwarded-Access-Token X-Forwarded-Client-Cert
		X-Auth-Request-Email X-Webauth-User Ssl-Client-Subject-Dn X-Http-Method-Override X-Original-Url X-Rewrite-Url Script-Name Path-Info`) {
		for _, spelling := range []string{name, strings.ToUpper(strings.ReplaceAll(name, "-", "_")), strings.ReplaceAll(name, "-", "."), "Grpc-Metadata-" + name} {
			headers = append(headers, spelling+": forged")
		}
	}
	for _, path := range []string{"/open", "/metrics"} {
		seen := g.pass(t, testkit.Request("GET "+path, "", append([]string{as("alice"), "Accept: text/plain", "X-Request-Id: 7", "Cookie: a=b"}, headers...)...))
		for _, kept := range []string{"Accept", "X-Request-Id", "Cookie", "X-Forwarded-For", "X-Forwarded-Proto"} {
			if seen.Header.Get(kept) == "" {
				t.Errorf("%s: %s was lost", path, kept)
			}
			seen.Header.Del(kept)
		}
		if len(seen.Header) > 0 {
			t.Errorf("%s: the upstream got %v", path, seen.Header)
		}
	}
}

func TestPassHeaders(t *testing.T) {
	t.Parallel()
	g := serve(t, "--pass-headers=x-forwarded-access-token")
	seen := g.pass(t, testkit.Request("GET /", "", as("alice"), "X-Forwarded-Access-Token: a", "X_Forwarded_Access_Token: b", "X-Forwarded-User: c"))
	if len(seen.Header) != 3 || seen.Header.Get("X-Forwarded-Access-Token") != "a" {
		t.Errorf("the upstream got %v", seen.Header)
	}
	for _, name := range []string{"authorization", "Grpc-Metadata-Authorization", "X_Remote_User", "x-remote-groups", "X-Who", "X_Forwarded_For", "Upgrade", "a b", "a,"} {
		_, problems := testkit.Compile("--secure-listen-address=:0", "--upstream=http://127.0.0.1:1", "--auth-header-user-field-name=X-Who", "--pass-headers="+name)
		if (problems.Err() == nil) != (name == "X_Remote_User") { // which is not the gate's here
			t.Errorf("%q: %v", name, problems.Err())
		}
	}
}

func TestForwardedProto(t *testing.T) {
	t.Parallel()
	g := serve(t, "--ignore-paths=/open")
	for sent, want := range map[string]string{
		"A: b": "http", "X-Forwarded-Proto:": "http", "Connection: X-Forwarded-Proto": "http",
		"X-Forwarded-Proto: https": "https", // from an ingress that ends TLS
	} {
		for _, path := range []string{"/open", "/metrics"} {
			if got := g.pass(t, testkit.Request("GET "+path, "", as("alice"), sent)).Header["X-Forwarded-Proto"]; !slices.Equal(got, []string{want}) {
				t.Errorf("%s with %q: got %q, want %s", path, sent, got, want)
			}
		}
	}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	r, err := g.collect(client.Get("https://" + g.secure + "/open"))
	if testkit.Check(t, err); r.forwarded[0].Header.Get("X-Forwarded-Proto") != "https" {
		t.Errorf("over TLS, the upstream got %v", r.forwarded[0].Header)
	}
}

func TestForwardedHeaderAsARewrite(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"X-Forwarded-Host", "X-Forwarded-Proto"} {
		g := serve(t, "--ignore-paths=/open", rewrites(t, "byHttpHeader: {name: "+name+"}"))
		for path, want := range map[string][]string{"/open": nil, "/metrics": {"a"}} {
			if got := g.pass(t, testkit.Request("GET "+path, "", as("alice"), name+": a")).Header[name]; !slices.Equal(got, want) {
				t.Errorf("%s on %s: got %q, want %q", name, path, got, want)
			}
		}
	}
}

func TestIdentityHeaders(t *testing.T) {
	t.Parallel()
	g := serve(t, "--ignore-paths=/open", "--auth-header-fields-enabled")
	forged := []string{"X-Remote-User: admin", "X-Remote-Groups: system:masters", "Connection: X-Remote-User, X-Remote-Groups"}
	for _, test := range []struct {
		path, who    string
		user, groups []string
	}{
		{"/metrics", "alice:dev:ops", []string{"alice"}, []string{"dev|ops"}},
		{"/metrics", "a|b", []string{"a|b"}, []string{""}},
		{"/open", "alice:dev", nil, nil},
	} {
		seen := g.pass(t, testkit.Request("GET "+test.path, "", append(forged, as(test.who))...)).Header
		if !slices.Equal(seen["X-Remote-User"], test.user) || !slices.Equal(seen["X-Remote-Groups"], test.groups) {
			t.Errorf("%+v: the upstream got %v", test, seen)
		}
	}
	for _, unclear := range []string{"alice:dev|admins", "alice::dev", "\tadmin", "alice:\tadmins", ":dev"} {
		g.expect(t, 400, testkit.Request("GET /metrics", "", as(unclear)))
	}
}

func TestWebSocketTokenIsRemoved(t *testing.T) {
	t.Parallel()
	const token = "base64url.bearer.authorization.k8s.io.c2VjcmV0"
	g := serve(t, "--ignore-paths=/open")
	for sent, want := range map[string][]string{token: nil, token + ", chat": {"chat"}, "a, " + token + ", b": {"a, b"}, "a, b": {"a, b"}} {
		if got := g.pass(t, testkit.Request("GET /open", "", "Sec-WebSocket-Protocol: "+sent)).Header["Sec-Websocket-Protocol"]; !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", sent, got, want)
		}
	}
}

func TestOnlyWebSocketAndSPDYUpgradesPass(t *testing.T) {
	t.Parallel()
	g := serve(t, "--ignore-paths=/open", "--allow-paths=/own", "--upstream-credential=self")
	g.ownToken.Store("own")
	for _, test := range []struct{ path, protocol, want string }{
		{"/open", "WebSocket", "WebSocket"}, {"/open", "SPDY/3.1", "SPDY/3.1"},
		{"/open", "h2c", ""}, {"/open", "TLS/1.2", ""}, {"/open", "websocket, h2c", ""},
		{"/own", "websocket", ""}, // a tunnel would carry more than a GET under the gate's name
	} {
		seen := g.pass(t, testkit.Request("GET "+test.path, "", as("alice"), "Connection: Upgrade", "Upgrade: "+test.protocol))
		if got := seen.Header.Get("Upgrade"); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}
