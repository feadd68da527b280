package compat

import (
	"net/http"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
)

func validate(t *testing.T, args ...string) gate.Result {
	t.Helper()
	return gate.Run(t, append([]string{"validate", "--secure-listen-address=127.0.0.1:8443", "--upstream=http://127.0.0.1:8080/"}, args...)...)
}

func expectRefusal(t *testing.T, got gate.Result, parts ...string) {
	t.Helper()
	for _, part := range append(parts, "fix: ") {
		if got.ExitCode != 2 || !strings.Contains(got.Stderr, part) || strings.Contains(got.Stderr, "goroutine ") {
			t.Errorf("want exit code 2 and %q, got %d:\n%.1000s", part, got.ExitCode, got.Stderr)
		}
	}
}

func expectWarning(t *testing.T, got gate.Result, part string) {
	t.Helper()
	if got.ExitCode != 0 || !strings.Contains(got.Stderr, part) {
		t.Errorf("want exit code 0 and a warning with %q, got %d:\n%s", part, got.ExitCode, got.Stderr)
	}
}

func TestBadConfigFiles(t *testing.T) {
	t.Parallel()
	const rewrites = "authorization:\n  rewrites: {byQueryParameter: {name: n}}\n  resourceAttributes:\n    resource: pods\n    namespace: "
	for text, want := range map[string]string{
		"":                                       "empty",
		"# nothing yet\n":                        "only comments",
		"---\n...\n":                             "empty",
		"null":                                   "empty",
		"{}":                                     "authorization: is missing",
		"authorization:\n":                       "authorization: is missing",
		"[a]":                                    "not a mapping",
		"\x00\x01\xff":                           "yaml:",
		"authorization:\n\tstatic: []":           "line 2",
		"authorization: {}\n---\nstatic: []":     "second document",
		"authorisation: {}":                      ":1: authorisation: unknown key",
		"authorization: yes":                     `authorization="yes": must be a mapping`,
		"authorization:\n  static: {path: /x}":   ":2: authorization.static: must be a list",
		"authorization: {static: [null]}":        "authorization.static[0]: needs either",
		"authorization: {static: [{verb: get}]}": "authorization.static[0]: needs either",
		"authorization: {static: [{path: /x, resourceRequest: true}]}":                             "authorization.static[0]",
		"authorization: {static: [{resourceRequest: maybe}]}":                                      `resourceRequest="maybe": must be true or false`,
		"authorization: {static: [{path: /x, user: alice}]}":                                       `static[0].user="alice": must be a mapping`,
		"authorization: {static: [{path: /x, user: {groups: ops}}]}":                               `user.groups="ops": must be a list`,
		"authorization: {static: [{path: /x, user: {name: [a]}}]}":                                 "user.name: must be text",
		"authorization: {static: [{path: /x, Path: /y}]}":                                          "path: is given again",
		"authorization: {resourceAttributes: [pods]}":                                              "resourceAttributes: must be a mapping",
		"authorization: {resourceAttributes: {resource: a}, rewrites: {}}":                         "names no source",
		"authorization: {resourceAttributes: {}, rewrites: {byHttpHeader: X-Team}}":                `byHttpHeader="X-Team": must be a mapping`,
		"authorization: &a {static: [*a]}":                                                         "contains itself",
		"authorization: {resourceAttributes: {}, rewrites: {byHttpHeader: {name: x_remote_user}}}": "caller's identity",
		"authorization: {resourceAttributes: {}, rewrites: {byHttpHeader: {name: Host}}}":          "its own use",
		rewrites + "{{ .Value }}":                                                                  ":5: authorization.resourceAttributes.namespace: must be text",
		rewrites + `"{{ .Value"`:                                                                   "unclosed action",
		rewrites + `"{{ .value }}"`:                                                                "unsupported action {{.value}}",
		rewrites + `"{{ .Value | html }}"`:                                                         "use only text and {{ .Value }}",
		"apiVersion: rbacgate/v1\nkind: 7":                                                         `:2: kind="7"`,
		"#" + strings.Repeat("large", 1<<20):                                                       "larger than 4 MiB",
	} {
		expectRefusal(t, validate(t, configFlag(t, text)), "config.yaml", want)
	}
	expectRefusal(t, validate(t, "--config-file="+t.TempDir()), "is a directory")
	expectRefusal(t, validate(t, "--allow-paths=/a[", "--ignore-paths=/b/[x"), "--allow-paths", "--ignore-paths", "malformed pattern")
}

func TestDoubtfulConfigFilesStartWithAWarning(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"{static: [{path: /x}]}":                                                       "admits every authenticated caller",
		"{static: [{resourceRequest: true, user: {name: a}}]}":                         "never matches",
		"{rewrites: {byQueryParameter: {name: n}}}":                                    "no effect without resourceAttributes",
		"{resourceAttributes: {resource: a, name: '{{ .Value }}'}}":                    "taken literally",
		"{resourceAttributes: {resource: a}, rewrites: {byQueryParameter: {name: n}}}": "one permission covers every value",
	} {
		expectWarning(t, validate(t, configFlag(t, "authorization: "+text)), want)
	}
}

func TestConfigFileSpellings(t *testing.T) {
	t.Parallel()
	const clean = "authorization:\n  rewrites:\n    byHttpHeader:\n      name: X-Team\n  resourceAttributes:\n    apiGroup: apps\n    resource: deployments\n    namespace: 'team-{{ .Value }}'\n"
	want := validate(t, configFlag(t, clean))
	if !strings.Contains(want.Stdout, "deployments") || !strings.Contains(want.Stdout, "X-Team") {
		t.Fatalf("the route table does not show the file: %+v", want)
	}
	for name, text := range map[string]string{
		"saved on Windows": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"with markers":     "# why\n---\n" + clean + "---\n",
		"any letter case":  strings.NewReplacer("authorization", "Authorization", "byHttpHeader", "byHTTPHeader", "apiGroup", "apigroup").Replace(clean),
		"trimming action":  strings.Replace(clean, "{{ .Value }}", " {{- .Value}}", 1),
		"JSON":             `{"authorization":{"rewrites":{"byHttpHeader":{"name":"X-Team"}},"resourceAttributes":{"apiGroup":"apps","resource":"deployments","namespace":"team-{{.Value}}"}}}`,
	} {
		expect.Equal(t, name, validate(t, configFlag(t, text)), want)
	}
}

func TestResourceAttributesReplaceThePathCheck(t *testing.T) {
	t.Parallel()
	r := ours.start(t, configFlag(t, "authorization: {resourceAttributes: {namespace: web, apiGroup: apps, apiVersion: v1, resource: deployments, subresource: debug, name: app}}"))
	rule := func(verb, group, resource, name string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: []string{name}}
	}
	nearMisses := account(t, everyPath(), rule("get", "", "deployments/debug", "app"), rule("get", "apps", "deployments", "app"), rule("get", "apps", "deployments/debug", "other"))
	client(t, nearMisses.Token).Expect(r.url+"/any", http.StatusForbidden)

	verbs := map[string]string{"GET": "get", "HEAD": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete", "OPTIONS": "*", "PURGE": "*"}
	for _, granted := range []string{"get", "create", "update", "patch", "delete", "*"} {
		c := client(t, account(t, rule(granted, "apps", "deployments/debug", "app")).Token)
		for method, verb := range verbs {
			expect.Equal(t, method+" is allowed by "+granted, c.Do(method, r.url+"/any").Status == http.StatusOK, granted == verb || granted == "*")
		}
	}
}

func TestStaticRulesMatchEveryFieldThatTheyGive(t *testing.T) {
	t.Parallel()
	const attributes = "namespace: web, apiGroup: apps, resource: deployments, subresource: debug, name: app"
	rules := []string{"{user: {name: all}, resourceRequest: true, verb: get, " + attributes + "}", "{user: {name: none}, resourceRequest: true}", "{user: {name: path}, path: /x}"}
	fields := []string{"verb", "namespace", "apiGroup", "resource", "subresource", "name"}
	for _, field := range fields {
		rules = append(rules, "{user: {name: "+field+"}, resourceRequest: true, "+field+": other}")
	}
	r := ours.start(t, clientCA(), configFlag(t, "authorization: {resourceAttributes: {"+attributes+"}, static: ["+strings.Join(rules, ", ")+"]}"))
	certified(t, "all").Expect(r.url+"/x", http.StatusOK)
	certified(t, "none").Expect(r.url+"/x", http.StatusOK)
	_, accessReviews := shared.T(t).Reviews(r.User)
	expect.Equal(t, "SubjectAccessReviews", accessReviews, 0)
	for _, user := range append(fields, "path", "other") {
		certified(t, user).Expect(r.url+"/x", http.StatusForbidden)
	}
}
