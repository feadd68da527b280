package controller

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/internal/issuer/policy"
	"github.com/rbacgate/rbacgate/internal/kube"
)

// The API server deletes an Event after an hour, so a request that still waits gets another this often.
const eventPeriod = 30 * time.Minute

// answer approves or denies and, given a CA, adds the certificate.
//
// A request may be approved already: by a signer that was killed before its second
// write, or by hand. That counts for nothing, and since it cannot be taken back, a
// refusal is then written as Failed.
func (c *Controller) answer(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, r *policy.Request, v policy.Verdict) error {
	add := func(subresource string, kind certificatesv1.RequestConditionType) error {
		condition := certificatesv1.CertificateSigningRequestCondition{Type: kind, Status: corev1.ConditionTrue, Reason: v.Reason, Message: v.Message}
		return c.writeStatus(ctx, csr, subresource, certificatesv1.CertificateSigningRequestStatus{Conditions: append(csr.Status.Conditions, condition)})
	}
	wasApproved := kube.Condition(csr, certificatesv1.CertificateApproved) != nil
	switch {
	case v.Outcome != policy.Approved && wasApproved:
		return add("status", certificatesv1.CertificateFailed)
	case v.Outcome != policy.Approved:
		return add("approval", certificatesv1.CertificateDenied)
	case !wasApproved:
		if err := add("approval", certificatesv1.CertificateApproved); err != nil {
			return err
		}
	}
	if c.config.CA == nil {
		return nil
	}
	certificate, err := c.config.CA.Sign(r.Grant())
	if err != nil {
		return err
	}
	return c.writeStatus(ctx, csr, "status", certificatesv1.CertificateSigningRequestStatus{Certificate: certificate})
}

// writeStatus gives the resourceVersion, so the API server refuses if the CSR is
// no longer the one that was judged. It leaves the new version in csr.
func (c *Controller) writeStatus(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, subresource string,
	status certificatesv1.CertificateSigningRequestStatus,
) error {
	patch := map[string]any{"metadata": metav1.ObjectMeta{ResourceVersion: csr.ResourceVersion}, "status": status}
	var result metav1.PartialObjectMetadata
	switch err := c.config.Client.MergePatch(ctx, kube.CSRPath(csr.Name)+"/"+subresource, patch, &result); {
	case apierrors.IsNotFound(err), apierrors.IsConflict(err):
		return errLookAgain
	case err != nil:
		return err
	}
	csr.ResourceVersion = result.ResourceVersion
	return nil
}

// eventFor says what a pending request lacks. The Event's name follows from what
// it says and when, so the API server refuses a repeat, also by another replica.
func (c *Controller) eventFor(csr *certificatesv1.CertificateSigningRequest, v policy.Verdict) *corev1.Event {
	now := metav1.Now()
	period := now.Sub(csr.CreationTimestamp.Time) / eventPeriod
	digest := sha256.Sum256(fmt.Appendln(nil, csr.UID, v.Message, int64(period)))
	return &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", c.config.Name, digest[:12])},
		InvolvedObject: corev1.ObjectReference{APIVersion: csr.APIVersion, Kind: csr.Kind, Name: csr.Name, UID: csr.UID},
		Source:         corev1.EventSource{Component: c.config.Name},
		Type:           corev1.EventTypeWarning, Reason: v.Reason, Message: v.Message,
		Count: 1, FirstTimestamp: now, LastTimestamp: now,
	}
}

// writeEvent reports whether the Event was news.
func (c *Controller) writeEvent(ctx context.Context, event *corev1.Event, last string) (bool, error) {
	if event.Name == last {
		return false, nil
	}
	err := c.config.Client.Create(ctx, kube.EventsPath, event, nil)
	if apierrors.IsAlreadyExists(err) {
		return false, nil
	}
	return err == nil, err
}
