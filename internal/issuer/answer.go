package issuer

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

// The API server deletes an Event after an hour, so a request that still waits gets another this often.
const eventPeriod = 30 * time.Minute

// answer approves or denies, and in the signer adds the certificate.
//
// The signer may find a request approved already: by a signer that was killed
// before its second write, or by hand. That counts for nothing, and since it
// cannot be taken back, a refusal is then written as Failed.
func (l *Loop) answer(ctx context.Context, csr *kube.CSR, r *request, v verdict) error {
	with := func(kind string) kube.CSRStatus {
		return kube.CSRStatus{Conditions: append(csr.Status.Conditions, kube.CSRCondition{Type: kind, Status: "True", Reason: v.reason, Message: v.message})}
	}
	wasApproved := csr.Status.Conditions.Find(kube.Approved) != nil
	switch {
	case v.outcome != approved && wasApproved:
		return l.writeStatus(ctx, csr, "status", with(kube.Failed))
	case v.outcome != approved:
		return l.writeStatus(ctx, csr, "approval", with(kube.Denied))
	case !wasApproved:
		if err := l.writeStatus(ctx, csr, "approval", with(kube.Approved)); err != nil {
			return err
		}
	}
	if l.settings.role != roleSigner {
		return nil
	}
	certificate, err := l.issuer.Issue(r.grant())
	if err != nil {
		return err
	}
	return l.writeStatus(ctx, csr, "status", kube.CSRStatus{Certificate: certificate})
}

// writeStatus gives the resourceVersion, so the API server refuses if the CSR is
// no longer the one that was judged. It leaves the new version in csr.
func (l *Loop) writeStatus(ctx context.Context, csr *kube.CSR, subresource string, status kube.CSRStatus) error {
	patch := map[string]any{"metadata": map[string]any{"resourceVersion": csr.Metadata.ResourceVersion}, "status": status}
	var result kube.CSR
	switch err := l.client.MergePatch(ctx, kube.CSRPath(csr.Metadata.Name)+"/"+subresource, patch, &result); {
	case apierrors.IsNotFound(err), apierrors.IsConflict(err):
		return errLookAgain
	case err != nil:
		return err
	}
	csr.Metadata.ResourceVersion = result.Metadata.ResourceVersion
	return nil
}

// eventFor says what a pending request lacks. The Event's name follows from what
// it says and when, so the API server refuses a repeat, also by another replica.
func (l *Loop) eventFor(csr *kube.CSR, v verdict) *kube.Event {
	now := time.Now().UTC()
	event := &kube.Event{
		InvolvedObject: kube.ObjectReference{TypeMeta: kube.NewCSR("").TypeMeta, Name: csr.Metadata.Name, UID: csr.Metadata.UID},
		Type:           "Warning", Reason: v.reason, Message: v.message,
		Count: 1, FirstTimestamp: now.Format(time.RFC3339), LastTimestamp: now.Format(time.RFC3339),
	}
	if event.Source.Component = names.Approver; l.settings.role == roleSigner {
		event.Source.Component = names.Signer
	}
	period := now.Sub(csr.Metadata.CreationTimestamp.Time) / eventPeriod
	digest := sha256.Sum256(fmt.Appendln(nil, csr.Metadata.UID, v.message, int64(period)))
	event.Metadata.Name = fmt.Sprintf("%s.%x", event.Source.Component, digest[:12])
	return event
}

// writeEvent reports whether the Event was news.
func (l *Loop) writeEvent(ctx context.Context, event *kube.Event, last string) (bool, error) {
	if event.Metadata.Name == last {
		return false, nil
	}
	err := l.client.Create(ctx, kube.EventsPath, event, nil)
	if apierrors.IsAlreadyExists(err) {
		return false, nil
	}
	return err == nil, err
}
