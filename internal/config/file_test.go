package config_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

const ourFile = `apiVersion: rbacgate/v1
kind: Config
listeners:
- name: app
  address: ":8443"
  upstream:
    url: https://127.0.0.1:8080
  routes:
  - path: /metrics
`

func TestFileProblems(t *testing.T) {
	const route, upstream = "  - path: /metrics\n", "    url: https://127.0.0.1:8080\n"
	var manyKeys strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&manyKeys, "k%d: 1\n", i)
	}
	for _, test := range []struct{ old, new, want string }{
		{ourFile, "", "the file is empty"},
		{ourFile, "---\n# nothing\n", "has only comments"},
		{ourFile, "- a", "not a mapping"},
		{ourFile, "a: [", "yaml: "},
		{route, route + "---\n" + ourFile, "a second document starts at line 10"},
		{"apiVersion: rbacgate/v1\n", "", "apiVersion: not a version"},
		{"rbacgate/v1", "rbacgate/v2", `:1: apiVersion="rbacgate/v2"`},
		{"kind: Config", "kind: config", `:2: kind="config"`},
		{"name: app", "name: App", `:4: listeners[0].name="App"`},
		{`":8443"`, "8443", `:5: listeners[0].address="8443": not host:port`},
		{`":8443"`, "[a]", "address: must be text"},
		{"upstream:\n" + upstream, "upstream: http://a\n", "upstream=\"http://a\": must be a mapping"},
		{upstream, upstream + "    h2c: maybe\n", `:8: listeners[0].upstream.h2c="maybe": must be true or false`},
		{route, "", "has no route"},
		{route, "  - /metrics\n", "must be a mapping"},
		{route, route + "    acess: public\n", ":10: listeners[0].routes[0].acess: unknown key"},
		{route, route + "    Access: public\n", "Access: unknown key"},
		{route, route + "    \"a\\e[2J\": x\n", `a\x1b[2J: unknown key`},
		{route, route + "    access: authorized\n    access: public\n", "is given again at line 11"},
		{route, route + "    access: open\n", "unknown access"},
		{route, route + route, "an earlier route or rule has this path"},
		{route, route + "    methods: []\n", "methods: is empty"},
		{route, route + "    methods: GET\n", "must be a list"},
		{route, route + "    methods: [get]\n", `methods[0]="get": unknown method`},
		{route, route + "    resource:\n", "resource.resource: is missing"},
		{route, route + "    resource: {resource: pods, name: '{{.Value}}'}\n", "no templates"},
		{route, route + "    alwaysAllow:\n", "alwaysAllow: is empty"},
		{route, route + "    alwaysAllow: {users: [a, ~]}\n", "is an empty name"},
		{route, route + "    access: public\n    alwaysAllow: {users: [a]}\n", "a public route checks nobody"},
		{route, route + "    access: probe\n    resource: {resource: pods}\n", "a probe route checks nobody"},
		{route, route + "    access: probe\n    methods: [POST]\n", "a probe is one exact path"},
		{route, "  - {path: /a/**, access: probe}\n", "a probe is one exact path"},
		{route, "  - {access: public}\n", "does not start with a slash"},
		{route, "  - &r {path: /a, <<: *r}\n", "contains itself"},
		{"  routes:\n" + route, "  routes: &l [{path: /a, <<: *l}]\n", "contains itself"},
		{route, route + "    <<: text\n", "merge only other mappings"},
		{route, route + "    resource: {resource: pods, subresources: log}\n", "subresources: unknown key"},
		{route, route + "    resource: {resource: pods, subresource: }\n", "warning: resource.subresource: has no value"},
		{route, route + "    resource: {resource: pods, namespace: $(POD_NAMESPACE)}\n", `warning: "$(POD_NAMESPACE)": is taken literally`},
		{route, route + "    alwaysAllow: {users: ['system:serviceaccount:${NS}:a']}\n", `warning: users[0]="${NS}": is taken literally`},
		{route, route + "    alwaysAllow: {users: ['system:serviceaccount:a:*']}\n", "warning: not as a wildcard"},
		{upstream, upstream + "    caFile:\n", "warning: :8: listeners[0].upstream.caFile: has no value"},
		{"/metrics", "/teams/{ns}/**", `warning: path="{ns}": is taken literally`},
		{"/metrics", "/teams/:ns/**", "warning: is taken literally"},
		{"/metrics", "/teams/<ns>", "warning: is taken literally"},
		{"kind: Config\n", "kind: Config\n" + manyKeys.String(), "over 1000 keys"},
		{"/metrics", "/a/*", "only as a final /**"},
		{"/metrics", "/a/../b", "dot segment"},
		{"  routes:\n" + route, "    credential: self\n  routes:\n  - path: /**\n", "only for GET and HEAD on listed paths"},
		{"  routes:\n" + route, "    credential: self\n  routes:\n" + route + "    methods: [PUT]\n", "only for GET and HEAD on listed paths"},
		{route, "  - &r {path: /a, methods: [" + strings.Repeat("GET,", 400) + "]}\n" + strings.Repeat("  - *r\n", 400), "over 100000 values"},
	} {
		expectOne(t, []string{"--config-file=" + testkit.File(t, strings.Replace(ourFile, test.old, test.new, 1))}, test.want)
	}
}

func TestEveryProblemIsReportedAtOnce(t *testing.T) {
	file := testkit.File(t, strings.NewReplacer("app", "App", "/metrics", "metrics", "https", "ftp").Replace(ourFile))
	_, problems := testkit.Compile("--config-file="+file, "--max-connections=0", "--nonsense")
	testkit.Contains(t, problems.Err().Error(), "5 problems", file+":4:", file+":7:", file+":9:", "--max-connections", "--nonsense")
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	want := printed(t, "--config-file="+testkit.File(t, ourFile))
	for name, text := range map[string]string{
		"Windows":    "\ufeff" + strings.ReplaceAll(ourFile, "\n", "\r\n"),
		"UTF-16":     "\xff\xfe" + strings.Join(strings.Split(ourFile, ""), "\x00") + "\x00",
		"separators": "---\n# Source: chart\n---\n" + strings.ReplaceAll(ourFile, "\n", " # note\n") + "---\n",
		"merged":     strings.Replace(ourFile, "- path: /metrics", "- {<<: {path: /other, access: public}, path: /metrics, access: authorized}", 1),
		"JSON": "{\n\t\"apiVersion\": \"rbacgate/v1\", \"kind\": \"Config\",\n\t\"listeners\": [" +
			`{"name": "app", "address": ":8443", "upstream": {"url": "https://127.0.0.1:8080"}, "routes": [{"path": "/metrics"}]}]}`,
	} {
		if got := printed(t, "--config-file="+testkit.File(t, text)); got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, want)
		}
	}
}

func TestRelativePathsStartAtTheFile(t *testing.T) {
	file := testkit.File(t, strings.Replace(ourFile, "  routes:", "    caFile: ca.crt\n  routes:", 1))
	ca := filepath.Join(filepath.Dir(file), "ca.crt")
	testkit.Write(t, ca, testkit.SelfSigned(t, "ca").CertPEM)
	if got := testkit.MustCompile(t, "--config-file="+file).Table.Listeners[0].Upstream.CAFile; got != ca {
		t.Errorf("got %s, want %s", got, ca)
	}
}

func TestAuthorizationFileProblems(t *testing.T) {
	const byQuery, pods = "rewrites: {byQueryParameter: {name: ns}}, ", "resourceAttributes: {resource: pods, namespace: '{{ .Value }}'}"
	for _, test := range [][2]string{
		{"static: [{user: {nam: alice}, path: /x}]", "authorization.static[0].user.nam: unknown key"},
		{"static: [{usr: {name: alice}, path: /x}]", "usr: unknown key"},
		{"static: [{user: alice, path: /x}]", "must be a mapping"},
		{"static: [{user: {name: a, NAME: b}, path: /x}]", "is given again"},
		{"static: [{user: {groups: ['']}, path: /x}]", "is an empty name"},
		{"static: [{user: {groups: [~]}, path: /x}]", "is an empty name"},
		{"static: [{user: {groups: []}, path: /x}]", "would admit every authenticated caller"},
		{"static: [{user: {name: }, path: /x}]", "would admit every authenticated caller"},
		{"static: [{user: {name: ''}, path: /x}]", "would admit every authenticated caller"},
		{"static: [{user: , path: /x}]", "would admit every authenticated caller"},
		{"static: [{user: {}, path: /x}]", "warning: admits every authenticated caller"},
		{"static: [{user: {name: '', groups: [ops]}, path: /x}]", "warning: user.name: is empty, so it matches anything"},
		{"static: [{user: {name: a}, path: /x, verb: ''}]", "warning: verb: is empty, so it matches anything"},
		{"static: [{user: {name: a}, path: /x, verb: }]", "warning: verb: has no value"},
		{"static: [{user: {name: a}, path: /x/*}]", "warning: not as a wildcard"},
		{"static: [{user: {name: $USER}, path: /x}]", `warning: "$USER": is taken literally`},
		{"resourceAttributes: ", "warning: resourceAttributes: has no value"},
		{"resourceAttributes: {resource: pods, subresource: }", "warning: subresource: has no value"},
		{"resourceAttributes: {resource: pods, namespace: $(POD_NAMESPACE)}", `warning: "$(POD_NAMESPACE)": is taken literally`},
		{byQuery + "resourceAttributes: {resource: pods, name: '$(POD)-{{ .Value }}'}", `warning: "$(POD)": is taken literally`},
		{"rewrites: {byQuery: {name: ns}}", "byQuery: unknown key"},
		{"static: [{user: {name: a}}]", "needs either a path or resourceRequest"},
		{"static: [~]", "needs either a path or resourceRequest"},
		{"static: [{path: /x}]", "warning: admits every authenticated caller"},
		{"static: [{resourceRequest: true}]", "warning: never matches"},
		{"resourceAtributes: {resource: pods}", "resourceAtributes: unknown key"},
		{"resourceAttributes: {resource: pods, verb: GET}", "not one verb in lower case"},
		{"resourceAttributes: {resource: pods, verb: 'get,list'}", "not one verb in lower case"},
		{"resourceAttributes: {resource: pods, verb: [get]}", "verb: must be text"},
		{"resourceAttributes: {resource: pods, verb: update, Verb: get}", "is given again"},
		{byQuery + "resourceAttributes: {resource: pods, name: '{{ .Value }}', verb: '{{ .Value }}'}", "not one verb in lower case"},
		{"resourceAttributes: {namespace: web}", "warning: resource: is empty"},
		{pods, "warning: is taken literally"},
		{byQuery, "warning: has no effect"},
		{byQuery + "resourceAttributes: {resource: pods}", "warning: one permission covers every value"},
		{byQuery + "resourceAttributes: {resource: pods, name: {{ .Value }}}", "must be text"},
		{byQuery + "resourceAttributes: {resource: '{{ .Other }}'}", "unsupported action"},
		{"rewrites: {}, " + pods, "names no source"},
		{"rewrites: {byHttpHeader: {name: Authorization}}, " + pods, "has its own use"},
		{"rewrites: {byHttpHeader: {name: X_Remote_User}}, " + pods, "callers cannot set"},
	} {
		expectOne(t, listenerFlags("--config-file="+testkit.File(t, "authorization: {"+test[0]+"}")), test[1])
	}
	expectOne(t, listenerFlags("--config-file="+testkit.File(t, "authorization:\n")), "authorization: is missing or empty")
	expectOne(t, listenerFlags("--config-file="+t.TempDir()), "is a directory")
	expectOne(t, []string{"--config-file=" + testkit.File(t, "authorization: {}")}, "applies only to --upstream")
}

func TestAuthorizationFileCoversEveryAuthorizedRoute(t *testing.T) {
	file := testkit.File(t, `
AUTHORIZATION:
  Rewrites: {byHTTPHeader: {Name: X-Ns}}
  resourceattributes: {Resource: pods, namespace: "team-{{ .Value }}", name: 010}
`)
	const needs = ` * authorized needs permission on resource "pods" named "010" in API group "" in the namespace "team-<value>", for each value of header "X-Ns"`
	testkit.Contains(t, printed(t, listenerFlags("--config-file="+file, "--allow-paths=/a,/b")...), "/a"+needs, "/b"+needs)
}

func TestVerbOfResourceAttributesIsNeededToo(t *testing.T) {
	for text, want := range map[string]string{
		"resourceAttributes: {resource: pods, verb: update}":                                                              "update",
		"resourceAttributes: {resource: pods, Verb: '*'}":                                                                 "*",
		"resourceAttributes: {resource: pods, verb: ''}":                                                                  "",
		"resourceAttributes: {resource: pods, verb: list, name: '{{ .Value }}'}, rewrites: {byHttpHeader: {name: X-Pod}}": "list",
	} {
		args := listenerFlags("--allow-paths=/a", "--config-file="+testkit.File(t, "authorization: {"+text+"}"))
		result, problems := testkit.Compile(args...)
		testkit.Check(t, problems.Err())
		if r := result.Table.Listeners[0].Routes[0]; r.Resource.Verb != want || r.Verb != "" || len(problems.Warnings()) > 0 {
			t.Errorf("%s: got %q beside %q, and %q", text, r.Resource.Verb, r.Verb, problems.Warnings())
		}
		if got := printed(t, args...); strings.Contains(got, `with the verb "`+want+`"`) != (want != "") {
			t.Errorf("%s: the table is %s", text, got)
		}
	}
}

//nolint:misspell // the subject of the test
func TestMisspeltKeyIsOneProblem(t *testing.T) {
	const theirs = `authorization: {resourceAttributes: {resource: pods, namespace: "{{ .Value }}"}, rewrites: {byQueryParameter: {name: ns}},
  static: [{user: {name: ada}, resourceRequest: true}]}`
	for typo, key := range map[string]string{
		"upsteam": "upstream", "route": "routes", "pth": "path", "URL": "url", "adress": "address", "nmae": "name", "listener": "listeners",
	} {
		file := testkit.File(t, strings.Replace(ourFile, key+":", typo+":", 1))
		expectOne(t, []string{"--config-file=" + file}, "did you mean "+key+"?")
	}
	for typo, written := range map[string]string{
		"authorisation:": "authorization:", "resourceAttribute:": "resourceAttributes:", "byQueryParam:": "byQueryParameter:",
		"nmae: ns": "name: ns", "resourceRequests:": "resourceRequest:", "nmae: ada": "name: ada",
	} {
		key, _, _ := strings.Cut(written, ":")
		expectOne(t, listenerFlags("--config-file="+testkit.File(t, strings.Replace(theirs, written, typo, 1))), "did you mean "+key+"?")
	}
}

func TestProblemInAFileHasItsPlaceAndCode(t *testing.T) {
	file := testkit.File(t, "authorization:\n  rewrites: {byHttpHeader: {name: X-Ns}}\n  resourceAttributes: {resource: '{{ .Other }}', name: $(POD)}\n")
	_, problems := testkit.Compile(listenerFlags("--config-file=" + file)...)
	var got []string
	for _, p := range append(problems.Errors(), problems.Warnings()...) {
		got = append(got, fmt.Sprint(p.File == file, " ", p.Line, " ", p.Key, " ", p.Code, " ", p.Value))
	}
	want := []string{"true 3 authorization.resourceAttributes.resource Template {{ .Other }}", "true 3 authorization.resourceAttributes.name Variable $(POD)"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

//nolint:misspell // the subject of the test
func TestNearMissOfAnAttributeStopsTheGate(t *testing.T) {
	for meant, keys := range map[string]string{
		"subresource": "subResources sub_resource sub-resource subresouce subressource subreosurce subres 'subresource:log' subres\u043eurce",
		"namespace":   "namespaces names name_space namepsace namspace ns targetNamespace",
		"name":        "resourceName resourceNames nmae nane",
		"resource":    "resources resouce ressource",
		"apiGroup":    "apiGroups api_group apiGrp",
		"apiVersion":  "apiVersions api-version",
		"":            "verbs group version resourceRequest path kind note team comment",
	} {
		want := "fix: write " + meant + ","
		if meant == "" {
			want = "warning: unknown key, ignored"
		}
		for key := range strings.FieldsSeq(keys) {
			for _, form := range []string{"%s: x", "<<: {%s: x}"} {
				text := "authorization: {resourceAttributes: {resource: pods, " + fmt.Sprintf(form, key) + "}}"
				expectOne(t, listenerFlags("--config-file="+testkit.File(t, text)), want)
			}
		}
	}
}

func TestMergesAndRepeatedStrays(t *testing.T) {
	printedAttributes := func(text string) string {
		return printed(t, listenerFlags("--config-file="+testkit.File(t, "authorization: {resourceAttributes: {"+text+"}}"))...)
	}
	want := printedAttributes("resource: pods, name: a")
	for _, text := range []string{
		"<<: {Name: b, resource: pods}, name: a",
		"<<: [{name: a}, {NAME: b, resource: pods}]",
		"<<: {name: a}, <<: {name: b, resource: pods}",
		"x: &list [{name: a}, {resource: pods}], <<: *list",
		"<<: {<<: {name: b, resource: pods}, name: a}",
		"<<: {subresource: log, name: [wrong]}, subresource: ~, resource: pods, name: a",
		"resource: pods, name: a, note: a, note: b",
	} {
		if got := printedAttributes(text); got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", text, got, want)
		}
	}
}
