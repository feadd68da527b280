package ca

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/issuer"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

const (
	callTimeout = 15 * time.Second
	// The CA is read this often even if no change is seen, which notices expiry.
	refreshPeriod = time.Minute
	// The last reading stands while the CA cannot be read for this long, and no longer, since it may have been withdrawn.
	patience = 30 * time.Second

	// RBAC allows a list or a watch of the one name only with this selector.
	byName = "?fieldSelector=metadata.name%3D" + names.CA
)

// signer is the loop's issuer.Issuer.
type signer struct {
	loop      *issuer.Loop
	namespace string
	log       *slog.Logger
	errors    prometheus.Counter
	publisher *publisher

	authority atomic.Pointer[authority]
	outdated  chan struct{} // the Secret or the record may have changed

	// Only refresh uses these.
	lastCA      *x509.Certificate // that was ready
	unreadSince time.Time
}

// Run signs gates' requests until ctx ends, with the CA that is kept in namespace.
// It fails only at the start; what goes wrong later is reported and tried again.
func Run(ctx context.Context, config *rest.Config, namespace string, settings *issuer.Settings, log *slog.Logger) error {
	loop, err := issuer.NewLoop(config, settings, log)
	if err != nil {
		return err
	}
	s := &signer{loop: loop, namespace: namespace, log: log, errors: loop.Errors("ca"), outdated: make(chan struct{}, 1)}
	s.authority.Store(&authority{state: stateUnknown, err: issuer.ErrIssuerStarting})
	s.publisher = newPublisher(loop, namespace, s.refreshSoon, log)
	defer s.publisher.queue.ShutDown()
	loop.Metrics().MustRegister(newCollector(s))
	return loop.Run(ctx, s)
}

func (s *signer) Err() error {
	_, err := s.authority.Load().usable(time.Now())
	return err
}

func (s *signer) Issue(grant issuer.Grant) ([]byte, error) {
	now := time.Now()
	ca, err := s.authority.Load().usable(now)
	if err != nil {
		return nil, err
	}
	return issue(ca, grant, now)
}

func (s *signer) Run(ctx context.Context) {
	client, path := s.loop.Client(), secretsPath(s.namespace)+byName
	secrets := kube.Watcher[struct{}]{
		Client: client, Path: path, Failed: s.loop.WatchFailed("secrets"), Resumed: s.refreshSoon,
		Load:    func(ctx context.Context) (string, error) { return kube.List(ctx, client, path, func(*struct{}) {}) },
		Changed: func(*struct{}, bool) { s.refreshSoon() },
	}
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { secrets.Run(ctx) })
	tasks.Go(func() { s.publisher.run(ctx) })
	for failures := 0; ; {
		delay := refreshPeriod
		if s.refresh(ctx) {
			failures = 0
		} else {
			delay = kube.Backoff{First: 100 * time.Millisecond, Max: 10 * time.Second}.Delay(failures)
			failures++
		}
		select {
		case <-ctx.Done():
			return
		case <-s.outdated:
		case <-time.After(delay):
		}
	}
}

func (s *signer) refreshSoon() {
	select {
	case s.outdated <- struct{}{}:
	default:
	}
}

// refresh reads the CA again, and reports whether the API server gave a clear answer.
func (s *signer) refresh(ctx context.Context) bool {
	limited, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found := establish(limited, s.loop.Client(), s.namespace)
	if apierrors.IsConflict(found.err) || ctx.Err() != nil {
		return false
	}
	if found.state == stateUnknown {
		s.errors.Inc()
	}
	if !found.unread {
		s.unreadSince = time.Time{}
	} else if s.unreadSince = cmp.Or(s.unreadSince, time.Now()); time.Since(s.unreadSince) < patience && s.Err() == nil {
		s.log.Warn("cannot read the CA; will try again", "error", found.err)
		return false
	}
	switch old := s.authority.Swap(&found); {
	case found.err != nil && fmt.Sprint(old.err) != found.err.Error():
		s.log.Error("cannot sign", "state", found.state, "error", found.err)
		s.loop.IssuerChanged()
	case found.err == nil && (old.err != nil || !old.ca.Leaf.Equal(found.ca.Leaf)):
		leaf := found.ca.Leaf
		if last := cmp.Or(s.lastCA, found.earlier); last != nil && !last.Equal(leaf) && time.Now().Before(last.NotAfter) {
			s.log.Warn("a CA that has not expired was replaced; if nobody meant that, restore the Secret from its backup", describe(last)...)
		}
		s.lastCA = leaf
		s.log.Info("signing with the CA", describe(leaf)...)
		s.loop.IssuerChanged()
	}
	return found.state != stateUnknown
}

func describe(ca *x509.Certificate) []any {
	return []any{"subject", ca.Subject.String(), "sha256", fmt.Sprintf("%x", sha256.Sum256(ca.Raw)), "expires", ca.NotAfter}
}
