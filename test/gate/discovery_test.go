package gate_test

import (
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

// This fails when Kubernetes grants every account a path that authz.GrantedToAll lacks.
func TestNothingThatKubernetesGrantsEveryAccountOpensAnUpstream(t *testing.T) {
	t.Parallel()
	var bindings rbacv1.ClusterRoleBindingList
	const rbac = "/apis/rbac.authorization.k8s.io/v1/"
	must.Succeed(t, shared.Client.Get(t.Context(), rbac+"clusterrolebindings", &bindings))
	s, account := serve(t, "--probe-paths="), shared.T(t).Caller()
	powerless, tried := withToken(t, account.Token), 0
	for _, binding := range bindings.Items {
		forAll := slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool {
			return s.Kind == rbacv1.GroupKind && (s.Name == "system:authenticated" || s.Name == "system:serviceaccounts")
		})
		if !forAll || binding.Labels["kubernetes.io/bootstrapping"] == "" {
			continue
		}
		var role rbacv1.ClusterRole
		must.Succeed(t, shared.Client.Get(t.Context(), rbac+"clusterroles/"+binding.RoleRef.Name, &role))
		for _, rule := range role.Rules {
			for _, path := range rule.NonResourceURLs {
				tried++
				for _, method := range []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"} {
					expectStatus(t, powerless, method, s.url+strings.Replace(path, "*", "any/thing", 1), 403)
				}
			}
		}
	}
	if tried < 10 {
		t.Errorf("found only %d paths", tried)
	}
	expectUntouched(t, s.upstream)
}

func TestDiscoveryPathsOpenToWhoeverIsGrantedThem(t *testing.T) {
	t.Parallel()
	const path = "/api/v1/granted"
	s, group := serve(t, "--client-ca-file="+shared.CAFile, "--auth-header-fields-enabled"), cluster.UniqueName("team")
	shared.T(t).Grant(cluster.Group(group), cluster.GetPaths(path))
	expect.Contains(t, reader(t).Expect(s.url+path, 403).Body, "system:authenticated", "nonResourceURLs")
	withCert(t, shared.CA.Client("member", group)).Expect(s.url+path, 200)
	reader(t, path).Expect(s.url+path, 200)
	expect.Contains(t, s.upstream.Last().Header.Get("X-Remote-Groups"), "system:serviceaccounts|", "system:authenticated")

	everyone := serveRoutes(t, `{path: /api/**, alwaysAllow: {groups: ["system:authenticated"]}}`)
	reader(t).Expect(everyone.url+path, 200)
}
