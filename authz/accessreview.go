package authz

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/internal/review"
)

// NewSubjectAccessReview returns an authorizer that asks the API server. It
// returns an error only when it has no answer, and then never allows.
func NewSubjectAccessReview(reviewer *review.Reviewer) authorizer.Authorizer {
	cache := review.NewCache[string](reviewer, review.Access())
	return authorizer.AuthorizerFunc(func(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
		answer, err := cache.Ask(ctx, keyOf(request), func() review.Question[string] { return questionOf(request) })
		if err != nil || !answer.Allowed {
			return authorizer.DecisionDeny, answer.Value, err
		}
		return authorizer.DecisionAllow, answer.Value, nil
	})
}

func questionOf(request authorizer.Attributes) review.Question[string] {
	caller := request.GetUser()
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: caller.GetName(), UID: caller.GetUID(), Groups: ReviewedGroups(request),
		Extra: map[string]authorizationv1.ExtraValue{},
	}
	for key, values := range caller.GetExtra() {
		spec.Extra[key] = values
	}
	if request.IsResourceRequest() {
		spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Verb: request.GetVerb(), Namespace: request.GetNamespace(),
			Group: request.GetAPIGroup(), Version: request.GetAPIVersion(),
			Resource: request.GetResource(), Subresource: request.GetSubresource(), Name: request.GetName(),
		}
	} else {
		spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: request.GetVerb(), Path: request.GetPath()}
	}
	var reply authorizationv1.SubjectAccessReview
	return review.Question[string]{
		Asker: caller.GetName(),
		Size:  len(request.GetPath()) + len(request.GetNamespace()) + len(request.GetName()),
		Object: &authorizationv1.SubjectAccessReview{
			TypeMeta: metav1.TypeMeta{APIVersion: "authorization.k8s.io/v1", Kind: "SubjectAccessReview"},
			Spec:     spec,
		},
		Reply:  &reply,
		Answer: func() (review.Answer[string], error) { return answerOf(reply.Status, caller.GetName()) },
	}
}

func answerOf(status authorizationv1.SubjectAccessReviewStatus, user string) (review.Answer[string], error) {
	// RBAC reports a binding to a missing role in Reason; a failed webhook is in EvaluationError.
	reason := strings.TrimSpace(status.Reason + " " + status.EvaluationError)
	switch {
	case status.Allowed && !status.Denied:
		return review.Answer[string]{Allowed: true, Value: reason, Owner: user, Size: len(reason)}, nil
	case !status.Denied && status.EvaluationError != "":
		return review.Answer[string]{}, fmt.Errorf("%w: %s", review.ErrNoVerdict, reason)
	default:
		return review.Answer[string]{Value: reason, Owner: user, Size: len(reason)}, nil
	}
}

// keyOf digests all that questionOf sends. Every text and list is preceded by
// its length, so no two requests share an encoding.
func keyOf(request authorizer.Attributes) review.Key {
	caller := request.GetUser()
	encoded := make([]byte, 0, 1024)
	if request.IsResourceRequest() {
		encoded = appendTexts(encoded, request.GetVerb(), request.GetNamespace(), request.GetAPIGroup(),
			request.GetAPIVersion(), request.GetResource(), request.GetSubresource(), request.GetName())
	} else {
		encoded = appendTexts(encoded, request.GetVerb(), request.GetPath())
	}
	encoded = appendTexts(encoded, caller.GetName(), caller.GetUID())
	encoded = appendTexts(encoded, caller.GetGroups()...)

	extra := caller.GetExtra()
	keys := make([]string, 0, 8)
	for key := range extra {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	for _, key := range keys {
		encoded = appendTexts(appendTexts(encoded, key), extra[key]...)
	}
	return sha256.Sum256(encoded)
}

func appendTexts(encoded []byte, texts ...string) []byte {
	encoded = binary.AppendUvarint(encoded, uint64(len(texts)))
	for _, text := range texts {
		encoded = append(binary.AppendUvarint(encoded, uint64(len(text))), text...)
	}
	return encoded
}
