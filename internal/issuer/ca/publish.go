package ca

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"

	"github.com/rbacgate/rbacgate/internal/issuer"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

// Several, so that a namespace with a slow admission webhook holds up no other.
const publishers = 4

// digest stands for a ConfigMap's bundle, whose size its owner chooses. That of no bundle is zero.
type digest [sha256.Size]byte

func digestOf(text string) digest {
	if text == "" {
		return digest{}
	}
	return sha256.Sum256([]byte(text))
}

// publisher copies the record into the ConfigMaps of that name in other namespaces.
type publisher struct {
	client        *kube.Client
	home          string // the record's namespace
	recordChanged func()
	log           *slog.Logger
	errors        prometheus.Counter
	watch         *kube.Watcher[configMap]
	queue         workqueue.TypedRateLimitingInterface[string] // of namespaces

	mu   sync.Mutex
	held map[string]digest // by namespace, as last seen; it only says where to look
}

func newPublisher(loop *issuer.Loop, home string, recordChanged func(), log *slog.Logger) *publisher {
	p := &publisher{
		client: loop.Client(), home: home, recordChanged: recordChanged, log: log, errors: loop.Errors("publish"),
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, 5*time.Minute)),
	}
	p.watch = &kube.Watcher[configMap]{
		Client: p.client, Path: "/api/v1/configmaps" + byName,
		Load: p.load, Changed: p.changed, Resumed: p.checkAll, Failed: loop.WatchFailed("configmaps"),
	}
	return p
}

func (p *publisher) run(ctx context.Context) {
	var tasks sync.WaitGroup
	for range publishers {
		tasks.Go(func() {
			for namespace, shutDown := p.queue.Get(); !shutDown; namespace, shutDown = p.queue.Get() {
				p.process(ctx, namespace)
				p.queue.Done(namespace)
			}
		})
	}
	p.watch.Run(ctx)
	p.queue.ShutDown()
	tasks.Wait()
}

func (p *publisher) digest(c *configMap) digest {
	if c.Metadata.Namespace == p.home {
		return digestOf(parseBundle(c.Data[names.CABundleKey]).String())
	}
	return digestOf(c.Data[names.CABundleKey])
}

func (p *publisher) load(ctx context.Context) (string, error) {
	held := map[string]digest{}
	version, err := kube.List(ctx, p.client, p.watch.Path, func(c *configMap) { held[c.Metadata.Namespace] = p.digest(c) })
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.held = held
	}
	return version, err
}

func (p *publisher) changed(c *configMap, deleted bool) {
	namespace := c.Metadata.Namespace
	p.mu.Lock()
	if p.held[namespace] = p.digest(c); deleted {
		delete(p.held, namespace)
	}
	differs := p.held[namespace] != p.held[p.home]
	p.mu.Unlock()
	if namespace == p.home {
		p.checkAll()
	} else if differs {
		p.queue.Add(namespace)
	}
}

func (p *publisher) checkAll() {
	p.recordChanged()
	for _, namespace := range p.stale() {
		p.queue.Add(namespace)
	}
}

// stale returns the namespaces whose copy differs from the record, if that holds anything.
func (p *publisher) stale() (namespaces []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for namespace, held := range p.held {
		if want := p.held[p.home]; held != want && want != (digest{}) {
			namespaces = append(namespaces, namespace)
		}
	}
	return namespaces
}

func (p *publisher) process(ctx context.Context, namespace string) {
	if !p.watch.Up() {
		return // checkAll follows when it is up
	}
	switch err := p.publish(ctx, namespace); {
	case err == nil, apierrors.IsNotFound(err), ctx.Err() != nil:
		p.queue.Forget(namespace)
	case apierrors.IsConflict(err):
		p.queue.AddRateLimited(namespace)
	default:
		p.errors.Inc()
		if p.queue.NumRequeues(namespace) == 0 {
			p.log.Warn("cannot write the CA to a ConfigMap; if it is immutable or full, create it again empty",
				"namespace", namespace, "name", names.CA, "error", err)
		}
		p.queue.AddRateLimited(namespace)
	}
}

// publish reads the record after the copy, so that an older bundle never
// replaces a newer one. An empty record leaves the copy as it is.
func (p *publisher) publish(ctx context.Context, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var target, record configMap
	if err := p.client.Get(ctx, configMapPath(namespace), &target); err != nil {
		return err
	}
	if err := p.client.Get(ctx, configMapPath(p.home), &record); err != nil {
		return err
	}
	want := parseBundle(record.Data[names.CABundleKey]).String()
	if want == "" || want == target.Data[names.CABundleKey] {
		return nil
	}
	return patchData(ctx, p.client, configMapPath(namespace), target.Metadata, map[string]string{names.CABundleKey: want})
}
