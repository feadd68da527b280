package ca

import (
	"context"
	"crypto/sha256"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"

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
	config        Config
	recordChanged func()
	errors        prometheus.Counter
	watch         *kube.Watcher[corev1.ConfigMap]
	queue         workqueue.TypedRateLimitingInterface[string] // of namespaces

	mu   sync.Mutex
	held map[string]digest // by namespace, as last seen; it only says where to look
}

func newPublisher(config Config, recordChanged func()) *publisher {
	p := &publisher{
		config: config, recordChanged: recordChanged, errors: config.Errors.WithLabelValues("publish"),
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, 5*time.Minute)),
	}
	p.watch = &kube.Watcher[corev1.ConfigMap]{
		Client: p.config.Client, Path: only("/api/v1/configmaps", names.CA),
		Load: p.load, Changed: p.changed, Resumed: p.checkAll, Failed: config.watchFailed("configmaps"),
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

// published is all of the record that is copied. The keeper reports its flaws.
func published(record *corev1.ConfigMap) string {
	cas, _ := parseBundle(record.Data[names.CABundleKey])
	return cas.String()
}

func (p *publisher) digest(c *corev1.ConfigMap) digest {
	if c.Namespace == p.config.Namespace {
		return digestOf(published(c))
	}
	return digestOf(c.Data[names.CABundleKey])
}

func (p *publisher) load(ctx context.Context) (string, error) {
	held := map[string]digest{}
	version, err := kube.List(ctx, p.config.Client, p.watch.Path, func(c *corev1.ConfigMap) { held[c.Namespace] = p.digest(c) })
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.held = held
	}
	return version, err
}

func (p *publisher) changed(c *corev1.ConfigMap, deleted bool) {
	namespace := c.Namespace
	p.mu.Lock()
	if p.held[namespace] = p.digest(c); deleted {
		delete(p.held, namespace)
	}
	differs := p.held[namespace] != p.held[p.config.Namespace]
	p.mu.Unlock()
	if namespace == p.config.Namespace {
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
		if want := p.held[p.config.Namespace]; held != want && want != (digest{}) {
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
			p.config.Log.Warn("cannot write the CA to a ConfigMap; if it is immutable or full, create it again empty",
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
	var target, record corev1.ConfigMap
	if err := p.config.Client.Get(ctx, configMapPath(namespace), &target); err != nil {
		return err
	}
	if err := p.config.Client.Get(ctx, configMapPath(p.config.Namespace), &record); err != nil {
		return err
	}
	want := published(&record)
	if want == "" || want == target.Data[names.CABundleKey] {
		return nil
	}
	return p.config.Client.PatchData(ctx, configMapPath(namespace), target.ResourceVersion, map[string]string{names.CABundleKey: want})
}
