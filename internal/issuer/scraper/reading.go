package scraper

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/names"
)

// The Secret's writer chooses the key, and a huge one is slow to check.
const maxKeyBytes = 8 << 10

// reading is what one round found.
type reading struct {
	secret corev1.Secret
	record corev1.ConfigMap
	at     time.Time

	listed   list
	listFlaw error
	inSecret *x509.Certificate // the entry that the Secret holds, if any
}

// read takes the Secret first. In the other order, a certificate that another
// signer listed and delivered meanwhile would look planted, and be replaced.
func (k *Keeper) read(ctx context.Context) (*reading, error) {
	var r reading
	if err := k.config.Client.Get(ctx, k.secretPath, &r.secret); err != nil {
		return nil, unread(err, "secret generic", k.config.Secret.Namespace, k.config.Secret.Name)
	}
	if err := k.config.Client.Get(ctx, k.listPath, &r.record); err != nil {
		return nil, unread(err, "configmap", k.config.Namespace, names.CA)
	}
	r.at = time.Now()
	r.listed, r.listFlaw = parseList(r.record.Data[names.Scrapers], r.at)
	r.inSecret = r.listed.find(r.secret.Data[corev1.TLSCertKey])
	return &r, nil
}

// unread adds the cure for a missing object, since the signer may create none.
func unread(err error, kind, namespace, name string) error {
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%w; run `kubectl create %s %s --namespace=%s`", err, kind, name, namespace)
	}
	return err
}

// flaw says why no scraper could get in with the Secret's certificate, or returns "".
func (r *reading) flaw() string {
	certificate, key := r.secret.Data[corev1.TLSCertKey], r.secret.Data[corev1.TLSPrivateKeyKey]
	switch {
	case len(certificate) == 0:
		return "is missing"
	case r.inSecret == nil:
		return "is not listed, or has expired"
	case r.at.Before(r.inSecret.NotBefore):
		return "is not valid yet"
	case len(key) > maxKeyBytes:
		return "has too large a key"
	}
	// As strictly as Prometheus reads them.
	if _, err := tls.X509KeyPair(certificate, key); err != nil {
		return "has no key that fits"
	}
	return ""
}
