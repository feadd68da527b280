package ca

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
)

// state is what was last found of the CA. It is a metric's label.
type state string

const (
	stateReady      state = "ready"
	stateUnknown    state = "unknown" // the API server did not say, or refused a write
	stateMissing    state = "missing"
	stateDamaged    state = "damaged"
	stateExpired    state = "expired"
	stateUnrecorded state = "unrecorded"
)

// authority is a CA that may sign, or the reason that there is none.
type authority struct {
	state state
	ca    *tls.Certificate // if it is ready or expired
	err   error            // unless it is ready
	// unread is set if the API server did not show the Secret or the record, and the CA is not known to have changed.
	unread bool
}

// establish fills an empty Secret, and makes sure that the record holds the
// Secret's CA. If another writer came first, the result's err is a conflict.
func (k *Keeper) establish(ctx context.Context) authority {
	namespace := k.config.Namespace
	// The record is read first. An administrator who stops trusting a CA empties it
	// last, so if the Secret below still has that CA, this version is refused.
	var record corev1.ConfigMap
	recordErr := k.config.Client.Get(ctx, configMapPath(namespace), &record)
	unread := recordErr != nil
	recorded, flaw := parseBundle(record.Data[names.CABundleKey])
	if k.lastCA == nil && len(recorded) > 0 {
		k.lastCA = recorded[0]
	}

	found := k.readCA(ctx)
	if found.err != nil {
		return found
	}
	if want := recorded.with(found.ca.Leaf, time.Now()).String(); !unread && record.Data[names.CABundleKey] != want {
		recordErr = k.config.Client.PatchData(ctx, configMapPath(namespace), record.ResourceVersion, map[string]string{names.CABundleKey: want})
		if recordErr == nil && flaw != nil {
			k.config.Log.Warn("wrote the ConfigMap again with only its usable CAs", "namespace", namespace, "name", names.CA, "cause", flaw)
		}
	}
	switch {
	case apierrors.IsNotFound(recordErr):
		return authority{state: stateUnrecorded, err: fmt.Errorf(
			"the ConfigMap %[1]s/%[2]s, which records the CAs to trust, is missing; restore it, or run `kubectl create configmap %[2]s --namespace=%[1]s`",
			namespace, names.CA)}
	case apierrors.IsInvalid(recordErr):
		return authority{state: stateUnrecorded, err: fmt.Errorf(
			"the ConfigMap %s/%s does not take the CA; create it again, with its %s and %s (if it has that) and nothing else: %w",
			namespace, names.CA, names.CABundleKey, names.Scrapers, recordErr)}
	case recordErr != nil:
		unread = unread && found.ca.Leaf.Equal(k.lastCA)
		return authority{state: stateUnknown, unread: unread, err: fmt.Errorf("cannot record the CA in the ConfigMap %s/%s: %w", namespace, names.CA, recordErr)}
	}
	return found
}

// readCA returns the Secret's CA, after making one if the Secret is empty.
func (k *Keeper) readCA(ctx context.Context) authority {
	var s corev1.Secret
	namespace := k.config.Namespace
	path, name := secretsPath(namespace)+"/"+names.CA, "the Secret "+namespace+"/"+names.CA
	err := k.config.Client.Get(ctx, path, &s)
	unread := err != nil
	if err == nil && isEmpty(s.Data) {
		if s.Data, err = newCA(time.Now()); err == nil {
			err = k.config.Client.PatchData(ctx, path, s.ResourceVersion, s.Data)
		}
	}
	if apierrors.IsNotFound(err) {
		return authority{state: stateMissing, err: fmt.Errorf(
			"%s is missing; restore it, or for a new CA run `kubectl create secret generic %s --namespace=%s`", name, names.CA, namespace)}
	} else if err != nil {
		return authority{state: stateUnknown, unread: unread, err: fmt.Errorf("cannot read or fill %s: %w", name, err)}
	}

	cure := fmt.Sprintf("put a good CA in it, or for a new one run `kubectl patch secret %s --namespace=%s --type=merge --patch='{\"data\":null}'`", names.CA, namespace)
	ca, err := parseCA(s.Data)
	if err != nil {
		return authority{state: stateDamaged, err: fmt.Errorf("%s is damaged (%w); %s", name, err, cure)}
	}
	if now := time.Now(); now.After(ca.Leaf.NotAfter) || now.Add(pki.Backdate).Before(ca.Leaf.NotBefore) {
		return authority{state: stateExpired, ca: ca, err: fmt.Errorf("the CA in %s is valid only from %s to %s; %s",
			name, ca.Leaf.NotBefore.Format(time.RFC3339), ca.Leaf.NotAfter.Format(time.RFC3339), cure)}
	}
	return authority{state: stateReady, ca: ca}
}

func isEmpty(data map[string][]byte) bool {
	for _, value := range data {
		if len(value) > 0 {
			return false
		}
	}
	return true
}

// usable returns the CA to sign with at that time.
func (a *authority) usable(now time.Time) (*tls.Certificate, error) {
	if a.err == nil && now.After(a.ca.Leaf.NotAfter) {
		return nil, errors.New("the CA has expired")
	}
	return a.ca, a.err
}
