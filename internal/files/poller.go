package files

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Poller re-reads every watched value at an interval.
type Poller struct {
	interval time.Duration
	log      *slog.Logger
	reloads  *prometheus.CounterVec

	mu     sync.Mutex
	checks []func()
}

// NewPoller returns a Poller that does nothing until Run or Poll.
func NewPoller(interval time.Duration, log *slog.Logger, metrics prometheus.Registerer) *Poller {
	reloads := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "rbacgate_file_reloads_total",
		Help: "New versions of credential files, by result: loaded or rejected.",
	}, []string{"result"})
	metrics.MustRegister(reloads)
	reloads.WithLabelValues("loaded")
	reloads.WithLabelValues("rejected")
	return &Poller{interval: interval, log: log, reloads: reloads}
}

// Run polls until ctx ends.
func (p *Poller) Run(ctx context.Context) {
	ticker := time.NewTicker(p.interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			p.Poll()
		}
	}
}

// Poll checks every watched value once.
func (p *Poller) Poll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, check := range p.checks {
		check()
	}
}

// Each has every later poll call do, before the values that are watched after this call.
func (p *Poller) Each(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.checks = append(p.checks, do)
}

// ReadFunc reads a whole file, and makes the value being loaded depend on it.
type ReadFunc func(path string) ([]byte, error)

// Value is the last good result of a load function.
type Value[T any] struct {
	current atomic.Pointer[T]
	poll    func()
}

// Poll loads the value again if its files have changed. Calls must not overlap.
func (v *Value[T]) Poll() { v.poll() }

// Get returns the current value. It is safe for concurrent use.
func (v *Value[T]) Get() T { return *v.current.Load() }

// Watch calls load now, and again whenever a file that it read through its
// ReadFunc changes. If the first load fails, so does Watch. A later failure
// keeps the last good value and is logged once, under name.
//
// Loads never overlap, so one may end by publishing its result elsewhere. It
// must not call Watch.
func Watch[T any](p *Poller, name string, load func(read ReadFunc) (T, error)) (*Value[T], error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	value, err := Load(p, name, load)
	if err == nil {
		p.checks = append(p.checks, value.Poll)
	}
	return value, err
}

// Load is Watch for a value that may be dropped before p ends. Its owner polls it.
func Load[T any](p *Poller, name string, load func(read ReadFunc) (T, error)) (*Value[T], error) {
	value := &Value[T]{}
	var seen []fileVersion
	attempt := func() error {
		seen = seen[:0]
		loaded, err := load(func(path string) ([]byte, error) {
			data, version, err := readVersion(path)
			seen = append(seen, version)
			return data, err
		})
		if err == nil {
			value.current.Store(&loaded)
		}
		return err
	}
	if err := attempt(); err != nil {
		return nil, err
	}
	value.poll = func() {
		if !slices.ContainsFunc(seen, fileVersion.outdated) {
			return
		}
		if err := attempt(); err != nil {
			p.reloads.WithLabelValues("rejected").Inc()
			p.log.Warn("keeping the last good version", "file", name, "error", err)
			return
		}
		p.reloads.WithLabelValues("loaded").Inc()
		p.log.Info("reloaded", "file", name)
	}
	return value, nil
}

// fileVersion identifies a file's content, or the reason it cannot be read.
type fileVersion struct {
	path    string
	sum     [sha256.Size]byte
	failure string
}

func readVersion(path string) ([]byte, fileVersion, error) {
	data, err := Read(path)
	return data, fileVersion{path: path, sum: sha256.Sum256(data), failure: fmt.Sprint(err)}, err
}

func (v fileVersion) outdated() bool {
	_, now, _ := readVersion(v.path)
	return now != v
}
