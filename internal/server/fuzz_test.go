package server_test

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

// parsers are ways in which upstreams find the values of "namespace" in a query
// or form. They share no code with the checks that they judge.
func parsers() map[string]func(string) []string {
	escape := regexp.MustCompile(`%[[:xdigit:]]{2}`)
	decode := func(s string) string {
		return escape.ReplaceAllStringFunc(strings.ReplaceAll(s, "+", " "), func(e string) string {
			decoded, _ := url.PathUnescape(e)
			return decoded
		})
	}
	parser := func(separators, key string, decode func(string) string, split func(string) []string) func(string) []string {
		isKey := regexp.MustCompile(key).MatchString
		return func(query string) (values []string) {
			for _, pair := range strings.FieldsFunc(query, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
				if name, value, _ := strings.Cut(pair, "="); isKey(decode(name)) {
					values = append(values, split(decode(value))...)
				}
			}
			return values
		}
	}
	whole := func(s string) []string { return []string{s} }
	plain := parser("&", `^namespace$`, decode, whole)
	return map[string]func(string) []string{
		"plainly":            plain,
		"at semicolons too":  parser("&;", `^namespace$`, decode, whole),
		"up to a fragment":   func(query string) []string { return plain(strings.SplitN(query, "#", 2)[0]) },
		"decoding twice":     parser("&", `^namespace$`, func(s string) string { return decode(strings.ReplaceAll(decode(s), "+", "%2B")) }, whole),
		"as PHP does":        parser("&", `(?s)^ *namespace(\[.*\].*|\x00.*)?$`, decode, whole),
		"as Rack and qs do":  parser("&", `(?s)^[\[\]]*namespace\]*(\[\d*\])?$`, decode, whole),
		"as ASP.NET does":    parser("&", `(?i)^\??namespace$`, decode, whole),
		"as lists of values": parser("&", `^\s*namespace\s*$`, decode, func(s string) []string { return regexp.MustCompile(`[,|\s]`).Split(s, -1) }),
	}
}

// FuzzPathAndQuery checks, through a running gate, that what was authorized is
// what the upstream sees: the same path, the same query, and no value of a
// rewrite's parameter that was not asked about, in the query or in a form.
// Package route's FuzzPath judges what upstreams make of the path.
func FuzzPathAndQuery(f *testing.F) {
	for _, target := range []string{
		"/q?namespace=a", "/q?namespace=a&namespace=b", "/q?namespace=a&namespace=private", "/q?x=1;namespace=b&namespace=a",
		"/q?x=#&namespace=a", "/q?namespace=a&namespace[]=b", "/q?namespace=a&NAMESPACE=b", "/q?namespace=a&%256eamespace=b",
		"/q?namespace=a&+namespace=b", "/q?namespace=a&namespace%00=b", "/q?namespace=a,b", "/q?namespace=%2562", "/q?namespace=a&namespace",
		"/q?namespace=a&][namespace]=b", "/static/a%20b?%zz", "/static/../q", "/static/%2e%2e/q", "/static/a\"%c3%a9\xc3\xa9", "/static/a?",
		"http://u:p@other/static/a", "//other/static/a", "/healthz?verbose", "*",
		"/q%3Fnamespace=private%23?namespace=a", // the path once brought a query of its own
	} {
		f.Add(target, "")
	}
	for _, form := range []string{"namespace=a", "namespace=b", "x=1;namespace=b", "query=up&namespace[0]=b"} {
		f.Add("/q?namespace=a", form)
	}
	byPath := serve(f, "--ignore-paths=/static/*", "--probe-paths=")
	byValue := serve(f, rewrites(f, "byQueryParameter: {name: namespace}"), "--probe-paths=")
	parsers := parsers()

	f.Fuzz(func(t *testing.T, target, form string) {
		if strings.ContainsAny(target, " \n") {
			return // that would end the request line
		}
		method, verb := "GET", "get"
		if form != "" {
			method, verb = "POST", "create"
		}
		request := testkit.Request(method+" "+target, form, as("alice"), "Content-Type: application/x-www-form-urlencoded")
		_, query, _ := strings.Cut(target, "?")

		r, _ := byPath.try(t, request)
		for _, seen := range r.forwarded {
			name, isStatic := strings.CutPrefix(seen.URL.Path, "/static/")
			open := isStatic && !strings.Contains(name, "/") && name != ".."
			if !open && (len(r.asked) != 1 || r.asked[0].GetPath() != seen.URL.Path || r.asked[0].GetVerb() != verb) {
				t.Errorf("the upstream got %q, and the authorizer %+v", seen.RequestURI, r.asked)
			}
			if seen.Method != method || seen.URL.RawQuery != query || seen.body != form || seen.URL.Host != "" || seen.Header["Authorization"] != nil {
				t.Errorf("the upstream got %s %q, %q and %q", seen.Method, seen.RequestURI, seen.Header, seen.body)
			}
		}

		r, _ = byValue.try(t, request)
		for _, seen := range r.forwarded {
			for how, parse := range parsers {
				// A proxy behind the gate may write the decoded path into a new URL.
				_, reparsed, _ := strings.Cut(seen.URL.Path+"?"+seen.URL.RawQuery, "?")
				values := parse(reparsed)
				if len(values) == 0 {
					t.Errorf("read %s, %q has no namespace", how, seen.RequestURI)
				}
				for _, value := range append(values, parse(seen.body)...) {
					asked := slices.ContainsFunc(r.asked, func(need authorizer.Attributes) bool { return need.GetNamespace() == value })
					if !asked || value == "" || value == "private" {
						t.Errorf("read %s, %q and form %q have namespace %q, which was not authorized", how, seen.RequestURI, seen.body, value)
					}
				}
			}
		}
	})
}

// FuzzHeaders checks, through a running gate, that no header in any spelling
// carries a caller's token, a forged identity or an unauthorized rewrite value
// to the upstream, and that none removes the real ones.
func FuzzHeaders(f *testing.F) {
	for _, seed := range []string{
		"X-Remote-User: admin", "x_remote_user: admin\nX.Remote.Group: system:masters", "X-Who: admin\nGrpc_Metadata_Teams: ops", "X-Remote-Extra-Scopes: all",
		"Connection: X-Who, Grpc-Metadata-Teams, X-Namespace, X-Forwarded-For", "X_Namespace: private", "X-Namespace: b\n\t,private", "X-Namespace: private",
		"Impersonate-User: admin", "Grpc-Metadata-Authorization: Bearer secret-bob", "Proxy-Authorization: Bearer secret-bob", "Proxy: http://other",
		"Connection: Upgrade, HTTP2-Settings\nUpgrade: h2c\nHTTP2-Settings: AA", "Connection: upgrade\nUpgrade: websocket, h2c",
		"Connection: Upgrade\nUpgrade: websocket\nSec-WebSocket-Protocol: chat, base64url.bearer.authorization.k8s.io.c2VjcmV0",
		"X-HTTP-Method-Override: DELETE\nX-Original-URL: /admin", "X-Forwarded-For: 10.0.0.1",
		"Transfer-Encoding: chunked\nTrailer: X-Who",
		"Grpc-Metadata-Teams: ops\nSCRIPT_NAME: /open\nX_Forwarded_For: 10.0.0.1", // these once passed
	} {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	g := serve(f, "--ignore-paths=/open", rewrites(f, "byHttpHeader: {name: X-Namespace}"),
		"--auth-header-fields-enabled", "--auth-header-user-field-name=X-Who", "--auth-header-groups-field-name=Grpc-Metadata-Teams")
	notAlphanumeric := regexp.MustCompile(`[^A-Z0-9]`)
	dangerous := regexp.MustCompile(`^(GRPC_METADATA_)?((PROXY_)?AUTHORIZATION|PROXY|(X_)?REMOTE_(USER|GROUPS?|EXTRA_.*)|IMPERSONATE_.*|` +
		`X_FORWARDED_(USER|GROUPS|EMAIL|CLIENT_CERT)|X_(HTTP_METHOD_OVERRIDE|ORIGINAL_URL|REWRITE_URL)|HTTP2_SETTINGS|SCRIPT_NAME|PATH_INFO)$`)

	f.Fuzz(func(t *testing.T, lines string, open bool) {
		headers := append([]string{as("alice:dev"), "X-Namespace: a"}, strings.FieldsFunc(lines, func(r rune) bool { return r == '\n' || r == '\r' })...)
		if lower := strings.ToLower(lines); strings.Contains(lower, "content-length") || strings.Contains(lower, "expect") {
			return // the gate would wait for the body
		}
		target, want := "/q", map[string][]string{"X_WHO": {"alice"}, "GRPC_METADATA_TEAMS": {"dev"}}
		if open {
			target, want = "/open", nil
		}
		request := testkit.Request("GET "+target, "", headers...)
		if strings.Contains(strings.ToLower(lines), "chunked") {
			request += "0\r\nX-Who: admin\r\nAuthorization: Bearer secret-bob\r\n\r\n"
		}
		r, _ := g.try(t, request)

		for _, seen := range r.forwarded {
			// As CGI and its heirs name them.
			variables := map[string][]string{}
			for _, fields := range []map[string][]string{seen.Header, seen.Trailer} {
				for name, values := range fields {
					name = notAlphanumeric.ReplaceAllString(strings.ToUpper(name), "_")
					variables[name] = append(variables[name], values...)
					if dangerous.MatchString(name) {
						t.Errorf("the upstream got %s: %q", name, values)
					}
				}
			}
			for _, name := range []string{"X_WHO", "GRPC_METADATA_TEAMS"} {
				if !slices.Equal(variables[name], want[name]) {
					t.Errorf("%s is %q, want %q", name, variables[name], want[name])
				}
			}
			var asked []string
			for _, need := range r.asked {
				asked = append(asked, need.GetNamespace())
			}
			set := func(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }
			namespaces := strings.FieldsFunc(strings.Join(variables["X_NAMESPACE"], ","), func(r rune) bool { return r == ',' || r == ' ' })
			if !slices.Equal(set(namespaces), set(asked)) || slices.Contains(namespaces, "private") || open != (len(asked) == 0) {
				t.Errorf("the upstream got namespaces %q, and the authorizer %q", namespaces, asked)
			}
			if upgrade := strings.ToLower(strings.Join(seen.Header["Upgrade"], ",")); !slices.Contains([]string{"", "websocket", "spdy/3.1"}, upgrade) {
				t.Errorf("the upstream got Upgrade: %s", upgrade)
			}
			if protocols := strings.Join(seen.Header["Sec-Websocket-Protocol"], ","); strings.Contains(protocols, "base64url.bearer.authorization.k8s.io.") {
				t.Errorf("the upstream got a token in %q", protocols)
			}
			if from := variables["X_FORWARDED_FOR"]; len(from) != 1 || !strings.HasSuffix(from[0], "127.0.0.1") {
				t.Errorf("X-Forwarded-For is %q", from)
			}
		}
	})
}
