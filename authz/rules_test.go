package authz_test

import (
	"testing"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/authz"
)

type request = authorizer.AttributesRecord

func TestRules(t *testing.T) {
	alice := &user.DefaultInfo{Name: "alice", Groups: []string{"dev", "ops"}}
	path := request{User: alice, Verb: "get", Path: "/metrics"}
	pod := request{User: alice, Verb: "get", ResourceRequest: true, Namespace: "web", APIGroup: "g", Resource: "pods", Subresource: "log", Name: "p"}
	only := func(r request) authz.Rule { return authz.Rule{Everyone: true, Only: &r} }
	for _, test := range []struct {
		rule authz.Rule
		need request
		want bool
	}{
		{authz.Rule{}, path, false},
		{authz.Rule{}, request{User: &user.DefaultInfo{}}, false},
		{authz.Rule{Everyone: true}, path, true},
		{authz.Rule{Everyone: true}, request{}, false},
		{authz.Rule{Everyone: true, User: "bob"}, path, false},
		{authz.Rule{User: "alice"}, pod, true},
		{authz.Rule{User: "Alice"}, path, false},
		{authz.Rule{User: "ops"}, path, false},
		{authz.Rule{User: "*"}, path, false},
		{authz.Rule{Groups: []string{"qa", "ops"}}, path, true},
		{authz.Rule{Groups: []string{"alice"}}, path, false},
		{authz.Rule{User: "alice", Groups: []string{"qa"}}, path, false},
		{authz.Rule{User: "bob", Groups: []string{"ops"}}, path, false},
		{only(path), path, true},
		{only(request{Path: "/metric"}), path, false},
		{only(request{Verb: "create"}), path, false},
		{only(request{}), pod, false},
		{only(request{ResourceRequest: true}), path, false},
		{only(request{ResourceRequest: true}), pod, true},
		{only(pod), pod, true},
		{only(request{ResourceRequest: true, Namespace: "x"}), pod, false},
		{only(request{ResourceRequest: true, APIGroup: "x"}), pod, false},
		{only(request{ResourceRequest: true, Resource: "x"}), pod, false},
		{only(request{ResourceRequest: true, Subresource: "x"}), pod, false},
		{only(request{ResourceRequest: true, Name: "x"}), pod, false},
	} {
		if got := (authz.Rules{{User: "someone else"}, test.rule}).Allow(test.need); got != test.want {
			t.Errorf("a rule for %s gives %v for %+v", test.rule, got, test.need)
		}
	}
}

func TestRuleInWords(t *testing.T) {
	for want, rule := range map[string]authz.Rule{
		`nobody`:                         {},
		`user "a\n" in groups ["b" "c"]`: {User: "a\n", Groups: []string{"b", "c"}},
		`every authenticated caller to get path "/x"`: {Everyone: true, Only: &request{Verb: "get", Path: "/x"}},
		`user "a" on resource "pods/log" named "p" in API group "" in the namespace "web"`: {
			User: "a", Only: &request{ResourceRequest: true, Resource: "pods", Subresource: "log", Name: "p", Namespace: "web"},
		},
	} {
		if got := rule.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
