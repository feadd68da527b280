// Package rotation keeps one certificate current through the CSR API.
//
// client-go's certificate manager is not used: it drops a request and its key
// after 15 minutes, which rules out manual approval; it answers a denial with a
// new request every 32 seconds for ever; and it links every API group.
//
// A renewal saves a new key, submits a request named after it, waits, checks the
// answer, saves the pair and drops the pending key. Killed anywhere, it starts
// again from the saved key and finds the same request.
package rotation

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/kube"
)

// Config is what a Rotator needs.
type Config struct {
	Request Request
	// Store is nil to keep everything in memory.
	Store *certdir.Store
	// CA returns today's cluster CA, or nil. Call Reconsider when it changes.
	CA func() *x509.CertPool
	// Connect returns the client to ask with and, if that presents the gate's
	// own certificate, which. An error means that there is no credential; call
	// Reconsider when there may be one.
	Connect func() (*kube.Client, *Certificate, error)
	// NoCredentialFix is what a person can do when Connect fails.
	NoCredentialFix string
	// OnChange, if set, is called when Current has changed.
	OnChange func()
	// Results counts requests, by the labels usage and result.
	Results *prometheus.CounterVec
	Log     *slog.Logger
}

// Rotator holds the best certificate it has had, and replaces it when due.
type Rotator struct {
	config  Config
	log     *slog.Logger
	current atomic.Pointer[Certificate]
	woken   chan struct{}

	// mu is held across each read or write of the stored pair and its effect,
	// so that a poll cannot bring back the pair that a renewal just replaced.
	mu sync.Mutex
	// runnerUp was stored by someone else and is worse than current, though a
	// change of CA may yet make it better.
	runnerUp *Certificate
	unsaved  bool
	// foreign says that the directory held a certificate that is not this gate's.
	foreign bool
	// abandon ends the wait for a request.
	abandon context.CancelFunc
}

// New returns a Rotator with no certificate.
func New(config Config) *Rotator {
	r := &Rotator{
		config:  config,
		log:     config.Log.With("usage", string(config.Request.Usage)),
		woken:   make(chan struct{}, 1),
		abandon: func() {},
	}
	for _, result := range []string{resultIssued, resultDenied, resultFailed, resultError} {
		r.counter(result)
	}
	return r
}

// Current returns the best certificate so far, good or not, or nil. A nil
// Rotator has none.
func (r *Rotator) Current() *Certificate {
	if r == nil {
		return nil
	}
	return r.current.Load()
}

// Follow loads the stored certificate, and any that another process stores
// later. Nothing in the directory can make it fail: a bad file is logged.
func (r *Rotator) Follow(poller *files.Poller) {
	if r.config.Store == nil {
		return
	}
	first := true
	_, _ = files.Watch(poller, r.config.Store.Path(r.config.Request.Usage), func(read files.ReadFunc) (struct{}, error) {
		err := r.loadStored(read)
		if first && err != nil {
			r.log.Warn("ignoring the stored certificate", "error", err)
			err = nil
		}
		first = false
		return struct{}{}, err
	})
	// A file that is written and removed between two polls looks unchanged to Watch.
	poller.Each(r.noticeRemoval)
}

// noticeRemoval replaces the key rather than write it back, since a removal may be
// deliberate. A directory that went whole is left alone.
func (r *Rotator) noticeRemoval() {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, err := os.Stat(r.config.Store.Path(r.config.Request.Usage))
	if current := r.Current(); errors.Is(err, fs.ErrNotExist) && current != nil && !r.unsaved && r.config.Store.Exists() && !current.removed.Swap(true) {
		r.wake()
	}
}

func (r *Rotator) loadStored(read files.ReadFunc) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	current := r.Current()
	pair, err := r.config.Store.Load(r.config.Request.Usage, read)
	if err == nil {
		if current != nil && current.Pair.Leaf.Equal(pair.Leaf) {
			current.removed.Store(false)
			return nil
		}
		r.runnerUp, err = r.examine(pair, false)
		r.foreign = err != nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		r.unsaved = current != nil
		return err
	}
	r.choose()
	if r.runnerUp != nil {
		return fmt.Errorf("the stored certificate is worse than the one in use: %w", r.runnerUp.Problem())
	}
	return nil
}

// Reconsider takes account of a new CA or credential.
func (r *Rotator) Reconsider() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.choose()
}

// choose is called with mu held.
func (r *Rotator) choose() {
	ca := r.config.CA()
	r.Current().recheck(r.config.Request, ca)
	r.runnerUp.recheck(r.config.Request, ca)
	if stored := r.runnerUp; stored != nil && stored.worth() >= r.Current().worth() {
		r.unsaved = false
		r.use(stored)
		if problem := stored.Problem(); problem != nil {
			r.log.Warn("using the stored certificate until there is a better one", "problem", problem)
		} else {
			r.log.Info("using the stored certificate", "expires", stored.Pair.Leaf.NotAfter, "renews", stored.renewAt)
		}
		if stored.due() == nil {
			r.abandon()
		}
	}
	r.wake()
}

// examine fails only for a certificate that is not this gate's.
func (r *Rotator) examine(pair *tls.Certificate, justIssued bool) (*Certificate, error) {
	if err := r.config.Request.foreign(pair.Leaf); err != nil {
		return nil, err
	}
	c := &Certificate{Pair: pair, Issued: issueTime(pair.Leaf), checkedWith: r.config.CA(), wake: r.wake}
	if justIssued {
		c.Issued = time.Now()
	}
	c.renewAt = renewalTime(pair.Leaf, c.Issued)
	c.mismatch = r.config.Request.mismatch(pair, c.checkedWith, justIssued)
	return c, nil
}

// use is called with mu held.
func (r *Rotator) use(c *Certificate) {
	r.runnerUp = nil
	r.current.Store(c)
	if r.config.OnChange != nil {
		r.config.OnChange()
	}
}

// accept saves a newly issued certificate and starts to use it.
func (r *Rotator) accept(c *Certificate, request string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.save(c); err != nil {
		r.log.Warn("cannot save the certificate; carrying on from memory", "error", err)
	}
	r.use(c)
	r.log.Info("certificate issued", "csr", request, "expires", c.Pair.Leaf.NotAfter, "renews", c.renewAt)
}

// saveAgain makes up for a save that failed or a file that was damaged.
func (r *Rotator) saveAgain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unsaved && r.save(r.Current()) == nil {
		r.log.Info("saved the certificate that was only in memory")
	}
}

// save is called with mu held. If it fails the pending key stays, so that a
// restart fetches the same certificate again.
func (r *Rotator) save(c *Certificate) error {
	store, usage := r.config.Store, r.config.Request.Usage
	if store == nil {
		return nil
	}
	err := store.Save(usage, c.Pair)
	r.unsaved = err != nil
	if err != nil {
		return err
	}
	if pending, err := store.PendingKey(usage); err == nil && certifies(c, pending) {
		return store.DropPendingKey(usage)
	}
	return nil
}

func (r *Rotator) wake() {
	select {
	case r.woken <- struct{}{}:
	default:
	}
}

func (r *Rotator) counter(result string) prometheus.Counter {
	return r.config.Results.WithLabelValues(string(r.config.Request.Usage), result)
}
