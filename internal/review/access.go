package review

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/authz"
)

// Verdict is the answer to a SubjectAccessReview.
type Verdict struct {
	Allowed bool
	Reason  string
	// Until is when a granted permission has to be reviewed again.
	Until time.Time
}

// Access asks by SubjectAccessReview. Its methods return an error only when they have no answer.
type Access struct{ answers *cache[string] }

// Access returns one with a cache of its own.
func (r *Reviewer) Access() Access {
	return Access{newCache[string](r, kind{"access", "authorization.k8s.io", "subjectaccessreviews"}, r.options.AllowTTL)}
}

// Authorize decides a new request.
func (a Access) Authorize(ctx context.Context, request authorizer.Attributes) (Verdict, error) {
	return a.verdict(a.answers.ask(ctx, keyOf(request), func() question[string] { return questionOf(request) }))
}

// Reauthorize decides a request that is under way. It skips the limits, or a user
// could use them up to keep a stream that it has lost the right to.
func (a Access) Reauthorize(ctx context.Context, request authorizer.Attributes) (Verdict, error) {
	return a.verdict(a.answers.refresh(ctx, keyOf(request), questionOf(request)))
}

func (a Access) verdict(got *answer[string], err error) (Verdict, error) {
	if err != nil {
		return Verdict{}, err
	}
	return Verdict{Allowed: got.allowed, Reason: got.value, Until: got.asked.Add(a.answers.allowedTTL)}, nil
}

func questionOf(request authorizer.Attributes) question[string] {
	caller := request.GetUser()
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: caller.GetName(), UID: caller.GetUID(), Groups: authz.ReviewedGroups(request),
		Extra: map[string]authorizationv1.ExtraValue{},
	}
	for name, values := range caller.GetExtra() {
		spec.Extra[name] = values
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
	return question[string]{
		asker: caller.GetName(),
		size:  len(request.GetPath()) + len(request.GetNamespace()) + len(request.GetName()),
		object: &authorizationv1.SubjectAccessReview{
			TypeMeta: metav1.TypeMeta{APIVersion: "authorization.k8s.io/v1", Kind: "SubjectAccessReview"},
			Spec:     spec,
		},
		reply: &reply,
		read:  func() (*answer[string], error) { return answerOf(reply.Status) },
	}
}

func answerOf(status authorizationv1.SubjectAccessReviewStatus) (*answer[string], error) {
	// RBAC reports a binding to a missing role in Reason; a failed webhook is in EvaluationError.
	reason := strings.TrimSpace(status.Reason + " " + status.EvaluationError)
	switch {
	case status.Allowed && !status.Denied:
		return &answer[string]{allowed: true, value: reason, size: len(reason)}, nil
	case !status.Denied && status.EvaluationError != "":
		return nil, fmt.Errorf("%w: %s", errNoVerdict, reason)
	default:
		return &answer[string]{value: reason, size: len(reason)}, nil
	}
}

// keyOf digests all that questionOf sends. Every text and list is preceded by
// its length, so no two requests share an encoding.
func keyOf(request authorizer.Attributes) key {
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
	names := make([]string, 0, 8)
	for name := range extra {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		encoded = appendTexts(appendTexts(encoded, name), extra[name]...)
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
