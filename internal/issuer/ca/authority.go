package ca

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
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
	// unread is set if the API server did not show the Secret or the record, so that nothing is known to have changed.
	unread bool
	// earlier is the record's first CA as it was found, which is the last that signed.
	earlier *x509.Certificate
}

// Data is a map because encoding/json would also match a field to "CA.crt".
type (
	secret struct {
		Metadata kube.ObjectMeta
		Data     map[string][]byte
	}
	configMap struct {
		Metadata kube.ObjectMeta
		Data     map[string]string
	}
)

func (s *secret) empty() bool {
	for _, value := range s.Data {
		if len(value) > 0 {
			return false
		}
	}
	return true
}

func secretsPath(namespace string) string { return "/api/v1/namespaces/" + namespace + "/secrets" }

func configMapPath(namespace string) string {
	return "/api/v1/namespaces/" + namespace + "/configmaps/" + names.CA
}

// patchData writes to an object only if it is still as it was read.
func patchData(ctx context.Context, client *kube.Client, path string, read kube.ObjectMeta, data any) error {
	return client.MergePatch(ctx, path, map[string]any{"metadata": map[string]any{"resourceVersion": read.ResourceVersion}, "data": data}, nil)
}

// establish fills an empty Secret, and makes sure that the record holds the
// Secret's CA. If another writer came first, the result's err is a conflict.
func establish(ctx context.Context, client *kube.Client, namespace string) authority {
	// The record is read first. An administrator who stops trusting a CA empties it
	// last, so if the Secret below still has that CA, this version is refused.
	var record configMap
	recordErr := client.Get(ctx, configMapPath(namespace), &record)

	found := readCA(ctx, client, namespace)
	if found.err != nil {
		return found
	}
	recorded, unread := parseBundle(record.Data[names.CABundleKey]), recordErr != nil
	if len(recorded) > 0 {
		found.earlier = recorded[0]
	}
	want := recorded.with(found.ca.Leaf, time.Now()).String()
	if recordErr == nil && record.Data[names.CABundleKey] != want {
		recordErr = patchData(ctx, client, configMapPath(namespace), record.Metadata, map[string]string{names.CABundleKey: want})
	}
	switch {
	case apierrors.IsNotFound(recordErr):
		return authority{state: stateUnrecorded, err: fmt.Errorf(
			"the ConfigMap %[1]s/%[2]s, which records the CAs to trust, is missing; restore it, or run `kubectl create configmap %[2]s --namespace=%[1]s`",
			namespace, names.CA)}
	case apierrors.IsInvalid(recordErr):
		return authority{state: stateUnrecorded, err: fmt.Errorf(
			"the ConfigMap %s/%s does not take the CA; create it again, with its %s and nothing else: %w", namespace, names.CA, names.CABundleKey, recordErr)}
	case recordErr != nil:
		return authority{state: stateUnknown, unread: unread, err: fmt.Errorf("cannot record the CA in the ConfigMap %s/%s: %w", namespace, names.CA, recordErr)}
	}
	return found
}

// readCA returns the Secret's CA, after making one if the Secret is empty.
func readCA(ctx context.Context, client *kube.Client, namespace string) authority {
	var s secret
	path, name := secretsPath(namespace)+"/"+names.CA, "the Secret "+namespace+"/"+names.CA
	err := client.Get(ctx, path, &s)
	unread := err != nil
	if err == nil && s.empty() {
		if s.Data, err = newCA(time.Now()); err == nil {
			err = patchData(ctx, client, path, s.Metadata, s.Data)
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
	if now := time.Now(); now.After(ca.Leaf.NotAfter) || now.Add(backdate).Before(ca.Leaf.NotBefore) {
		return authority{state: stateExpired, ca: ca, err: fmt.Errorf("the CA in %s is valid only from %s to %s; %s",
			name, ca.Leaf.NotBefore.Format(time.RFC3339), ca.Leaf.NotAfter.Format(time.RFC3339), cure)}
	}
	return authority{state: stateReady, ca: ca}
}

// usable returns the CA to sign with at that time.
func (a *authority) usable(now time.Time) (*tls.Certificate, error) {
	if a.err == nil && now.After(a.ca.Leaf.NotAfter) {
		return nil, errors.New("the CA has expired")
	}
	return a.ca, a.err
}
