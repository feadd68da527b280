package audit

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

	"github.com/rbacgate/rbacgate/internal/guard"
	"github.com/rbacgate/rbacgate/internal/route"
)

const (
	// These two are the API server's own annotations.
	annotationDecision = "authorization.k8s.io/decision"
	annotationReason   = "authorization.k8s.io/reason"

	// maxAuditText bounds what a caller can put into one field.
	maxAuditText = 1024
)

// Decision records one, as guard.Gate's Audit. The events of one request have the same ID.
func (l *Log) Decision(listener string, x *guard.Exchange, refused *guard.Refusal) {
	if l == nil {
		return
	}
	if x.Caller == nil && !l.anonymous.Allow() {
		l.limited.Inc()
		return
	}
	if x.AuditID == "" {
		x.AuditID = newAuditID()
	}
	l.Record(describe(listener, x, refused))
}

// describe takes nothing from a credential, and from the query only the values of rewrites.
// It leaves out the causes of errors, which other servers write and may quote those.
func describe(listener string, x *guard.Exchange, refused *guard.Refusal) *auditv1.Event {
	values := strings.Join(x.Values, ",") // no value has a comma
	if refused != nil {
		values = clip(values) // which any account could otherwise make as long as its headers
	}
	need := x.Permission(x.Route, cmp.Or(values, route.AnyValue))
	if refused != nil && refused.Need != nil {
		need = refused.Need
	}
	event := &auditv1.Event{
		TypeMeta: metav1.TypeMeta{APIVersion: "audit.k8s.io/v1", Kind: "Event"},
		Level:    auditv1.LevelMetadata, Stage: auditv1.StageRequestReceived, AuditID: types.UID(x.AuditID),
		RequestURI: clip(x.Request.URL.EscapedPath()), Verb: need.Verb,
		User: userInfo(x.Caller), SourceIPs: []string{x.From}, UserAgent: clip(x.Request.UserAgent()),
		RequestReceivedTimestamp: metav1.NewMicroTime(x.Started), StageTimestamp: metav1.NowMicro(),
		Annotations: map[string]string{
			"rbacgate.internal/listener": listener,
			"rbacgate.internal/method":   clip(x.Request.Method),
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
		event.Annotations[annotationDecision], event.Annotations[annotationReason] = "allow", clip(x.Reason)
		return event
	}

	if refused.Need != nil {
		event.Annotations[annotationDecision], event.Annotations[annotationReason] = "forbid", clip(refused.Why)
	}
	event.Annotations["rbacgate.internal/decision"] = refused.Decision
	event.Stage = auditv1.StageResponseComplete
	event.ResponseStatus = &metav1.Status{
		Status: metav1.StatusFailure, Code: int32(refused.Status), //nolint:gosec // three digits
		Reason: metav1.StatusReason(refused.Reason), Message: clip(refused.Message),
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
func newAuditID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

func clip(text string) string {
	if len(text) <= maxAuditText {
		return text
	}
	return strings.ToValidUTF8(text[:maxAuditText], "") + "..."
}
