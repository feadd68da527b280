package issuer

import (
	"context"
	"log/slog"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/version"
)

const (
	workers = 8

	// A pending request is looked at this often even if nothing is seen to change,
	// which notices the API server's addresses and keeps its Event alive.
	recheckPeriod = 10 * time.Minute
	// Requests that a full queue left out are listed at most this often.
	refillPeriod = 5 * time.Second
	// When one request cannot be decided, many cannot. The metric counts them all.
	warningPeriod = 10 * time.Second
)

// Loop watches certificate requests and Nodes, and answers the requests.
type Loop struct {
	settings *Settings
	host     string
	client   *kube.Client
	issuer   Issuer // nil in the approver
	log      *slog.Logger
	warnings rate.Sometimes
	metrics  *metrics

	queue     *queue
	nodes     atomic.Pointer[nodeIndex]
	cluster   clusterReader
	csrWatch  *kube.Watcher[kube.CSR]
	nodeWatch *kube.Watcher[kube.Node]
}

// Run is the approver. It decides gates' requests until ctx ends.
func Run(ctx context.Context, config *rest.Config, settings *Settings, log *slog.Logger) error {
	l, err := NewLoop(config, settings, log)
	if err != nil {
		return err
	}
	return l.Run(ctx, nil)
}

// NewLoop returns a loop that the caller must run.
func NewLoop(config *rest.Config, settings *Settings, log *slog.Logger) (*Loop, error) {
	client, err := kube.New(config)
	if err != nil {
		return nil, err
	}
	l := &Loop{settings: settings, host: config.Host, client: client, log: log, queue: newQueue()}
	l.warnings.Interval = warningPeriod
	l.nodes.Store(newNodeIndex())
	l.csrWatch = &kube.Watcher[kube.CSR]{
		Client: client, Path: kube.CSRsPath, Load: l.loadCSRs, Failed: l.WatchFailed("certificatesigningrequests"), Resumed: l.resume,
		Changed: func(csr *kube.CSR, deleted bool) { l.observeCSR(csr, deleted, true) },
	}
	l.nodeWatch = &kube.Watcher[kube.Node]{
		Client: client, Path: kube.NodesPath, Load: l.loadNodes, Failed: l.WatchFailed("nodes"), Resumed: l.resume,
		Changed: l.nodeChanged,
	}
	l.cluster.read = func(ctx context.Context) (*clusterAddresses, error) {
		return readClusterAddresses(ctx, config, settings)
	}
	if settings.role == roleSigner {
		l.csrWatch.Path += "?fieldSelector=" + url.QueryEscape("spec.signerName="+names.OwnSigner)
		l.cluster.read = func(ctx context.Context) (*clusterAddresses, error) { return readServiceAddresses(ctx, client) }
	}
	l.metrics = newMetrics(l)
	return l, nil
}

// Run answers requests until ctx ends. The signer's loop needs an issuer. It fails
// only at the start; an API server that is away or refuses it is logged and tried again.
func (l *Loop) Run(ctx context.Context, issuer Issuer) error {
	l.issuer = issuer
	defer l.client.Close()
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer l.queue.ShutDown()
	if l.settings.healthAddress != "" {
		stop, err := l.serveHealth(ctx)
		if err != nil {
			return err
		}
		defer stop()
	}
	l.log.Info("started", "command", l.settings.role, "version", version.String(), "server", l.host)
	tasks.Go(func() { l.csrWatch.Run(ctx) })
	tasks.Go(func() { l.nodeWatch.Run(ctx) })
	tasks.Go(func() { l.refill(ctx) })
	if issuer != nil {
		tasks.Go(func() { issuer.Run(ctx) })
	}
	for range workers {
		tasks.Go(func() { l.work(ctx) })
	}
	for kube.Sleep(ctx, recheckPeriod) {
		l.queue.wake(func(key, *entry) bool { return true })
	}
	return nil
}

// Client is the loop's, for its issuer to share.
func (l *Loop) Client() *kube.Client { return l.client }

// Metrics are those on the health port.
func (l *Loop) Metrics() prometheus.Registerer { return l.metrics.registry }

// Errors counts the failures of one operation.
func (l *Loop) Errors(operation string) prometheus.Counter {
	return l.metrics.errors.WithLabelValues(operation)
}

// WatchFailed returns what reports a failure to watch the resource.
func (l *Loop) WatchFailed(resource string) func(error) {
	return func(err error) {
		l.Errors(operationWatch).Inc()
		l.log.Warn("cannot watch; will list again", "resource", resource, "error", err)
	}
}

// IssuerChanged has the requests that wait for the issuer looked at again.
func (l *Loop) IssuerChanged() {
	l.queue.wake(func(_ key, e *entry) bool { return e.deferred || e.verdict.reason == names.RuleCA })
}

func (l *Loop) resume() { l.queue.wake(func(_ key, e *entry) bool { return e.deferred }) }

func (l *Loop) ready() bool { return l.csrWatch.Up() && l.nodeWatch.Up() && l.issuerErr() == nil }

func (l *Loop) loadCSRs(ctx context.Context) (version string, err error) {
	err = l.queue.sweep(func() error {
		version, err = l.listCSRs(ctx)
		return err
	})
	return version, err
}

func (l *Loop) listCSRs(ctx context.Context) (string, error) {
	return kube.List(ctx, l.client, l.csrWatch.Path, func(csr *kube.CSR) {
		if _, ours := l.settings.requesterOf(csr); ours {
			l.observeCSR(csr, false, false)
		}
	})
}

func (l *Loop) observeCSR(csr *kube.CSR, deleted, justMade bool) {
	who, ours := l.settings.requesterOf(csr)
	if k := (key{who.owner(), csr.Metadata.Name}); ours && !deleted {
		l.queue.observe(k, csr.Metadata.ResourceVersion, justMade)
	} else {
		l.queue.forget(k, "")
	}
}

// refill finds the requests that were left out of the queue, as when a large
// Deployment starts while no signer runs.
func (l *Loop) refill(ctx context.Context) {
	wanted := false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if wanted = l.queue.hasRoomAgain() || wanted; wanted && l.csrWatch.Up() {
			_, err := l.listCSRs(ctx)
			if wanted = err != nil; wanted && ctx.Err() == nil {
				l.csrWatch.Failed(err)
			}
		}
	}, refillPeriod)
}

// loadNodes replaces the index only when the list is complete: a part of it
// would make the missing Nodes' addresses look free.
func (l *Loop) loadNodes(ctx context.Context) (string, error) {
	index := newNodeIndex()
	listed, err := kube.List(ctx, l.client, kube.NodesPath, func(object *kube.Node) { index.set(nodeOf(object)) })
	if err != nil {
		return "", err
	}
	old := l.nodes.Swap(index)
	l.wakeForNodes(func(name string) bool { return index.differs(old, name) })
	return listed, nil
}

func (l *Loop) nodeChanged(object *kube.Node, deleted bool) {
	index := l.nodes.Load()
	if deleted {
		index.remove(object.Metadata.Name)
	} else if !index.set(nodeOf(object)) {
		return
	}
	l.wakeForNodes(func(name string) bool { return name == object.Metadata.Name })
}

// wakeForNodes makes due the requests that come from, or conflict with, a Node that has changed.
func (l *Loop) wakeForNodes(changed func(name string) bool) {
	l.queue.wake(func(k key, e *entry) bool { return changed(k.owner.node) || changed(e.verdict.otherNode) })
}
