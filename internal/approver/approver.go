package approver

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/version"
)

type approver struct {
	settings *Settings
	config   *rest.Config
	client   *kube.Client
	log      *slog.Logger
	metrics  *metrics

	queue     *queue
	nodes     atomic.Pointer[nodeIndex]
	csrWatch  *watcher[csrObject]
	nodeWatch *watcher[nodeObject]
}

// Run decides gates' requests until ctx ends. It fails only at the start; an
// API server that is away or refuses it is logged and tried again.
func Run(ctx context.Context, config *rest.Config, settings *Settings, log *slog.Logger) error {
	a, err := newApprover(config, settings, log)
	if err != nil {
		return err
	}
	defer a.client.Close()
	if settings.healthAddress != "" {
		stop, err := a.serveHealth(ctx)
		if err != nil {
			return err
		}
		defer stop()
	}
	log.Info("approver started", "version", version.String(), "server", config.Host)
	var tasks sync.WaitGroup
	tasks.Go(func() { a.csrWatch.run(ctx) })
	tasks.Go(func() { a.nodeWatch.run(ctx) })
	for batch := a.queue.next(ctx); batch != nil; batch = a.queue.next(ctx) {
		a.examineAll(ctx, batch)
	}
	tasks.Wait()
	return nil
}

func newApprover(config *rest.Config, settings *Settings, log *slog.Logger) (*approver, error) {
	client, err := kube.New(config)
	if err != nil {
		return nil, err
	}
	a := &approver{settings: settings, config: config, client: client, log: log, queue: newQueue()}
	a.nodes.Store(newNodeIndex())
	a.csrWatch = &watcher[csrObject]{
		client: client, path: kube.CSRsPath, load: a.loadCSRs, changed: a.csrChanged, failed: a.watchFailed("certificatesigningrequests"),
	}
	a.nodeWatch = &watcher[nodeObject]{
		client: client, path: nodesPath, load: a.loadNodes, changed: a.nodeChanged, failed: a.watchFailed("nodes"),
	}
	a.metrics = newMetrics(a)
	return a, nil
}

func (a *approver) ready() bool { return a.csrWatch.up.Load() && a.nodeWatch.up.Load() }

func (a *approver) watchFailed(resource string) func(error) {
	return func(err error) {
		a.metrics.errors.WithLabelValues(operationWatch).Inc()
		a.log.Warn("cannot watch; will list again", "resource", resource, "error", err)
	}
}

func (a *approver) loadCSRs(ctx context.Context) (string, error) {
	a.queue.wakeAll() // finds those that were decided or deleted unseen
	return list(ctx, a.client, kube.CSRsPath, func(csr *csrObject) { a.csrChanged(csr, false) })
}

func (a *approver) csrChanged(csr *csrObject, deleted bool) {
	name := csr.Metadata.Name
	// The API server does not limit a CSR's name, and a gate's is never this long.
	if who, ours := a.settings.requesterOf(csr); ours && !deleted && len(name) <= validation.DNS1123SubdomainMaxLength {
		if a.settings.distrusts(who, &csr.Spec) {
			who.node = "" // or any pod that may make requests could crowd out its node's gate
		}
		a.queue.add(name, who.node)
	} else {
		a.queue.remove(name)
	}
}

// loadNodes replaces the index only when the list is complete: a part of it
// would make the missing Nodes' addresses look free.
func (a *approver) loadNodes(ctx context.Context) (string, error) {
	index := newNodeIndex()
	listed, err := list(ctx, a.client, nodesPath, func(object *nodeObject) { index.set(object.node()) })
	if err != nil {
		return "", err
	}
	a.nodes.Store(index)
	a.queue.wakeAll()
	return listed, nil
}

func (a *approver) nodeChanged(object *nodeObject, deleted bool) {
	index := a.nodes.Load()
	if deleted {
		index.remove(object.Metadata.Name)
	} else if !index.set(object.node()) {
		return
	}
	a.queue.nodeChanged(object.Metadata.Name)
}
