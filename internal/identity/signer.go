package identity

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
	"github.com/rbacgate/rbacgate/internal/scraper"
)

// refusedFor is how long the API server must answer nothing but 401 or 403 before the gate
// believes that its credential or right is gone. One that is starting says the same for a moment.
const refusedFor = 5 * time.Minute

// Signer follows the signer's own ConfigMap, which says whose certificates are the
// scraper's, and which CAs scrapers trust. It is a Source.
//
// Only the namespace that the operator has named is believed: anyone can make a
// ConfigMap of that name in another. The list is also kept in the certificate directory,
// for a start during an outage. That copy is believed only until the API server answers,
// and only for the namespace that it came from. The CAs are not kept, since all they
// can do is bring a renewal forward, and that takes the API server anyway.
type Signer struct {
	// Scrapers is the list as it was last read.
	Scrapers scraper.List

	gate      *Identity
	namespace string
	log       *slog.Logger
	up        prometheus.Gauge
	down      reminder
	// refusedSince is zero unless the last answer was 401 or 403, or the gate had no certificate to ask with.
	refusedSince time.Time
	// bundleText is what gate.signerCAs was made of.
	bundleText string

	// dir is nil to keep the list in memory alone.
	dir *certdir.Store
	mu  sync.Mutex
	// listText is what Scrapers was made of. It is nil until the API server has answered.
	listText *string
	unsaved  reminder
}

// NewSigner returns one that has the stored list, or nil if the gate has no use for one.
func NewSigner(gate *Identity, poller *files.Poller, metrics prometheus.Registerer) *Signer {
	namespace := gate.options.SignerNamespace
	if namespace == "" || gate.access.Load() == nil {
		return nil
	}
	s := &Signer{
		gate: gate, namespace: namespace, dir: gate.options.dir(), log: gate.log.With("configmap", namespace+"/"+names.CA),
		up: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "rbacgate_signer_watch_up",
			Help: "1 while the gate follows the signer's ConfigMap, and so would learn of a revocation.",
		}),
	}
	metrics.MustRegister(s.up)
	if s.dir != nil {
		s.restore()
		poller.Each(s.mend)
	}
	return s
}

func (s *Signer) restore() {
	switch text, err := s.dir.Scrapers(s.namespace).Load(); {
	case err == nil:
		s.log.Info("using the stored list of scrapers' certificates", "certificates", s.list(text))
	case !errors.Is(err, fs.ErrNotExist):
		s.log.Warn("ignoring the stored list of scrapers' certificates", "error", err)
	}
}

// watch lists first, since a watch says nothing of a ConfigMap that is gone. That read
// is of the latest version, so no API server that lags can bring back an older list.
func (s *Signer) watch(ctx context.Context, api *kube.Client, timeout time.Duration, read func()) error {
	path := configMapPath(s.namespace, names.CA)
	var found configMap
	version, err := kube.List(ctx, api, path, func(object *configMap) { found = *object })
	if err != nil {
		return err
	}
	s.set(found.Data)
	s.up.Set(1)
	s.down.clear()
	s.refusedSince = time.Time{}
	read()
	_, err = kube.Watch(ctx, api, path, version, timeout, func(object *configMap, deleted bool) bool {
		if deleted {
			object.Data = nil
		}
		s.set(object.Data)
		return true
	})
	return err
}

// failed keeps the list through an outage. A gate that has lost its credential or right would
// never hear of a revocation, so it drops the list, and the stored one.
func (s *Signer) failed(err error) {
	s.up.Set(0)
	log, fault := s.log.With("error", err), "unreachable"
	s.refusedSince = cmp.Or(s.refusedSince, time.Now())
	switch {
	case apierrors.IsForbidden(err):
		log, fault = log.With("fix", "let this user list and watch that ConfigMap, as rbacgate's manifests do"), "forbidden"
	case apierrors.IsUnauthorized(err), errors.Is(err, errMissing):
		log, fault = log.With("fix", "give the gate a credential that the API server accepts"), "unauthorized"
	default:
		s.refusedSince = time.Time{}
	}
	if !s.refusedSince.IsZero() && time.Since(s.refusedSince) >= refusedFor {
		s.setScrapers("")
		if s.down.due("dropped") {
			log.Warn("may not read the signer's ConfigMap, so no scraper's certificate is admitted")
		}
	} else if s.down.due(fault) {
		log.Warn("cannot watch the signer's ConfigMap, so the list of scrapers' certificates stays as it is")
	}
}

func (s *Signer) set(data map[string]string) {
	s.setScrapers(data[names.Scrapers])
	if text := data[names.CABundleKey]; text != s.bundleText {
		// The signer reports a bundle's faults.
		if bundle, err := pki.ParseBundle([]byte(text)); err == nil {
			s.bundleText = text
			s.gate.signerCAs.Store(bundle.Pool())
			s.gate.wake()
		}
	}
}

func (s *Signer) setScrapers(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listText != nil && *s.listText == text {
		return
	}
	s.listText = &text
	count := s.list(text)
	if s.dir != nil {
		s.save()
	}
	s.log.Info("loaded the list of scrapers' certificates", "certificates", count)
}

// list puts text in force. What cannot be read is not listed, so no fault keeps an older list alive.
func (s *Signer) list(text string) (count int) {
	bundle, err := pki.ParseBundle([]byte(text))
	if err == nil {
		err = bundle.Warning
	}
	if err != nil && strings.TrimSpace(text) != "" {
		s.log.Warn("the list of scrapers' certificates has faults", "error", err)
	}
	s.Scrapers.Set(bundle.Certificates)
	return len(bundle.Certificates)
}

// mend saves the list again if the file differs. A directory that was removed whole is not brought back.
func (s *Signer) mend() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listText != nil && s.dir.Exists() {
		s.save()
	}
}

func (s *Signer) save() {
	if err := s.dir.Scrapers(s.namespace).Save(*s.listText); err != nil && s.unsaved.due("unsaved") {
		s.log.Warn("cannot save the list of scrapers' certificates for a start during an outage", "error", err)
	}
}
