package check

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

// identity is who a gate is to the API server.
type identity struct {
	user   string
	groups []string
	// holder is whom to bind a role to, and subject the same as a flag of kubectl.
	holder, subject string
}

func accountIdentity(a kube.Account) identity {
	return identity{a.User(), []string{"system:serviceaccounts", "system:serviceaccounts:" + a.Namespace},
		a.User(), "--serviceaccount=" + a.Namespace + ":" + a.Name}
}

func nodeIdentity(node string) identity {
	return identity{names.GateUserPrefix + node, []string{names.GatesGroup}, names.GatesGroup, "--group=" + names.GatesGroup}
}

// lacks returns a resource that a gate must create and who is known not to be allowed to, or "".
// It asks once for all gates that share their bindings.
func (c *cluster) lacks(ctx context.Context, who identity) string {
	resource, _ := once(c, "rights of "+who.holder, func() (string, error) {
		for _, need := range []authorizationv1.ResourceAttributes{
			{Verb: "create", Group: authenticationv1.GroupName, Resource: "tokenreviews"},
			{Verb: "create", Group: authorizationv1.GroupName, Resource: "subjectaccessreviews"},
			{Verb: "create", Group: certificatesv1.GroupName, Resource: "certificatesigningrequests"},
		} {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User: who.user, Groups: append([]string{"system:authenticated"}, who.groups...), ResourceAttributes: &need,
			}}
			if err := c.create(ctx, "/apis/authorization.k8s.io/v1/subjectaccessreviews", review, review); err == nil && !review.Status.Allowed {
				return need.Resource, nil
			}
		}
		return "", nil
	})
	return resource
}

// missingRights explains a node's gate that lacks what our manifests give it, or returns nil.
func (c *Checker) missingRights(ctx context.Context, t target) *failure {
	if t.gate == nil {
		return nil
	}
	resource := c.cluster.lacks(ctx, t.identity)
	if resource == "" {
		return nil
	}
	return &failure{cause: t.identity.user + " may not create " + resource, advice: "apply the manifest that you installed again, or upgrade the chart, to restore its binding",
		commands: []string{c.kubectl("apply", "--filename=MANIFEST")}}
}
