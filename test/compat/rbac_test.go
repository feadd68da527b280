package compat

import (
	"fmt"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

// right is a verb on a path or, with no path, on a resource. Its fields are
// named as the keys of kube-rbac-proxy's file.
type right struct {
	Verb, Path                                       string
	Namespace, APIGroup, Resource, Subresource, Name string
}

// hasRight asks the API server itself.
func hasRight(t *testing.T, user string, groups []string, r right) bool {
	t.Helper()
	review := authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, Groups: groups}}
	if r.Path != "" {
		review.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: r.Verb, Path: r.Path}
	} else {
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Verb: r.Verb, Namespace: r.Namespace, Group: r.APIGroup, Resource: r.Resource, Subresource: r.Subresource, Name: r.Name,
		}
	}
	must.Succeed(t, shared.Client.Create(t.Context(), "/apis/authorization.k8s.io/v1/subjectaccessreviews", review, &review))
	return review.Status.Allowed
}

// awaitRight waits for a new binding, since a proxy would cache the denial.
func awaitRight(t *testing.T, user string, r right, groups ...string) {
	t.Helper()
	gate.Eventually(t, func() error {
		if !hasRight(t, user, groups, r) {
			return fmt.Errorf("%s lacks %+v", user, r)
		}
		return nil
	})
}
