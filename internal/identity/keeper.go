package identity

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
)

const (
	// remindEvery is how often a fault that needs a person is logged again.
	remindEvery = time.Hour
	// dropSpread is the time over which the gates of a CA that was dropped renew.
	dropSpread = time.Minute
	// dropRetry is what a signer that lags gets to take up the new CA.
	dropRetry = 5 * time.Minute
)

// keeper owns one certificate that the gate requests. Others may call certificate
// and wake; all the rest belongs to the goroutine of run, and so needs no lock.
type keeper struct {
	gate    *Identity
	request request
	// dir is nil to keep everything in memory.
	dir     *certdir.Store
	log     *slog.Logger
	results *prometheus.CounterVec

	current atomic.Pointer[certificate]
	woken   chan struct{}

	// saved is the certificate that the directory last shared with the gate, and
	// unsaved says that the current one is yet to be written there.
	saved   *certificate
	unsaved bool
	// removed says that someone has deleted the current one's file.
	removed bool
	// foreign says that the directory has held a certificate that is not this gate's.
	foreign bool
	// misses counts the certificates that did not chain to bundle, the signer's latest.
	bundle *x509.CertPool
	misses int

	renewal
	badFile, stranded reminder
}

func newKeeper(gate *Identity, request request, results *prometheus.CounterVec) *keeper {
	k := &keeper{
		gate: gate, request: request, dir: gate.options.dir(), log: gate.log.With("usage", string(request.usage)),
		results: results.MustCurryWith(prometheus.Labels{"usage": string(request.usage)}), woken: make(chan struct{}, 1),
	}
	k.afterError.Backoff = kube.Backoff{First: time.Second, Max: time.Minute}
	k.afterRejection.Backoff = kube.Backoff{First: 5 * time.Second, Max: 30 * time.Minute}
	for _, result := range []string{resultIssued, resultDenied, resultFailed, resultError} {
		k.results.WithLabelValues(result)
	}
	return k
}

// certificate returns the best so far, good or not, or nil. A nil keeper has none.
func (k *keeper) certificate() *certificate {
	if k == nil {
		return nil
	}
	return k.current.Load()
}

func (k *keeper) wake() {
	select {
	case k.woken <- struct{}{}:
	default:
	}
}

// run reconciles when woken, as it is at every poll. That is also how it notices a
// stepped clock or a suspended machine, which a timer would not.
func (k *keeper) run(ctx context.Context) {
	defer k.hangUp()
	k.pending = k.resume()
	for ctx.Err() == nil {
		pause := k.reconcile(ctx)
		select {
		case <-ctx.Done():
		case <-k.woken:
		case <-time.After(pause):
		}
	}
}

// reconcile looks at the world as it is, takes the next step towards a good
// certificate, and says when to look again at the latest. It never waits for
// the network.
func (k *keeper) reconcile(ctx context.Context) time.Duration {
	if k.call.ended() && ctx.Err() == nil {
		k.conclude()
	}
	k.takeStock()
	k.heedBundle()

	reason := k.due()
	if reason == nil {
		k.hangUp() // a good one came from elsewhere
		return time.Until(k.certificate().nextRenewal())
	}
	if k.call != nil {
		return remindEvery
	}
	api, as, err := k.gate.clientToRequest(k.request.usage)
	if err != nil {
		k.reportStranded(reason, err)
		return remindEvery
	}
	k.stranded.clear()
	if pause := k.pause(api); pause > 0 {
		return pause
	}
	k.ask(ctx, api, as, reason)
	return remindEvery
}

var (
	errAging   = errors.New("it is due for renewal")
	errRemoved = errors.New("its file was removed")
	errDropped = errors.New("its CA is not in the signer's bundle")
)

// due says why a new certificate is needed now, or returns nil. A reason that is
// not the certificate's problem leaves it in use, and the gate ready.
func (k *keeper) due() error {
	switch current := k.certificate(); {
	case current.problem() != nil:
		return current.problem()
	case k.removed:
		return errRemoved
	case !time.Now().Before(current.renewAt):
		return errAging
	case !time.Now().Before(current.nextRenewal()):
		return errDropped
	default:
		return nil
	}
}

// heedBundle brings the renewal forward if scrapers no longer trust the certificate. The
// first answer may come from a signer that still has the old CA, so it asks twice for
// each bundle, and no more. A wrong bundle costs two renewals, and nothing else.
func (k *keeper) heedBundle() {
	current, bundle := k.certificate(), k.gate.signerCAs.Load()
	if current == nil || bundle == nil || current.heeded == bundle || k.request.signer != names.OwnSigner {
		return
	}
	if bundle != k.bundle {
		k.bundle, k.misses = bundle, 0
	}
	current.heeded, current.replaceAt = bundle, time.Time{}
	err := chainsTo(bundle, current.pair)
	if err == nil {
		return
	}
	switch k.misses++; k.misses {
	case 1:
		wait := rand.N(dropSpread) //nolint:gosec // jitter
		current.replaceAt = time.Now().Add(wait)
		k.log.Info("the certificate does not chain to the signer's bundle, and will be renewed", "error", err, "wait", wait.Round(time.Millisecond))
	case 2:
		current.replaceAt = time.Now().Add(dropRetry)
		k.log.Warn("the new certificate does not chain to the signer's bundle either, and will be renewed once more", "error", err, "wait", dropRetry)
	default:
		k.log.Warn("the new certificate does not chain to the signer's bundle either, and stays in use", "error", err, "renews", current.renewAt,
			"fix", "see that every signer uses a CA that is in "+names.CABundleKey+", then restart this gate")
	}
}

// takeStock judges the certificate in use by today's CA, and brings it and the
// directory into agreement. It goes by what is there, not by what has changed.
func (k *keeper) takeStock() {
	k.certificate().judge(k.request, k.gate.clusterCA())
	if k.dir == nil {
		return
	}
	// A bad file is left for one round, in case someone is still writing it.
	wasUnsaved := k.unsaved
	if err := k.readStored(); err == nil {
		k.badFile.clear()
	} else if k.badFile.due(err.Error()) {
		k.log.Warn("ignoring the stored certificate", "error", err)
	}
	if wasUnsaved && k.unsaved && k.save(k.certificate()) == nil {
		k.log.Info("saved the certificate that was only in memory")
	}
}

// readStored takes up the stored certificate, unless it is worse than the current one.
func (k *keeper) readStored() error {
	current := k.certificate()
	pair, err := k.dir.Load(k.request.usage, files.Read)
	// A removal may be deliberate, so the key is replaced rather than written back.
	// A directory that went whole is left alone.
	missing := errors.Is(err, fs.ErrNotExist)
	if k.removed = missing && current != nil && !k.unsaved && k.dir.Exists(); missing {
		return nil
	}
	if err == nil {
		err = k.request.foreign(pair.Leaf)
		k.foreign = k.foreign || err != nil
	}
	switch {
	case err != nil:
		k.unsaved = current != nil
		return err
	case current.is(pair):
		k.unsaved = false
		return nil
	case k.unsaved && k.saved.is(pair): // the one that a renewal failed to overwrite
		return nil
	}

	stored := storedCertificate(pair)
	if stored.judge(k.request, k.gate.clusterCA()); stored.worth() < current.worth() {
		// The file stays, since its CA may be about to arrive.
		return fmt.Errorf("it is worse than the one in use: %w", stored.problem())
	}
	k.saved, k.unsaved = stored, false
	k.use(stored)
	if problem := stored.problem(); problem != nil {
		k.log.Warn("using the stored certificate until there is a better one", "problem", problem)
	} else {
		k.log.Info("using the stored certificate", "expires", pair.Leaf.NotAfter, "renews", stored.renewAt)
	}
	return nil
}

func (k *keeper) use(c *certificate) {
	k.current.Store(c)
	k.gate.wake() // the serving certificate may be waiting for the client certificate
}

// save leaves the pending key if it fails, so that a restart fetches the same certificate again.
func (k *keeper) save(c *certificate) error {
	if k.dir == nil {
		return nil
	}
	err := k.dir.Save(k.request.usage, c.pair)
	if k.unsaved = err != nil; k.unsaved {
		return err
	}
	k.saved = c
	if key, err := k.dir.PendingKey(k.request.usage); err == nil && pki.IsKeyOf(key, c.pair.Leaf) {
		return k.dir.DropPendingKey(k.request.usage)
	}
	return nil
}

func (k *keeper) reportStranded(reason, err error) {
	if !k.stranded.due(err.Error()) {
		return
	}
	log := k.log.With("reason", reason, "error", err, "fix", k.gate.options.bootstrapFix())
	if current := k.certificate(); current != nil && current.lapsed() != nil {
		log.Error("the certificate has expired, and the gate cannot renew it by itself")
	} else {
		log.Warn("cannot request a certificate yet")
	}
}

// reminder keeps a fault that lasts from being logged at every look.
type reminder struct {
	fault string
	at    time.Time
}

// due reports whether to log fault now.
func (r *reminder) due(fault string) bool {
	if fault == r.fault && time.Since(r.at) < remindEvery {
		return false
	}
	*r = reminder{fault, time.Now()}
	return true
}

func (r *reminder) clear() { *r = reminder{} }
