package proxy

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/rbacgate/rbacgate/internal/route"
)

const (
	// These two are the API server's own annotations.
	annotationDecision = "authorization.k8s.io/decision"
	annotationReason   = "authorization.k8s.io/reason"

	// maxAuditText bounds what a caller can put into one field.
	maxAuditText = 1024
)

// audit records a decision on an authorized route; refused is nil if the request may go
// on. That is recorded before the handler runs, so an open stream is on record. If it
// is refused later, a second event has the same ID.
func (x *exchange) audit(refused *refusal) {
	log := x.gate.audit
	if log == nil || x.route == nil || x.caller == nil && !log.AdmitsAnonymous() {
		return
	}
	if x.auditID == "" {
		x.auditID = newAuditID()
	}
	log.Record(x.auditEvent(refused))
}

// auditEvent has nothing from a credential, and from the query only the values of rewrites.
// It leaves out the causes of errors, which other servers write and may quote those.
func (x *exchange) auditEvent(refused *refusal) *auditv1.Event {
	need := x.permission(x.route, cmp.Or(strings.Join(x.values, ","), route.AnyValue)) // no value has a comma
	if refused != nil && refused.need != nil {
		need = refused.need
	}
	event := &auditv1.Event{
		TypeMeta: metav1.TypeMeta{APIVersion: "audit.k8s.io/v1", Kind: "Event"},
		Level:    auditv1.LevelMetadata, Stage: auditv1.StageRequestReceived, AuditID: x.auditID,
		RequestURI: clip(x.request.URL.EscapedPath()), Verb: need.Verb,
		User: userInfo(x.caller), SourceIPs: []string{x.from}, UserAgent: clip(x.request.UserAgent()),
		RequestReceivedTimestamp: metav1.NewMicroTime(x.started), StageTimestamp: metav1.NowMicro(),
		Annotations: map[string]string{
			"rbacgate.internal/listener": x.gate.listener.Name,
			"rbacgate.internal/method":   clip(x.request.Method),
			"rbacgate.internal/decision": "allowed",
		},
	}
	if need.ResourceRequest {
		event.ObjectRef = &auditv1.ObjectReference{
			Namespace: need.Namespace, APIGroup: need.APIGroup, APIVersion: need.APIVersion,
			Resource: need.Resource, Subresource: need.Subresource, Name: need.Name,
		}
	}
	if refused == nil {
		event.Annotations[annotationDecision], event.Annotations[annotationReason] = "allow", clip(x.reason)
		return event
	}

	if refused.need != nil {
		event.Annotations[annotationDecision], event.Annotations[annotationReason] = "forbid", clip(refused.why)
	}
	event.Annotations["rbacgate.internal/decision"] = refused.decision
	event.Stage = auditv1.StageResponseComplete
	event.ResponseStatus = &metav1.Status{
		Status: metav1.StatusFailure, Code: int32(refused.status), //nolint:gosec // three digits
		Reason: metav1.StatusReason(refused.reason), Message: clip(refused.message),
	}
	return event
}

func userInfo(caller user.Info) authenticationv1.UserInfo {
	if caller == nil {
		return authenticationv1.UserInfo{}
	}
	info := authenticationv1.UserInfo{
		Username: caller.GetName(), UID: caller.GetUID(), Groups: caller.GetGroups(), Extra: map[string]authenticationv1.ExtraValue{},
	}
	for key, values := range caller.GetExtra() {
		info.Extra[key] = values
	}
	return info
}

// newAuditID returns a random UUID.
func newAuditID() types.UID {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]))
}

func clip(text string) string {
	if len(text) <= maxAuditText {
		return text
	}
	return strings.ToValidUTF8(text[:maxAuditText], "") + "..."
}
