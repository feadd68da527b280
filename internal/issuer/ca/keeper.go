package ca

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/issuer/policy"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

const (
	// The CA is read this often even if no change is seen, which notices expiry.
	refreshPeriod = time.Minute
	// The last reading stands while the CA cannot be read for this long, and no longer, since it may have been withdrawn.
	patience = 30 * time.Second
)

// Config is all required.
type Config struct {
	Client *kube.Client
	// Namespace has the Secret and the record. Whoever can write either decides what scrapers trust.
	Namespace string
	Log       *slog.Logger
	// Errors has the label operation.
	Errors *prometheus.CounterVec
}

// Keeper holds the CA as it was last read.
type Keeper struct {
	config    Config
	errors    prometheus.Counter
	publisher *publisher

	authority atomic.Pointer[authority]
	outdated  chan struct{} // the Secret or the record may have changed

	// Only Run's own goroutine uses these.
	lastCA      *x509.Certificate // the last that signed, here or by the record
	unreadSince time.Time
}

// New returns a keeper that the caller must run.
func New(config Config) *Keeper {
	k := &Keeper{config: config, errors: config.Errors.WithLabelValues("ca"), outdated: make(chan struct{}, 1)}
	k.authority.Store(&authority{state: stateUnknown, err: errors.New("the CA has not been read yet")})
	k.publisher = newPublisher(config, k.refreshSoon)
	return k
}

// Err says why nothing can be signed now, with the cure. It does no I/O.
func (k *Keeper) Err() error {
	_, err := k.authority.Load().usable(time.Now())
	return err
}

// Sign returns a serving certificate in PEM.
func (k *Keeper) Sign(grant policy.Grant) ([]byte, error) {
	now := time.Now()
	ca, err := k.authority.Load().usable(now)
	if err != nil {
		return nil, err
	}
	return sign(ca, grant, now)
}

// Run keeps and publishes the CA until ctx ends. It calls changed once it has
// first looked for the CA, and then whenever the CA or Err changes.
func (k *Keeper) Run(ctx context.Context, changed func()) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { k.config.watchSecret(ctx, k.config.Namespace, names.CA, k.refreshSoon) })
	tasks.Go(func() { k.publisher.run(ctx) })
	for failures := 0; ; {
		delay := refreshPeriod
		if k.refresh(ctx, changed) {
			failures = 0
		} else {
			delay = kube.Backoff{First: 100 * time.Millisecond, Max: 10 * time.Second}.Delay(failures)
			failures++
		}
		select {
		case <-ctx.Done():
			return
		case <-k.outdated:
		case <-time.After(delay):
		}
	}
}

func (k *Keeper) refreshSoon() {
	select {
	case k.outdated <- struct{}{}:
	default:
	}
}

// refresh reads the CA again, and reports whether the API server gave a clear answer.
func (k *Keeper) refresh(ctx context.Context, changed func()) bool {
	limited, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found := k.establish(limited)
	if apierrors.IsConflict(found.err) || ctx.Err() != nil {
		return false
	}
	if found.state == stateUnknown {
		k.errors.Inc()
	}
	if !found.unread {
		k.unreadSince = time.Time{}
	} else if k.unreadSince = cmp.Or(k.unreadSince, time.Now()); time.Since(k.unreadSince) < patience && k.Err() == nil {
		k.config.Log.Warn("cannot read the CA; will try again", "error", found.err)
		return false
	}
	switch old := k.authority.Swap(&found); {
	case found.err != nil && fmt.Sprint(old.err) != found.err.Error():
		k.config.Log.Error("cannot sign", "state", found.state, "error", found.err)
		changed()
	case found.err == nil && (old.err != nil || !old.ca.Leaf.Equal(found.ca.Leaf)):
		k.announce(found.ca.Leaf)
		changed()
	}
	return found.state != stateUnknown
}

func (k *Keeper) announce(current *x509.Certificate) {
	describe := func(ca *x509.Certificate) []any {
		return []any{"subject", ca.Subject.String(), "sha256", fmt.Sprintf("%x", sha256.Sum256(ca.Raw)), "expires", ca.NotAfter}
	}
	if last := k.lastCA; last != nil && !last.Equal(current) && time.Now().Before(last.NotAfter) {
		k.config.Log.Warn("a CA that has not expired was replaced; if nobody meant that, restore the Secret from its backup", describe(last)...)
	}
	k.lastCA = current
	k.config.Log.Info("signing with the CA", describe(current)...)
}
