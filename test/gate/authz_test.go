package gate_test

import (
	"fmt"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

func TestDenialNamesUserAndPermission(t *testing.T) {
	t.Parallel()
	s, account := serve(t), shared.T(t).Caller("/other")
	got := expectRefusal(t, withToken(t, account.Token), s.url+"/metrics", 403, "authorization")
	if want := fmt.Sprintf(`forbidden: user %q cannot get path "/metrics"`, account.User); strings.TrimSpace(got.Body) != want {
		t.Errorf("the body is %q, want %q", got.Body, want)
	}
	expectUntouched(t, s.upstream)
}

func TestMethodsNeedTheirVerbs(t *testing.T) {
	t.Parallel()
	s, account := serve(t), shared.T(t).Caller()
	verbs := map[string]string{"GET": "get", "HEAD": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete", "OPTIONS": "*"}
	// Each verb is granted on a path of its own.
	paths := map[string]string{"get": "/a", "create": "/b", "update": "/c", "patch": "/d", "delete": "/e", "*": "/f"}
	var rules []rbacv1.PolicyRule
	for verb, path := range paths {
		rules = append(rules, rbacv1.PolicyRule{Verbs: []string{verb}, NonResourceURLs: []string{path}})
	}
	shared.T(t).Grant(cluster.User(account.User), rules...)
	client := withToken(t, account.Token)
	for method, needed := range verbs {
		for granted, path := range paths {
			status := 403
			if granted == needed || granted == "*" {
				status = 200
			}
			expectStatus(t, client, method, s.url+path, status)
		}
	}
}

func TestResourceRoute(t *testing.T) {
	t.Parallel()
	s := serveRoutes(t, `{path: /debug/**, resource: {apiGroup: apps, resource: deployments, subresource: debug, namespace: default, name: app}}`)
	rule := func(resource, name string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{Verbs: []string{"get"}, APIGroups: []string{"apps"}, Resources: []string{resource}, ResourceNames: []string{name}}
	}
	for name, test := range map[string]struct {
		rule   rbacv1.PolicyRule
		status int
	}{
		"that object":    {rule("deployments/debug", "app"), 200},
		"another name":   {rule("deployments/debug", "other"), 403},
		"no subresource": {rule("deployments", "app"), 403},
		"the path":       {cluster.GetPaths("/debug/*"), 403},
	} {
		t.Run(name, func(t *testing.T) {
			account := shared.T(t).Caller()
			shared.T(t).Grant(cluster.User(account.User), test.rule)
			got := withToken(t, account.Token).Expect(s.url+"/debug/pprof/heap", test.status)
			if test.status == 403 {
				expect.Contains(t, got.Body, account.User, "deployments/debug", `"app"`, `"apps"`, `"default"`)
			}
		})
	}
}

func TestRulesPerMethod(t *testing.T) {
	t.Parallel()
	s := serveRoutes(t, `{path: /**, access: public, methods: [PUT]}, {path: /query, rules: [
      {methods: [GET, POST], verb: get, resource: {resource: pods, name: "{{ .Value }}"}, rewrites: {byQueryParameter: {name: pod}}},
      {methods: [DELETE], resource: {resource: nodes}}]}`)
	who := func(verb, resource string, names ...string) *gate.Client {
		account := shared.T(t).Caller()
		shared.T(t).Grant(cluster.User(account.User), rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{""}, Resources: []string{resource}, ResourceNames: names})
		return withToken(t, account.Token)
	}
	reads := who("get", "pods", "a")
	expectStatuses(t, reads, s, map[string]int{
		"GET /query?pod=a": 200, "POST /query?pod=a": 200, "POST /query?pod=b": 403, "POST /query": 400,
		"DELETE /query?pod=a": 403, "PUT /query?pod=a": 405, "HEAD /query?pod=a": 405,
	})
	expectStatuses(t, who("create", "pods"), s, map[string]int{"POST /query?pod=a": 403})
	expectStatuses(t, who("delete", "nodes"), s, map[string]int{"DELETE /query": 200, "GET /query?pod=a": 403})
	for form, status := range map[string]int{"query=up": 200, "pod=b": 400} {
		got, err := reads.Send(newRequest(t, "POST", s.url+"/query?pod=a", form))
		if must.Succeed(t, err); got.Status != status {
			t.Errorf("the form %s got %d, want %d", form, got.Status, status)
		}
	}
}

func TestAlwaysAllow(t *testing.T) {
	t.Parallel()
	account := shared.T(t).Caller()
	s := serveRoutes(t, fmt.Sprintf(`{path: /metrics, alwaysAllow: {groups: [monitoring], users: [%q]}}, {path: /other}`, account.User),
		"--client-ca-file="+shared.CAFile)
	member := withCert(t, shared.CA.Client("someone", "monitoring"))
	member.Expect(s.url+"/metrics", 200)
	withToken(t, account.Token).Expect(s.url+"/metrics", 200)
	if _, access := shared.T(t).Reviews(s.User); access != 0 {
		t.Errorf("%d SubjectAccessReviews, want none", access)
	}

	member.Expect(s.url+"/other", 403)
	anonymous(t).Expect(s.url+"/metrics", 401)
	withCert(t, shared.CA.Client("monitoring")).Expect(s.url+"/metrics", 403)
	reader(t, "/metrics").Expect(s.url+"/metrics", 200) // everyone else is still asked about
}

func TestNoDecisionIs503(t *testing.T) {
	t.Parallel()
	h := shared.T(t)
	onlyTokens := cluster.UniqueName("gate")
	rule := cluster.CreateReviews()
	rule.Resources = []string{"tokenreviews"}
	h.Grant(cluster.User(onlyTokens), rule)

	for name, test := range map[string]struct{ kubeconfig, stage, reason, logged string }{
		"no permission":      {h.Kubeconfig(cluster.Credential{Cert: shared.CA.Client("powerless")}), "authentication", names.ReasonGateForbidden, "tokenreviews"},
		"half of it":         {h.Kubeconfig(cluster.Credential{Cert: shared.CA.Client(onlyTokens)}), "authorization", names.ReasonGateForbidden, "subjectaccessreviews"},
		"a bad credential":   {h.Kubeconfig(cluster.Credential{Token: "junk"}), "authentication", names.ReasonGateUnauthorized, "status=503"},
		"API server is away": {kubeconfigOfAbsentServer(t), "authentication", names.ReasonAPIServerUnavailable, "connection refused"},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, "--kubeconfig="+test.kubeconfig)
			got := expectRefusal(t, reader(t, "/metrics"), s.url+"/metrics", 503, test.stage)
			expect.Equal(t, "reason", got.Header.Get(names.ReasonHeader), test.reason)
			s.WaitLog(test.logged)
			expectUntouched(t, s.upstream)
			anonymous(t).Expect(s.url+"/metrics", 401)
			anonymous(t).Expect(s.url+"/healthz", 200)
		})
	}
}
