package check

import (
	"context"
	"strings"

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
			if c.denies(ctx, who, need) {
				return need.Resource, nil
			}
		}
		return "", nil
	})
	return resource
}

// deniedVerb returns the first of the verbs that who is known not to be allowed on one object, or "".
func (c *cluster) deniedVerb(ctx context.Context, who identity, resource, namespace, name string, verbs ...string) string {
	verb, _ := once(c, strings.Join([]string{"rights of", who.holder, resource, namespace, name}, " "), func() (string, error) {
		for _, verb := range verbs {
			if c.denies(ctx, who, authorizationv1.ResourceAttributes{Verb: verb, Resource: resource, Namespace: namespace, Name: name}) {
				return verb, nil
			}
		}
		return "", nil
	})
	return verb
}

// denies is false if the API server does not tell.
func (c *cluster) denies(ctx context.Context, who identity, need authorizationv1.ResourceAttributes) bool {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: who.user, Groups: append([]string{"system:authenticated"}, who.groups...), ResourceAttributes: &need,
	}}
	return c.create(ctx, "/apis/authorization.k8s.io/v1/subjectaccessreviews", review, review) == nil && !review.Status.Allowed
}

// missingRights explains a node's gate that lacks what our manifests give it, or returns nil.
func (c *Checker) missingRights(ctx context.Context, t target) *failure {
	if !t.isOnNode() {
		return nil
	}
	resource := c.cluster.lacks(ctx, t.identity)
	if resource == "" {
		return nil
	}
	return c.restoreRights(t.identity.user + " may not create " + resource)
}

func (c *Checker) restoreRights(cause string) *failure {
	return &failure{cause: cause, advice: "apply this release's version of the manifest that you installed, or upgrade the chart, to restore its rights",
		commands: []string{c.kubectl("apply", "--filename=MANIFEST")}}
}
