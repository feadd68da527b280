package scraper

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
)

const (
	// A certificate is replaced after half of this. Some agents read a changed Secret only days later.
	lifetime = 60 * 24 * time.Hour
	// period is the time between rounds, and so the least that gates get to see a new
	// entry before any scraper can show it. The signer may not watch the Secret.
	period       = 5 * time.Second
	roundTimeout = 15 * time.Second
	// While the Secret's certificate still works, gates get longer, since one may be cut
	// off: this long at half its life, and less in proportion as its end nears.
	fullNotice = time.Hour
)

// Config is all required.
type Config struct {
	Client *kube.Client
	// Namespace has the list. Whoever can write that decides who reads the metrics.
	Namespace string
	Secret    types.NamespacedName
	Log       *slog.Logger
	// Errors has the label operation.
	Errors *prometheus.CounterVec
}

// Keeper fills the Secret, and renews what is in it.
type Keeper struct {
	config               Config
	secretPath, listPath string
	errors               prometheus.Counter
	expiry               prometheus.Gauge

	// made was offered to the list, and has not reached the Secret. Keeping it means
	// that a Secret which refuses every write costs one entry.
	made *tls.Certificate
}

// New returns a keeper that the caller must run.
func New(config Config) *Keeper {
	return &Keeper{
		config:     config,
		secretPath: "/api/v1/namespaces/" + config.Secret.Namespace + "/secrets/" + config.Secret.Name,
		listPath:   "/api/v1/namespaces/" + config.Namespace + "/configmaps/" + names.CA,
		errors:     config.Errors.WithLabelValues("scraper"),
		expiry: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "rbacgate_signer_scraper_certificate_expiration_timestamp_seconds",
			Help: "When the certificate in the scraper's Secret expires, or 0 while that holds none that is listed.",
		}),
	}
}

// Metrics reports when the Secret's certificate expires.
func (k *Keeper) Metrics() prometheus.Collector { return k.expiry }

// Run makes a round each period until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	for reported, more := "", true; more; more = kube.Sleep(ctx, period) {
		err := k.round(ctx)
		if err == nil || apierrors.IsConflict(err) || ctx.Err() != nil { // a conflict means that another writer came first
			reported = ""
			continue
		}
		k.errors.Inc()
		if err.Error() != reported {
			k.config.Log.Error("cannot keep the scraper's certificate", "error", err)
		}
		reported = err.Error()
	}
}

// round reads the Secret and the list, and writes at most one of them.
func (k *Keeper) round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	found, err := k.read(ctx)
	if err != nil {
		if apierrors.IsNotFound(err) {
			k.expiry.Set(0)
		}
		return err
	}
	var notice time.Duration
	flaw := found.flaw()
	if flaw != "" {
		k.expiry.Set(0)
	} else {
		k.expiry.Set(float64(found.inSecret.NotAfter.Unix()))
		if found.at.Before(halfway(found.inSecret)) {
			k.made = nil
			return nil
		}
		flaw = "is past half its life"
		notice = min(fullNotice, found.inSecret.NotAfter.Sub(found.at)/(lifetime/2/fullNotice))
	}
	switch {
	case k.made != nil && found.listed.find(pki.EncodeCertificates(k.made.Leaf)) != nil:
		if notice > 0 && age(k.made.Leaf, found.at) < notice {
			return nil
		}
		return k.deliver(ctx, found)
	case found.listed.tooSoon(found.at, notice):
		return nil
	}
	return k.list(ctx, found, "the Secret's certificate "+flaw)
}

func halfway(c *x509.Certificate) time.Time { return c.NotBefore.Add(c.NotAfter.Sub(c.NotBefore) / 2) }

// age is the time since a signer made c.
func age(c *x509.Certificate, now time.Time) time.Duration {
	return now.Sub(c.NotBefore.Add(pki.Backdate))
}

// list makes a certificate and adds it to the list.
func (k *Keeper) list(ctx context.Context, found *reading, reason string) (err error) {
	// It is kept even if the write seems to fail, since the reply may have been lost.
	k.made, err = pki.SelfSign(pki.Leaf{Subject: pkix.Name{CommonName: names.ScraperUser}, Usage: x509.ExtKeyUsageClientAuth, Lifetime: lifetime}, found.at)
	if err != nil {
		return err
	}
	data := map[string]string{names.Scrapers: found.listed.with(k.made.Leaf, found.inSecret).String()}
	if err := k.config.Client.PatchData(ctx, k.listPath, found.record.ResourceVersion, data); err != nil {
		return fmt.Errorf("writing %s in the ConfigMap %s/%s: %w", names.Scrapers, k.config.Namespace, names.CA, err)
	}
	if found.listFlaw != nil {
		k.config.Log.Warn("wrote the scraper's list again with only its usable certificates", "cause", found.listFlaw)
	}
	k.config.Log.Info("listed a new certificate for the scraper", "sha256", fingerprint(k.made.Leaf), "reason", reason)
	return nil
}

// deliver puts what was made in the Secret.
func (k *Keeper) deliver(ctx context.Context, found *reading) error {
	certificate, key, err := pki.EncodeKeyPair(k.made)
	if err != nil {
		return err
	}
	data := map[string][]byte{corev1.TLSCertKey: certificate, corev1.TLSPrivateKeyKey: key}
	if err := k.config.Client.PatchData(ctx, k.secretPath, found.secret.ResourceVersion, data); err != nil {
		return fmt.Errorf("writing the Secret %s (if it is immutable or full, create it again empty): %w", k.config.Secret, err)
	}
	leaf := k.made.Leaf
	k.made = nil
	k.expiry.Set(float64(leaf.NotAfter.Unix()))
	k.config.Log.Info("gave the scraper its new certificate", "secret", k.config.Secret.String(), "sha256", fingerprint(leaf), "expires", leaf.NotAfter)
	return nil
}

func fingerprint(c *x509.Certificate) string { return fmt.Sprintf("%x", sha256.Sum256(c.Raw)) }
