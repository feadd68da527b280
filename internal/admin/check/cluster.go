package check

import (
	"context"
	"net/url"
	"sync"
	"time"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

// cluster reads what the API server knows about gates.
type cluster struct {
	client  *kube.Client
	timeout time.Duration

	// Read only to explain a failure, and once however many gates fail.
	requests         cachedList[kube.CSR]
	bySubject        map[string][]kube.CSR
	indexed          sync.Once
	found            memo[error]
	lacking          memo[string]
	events           cachedList[kube.Event]
	nodes            cachedList[kube.Node]
	approver, signer controller
}

func newCluster(client *kube.Client, timeout time.Duration) *cluster {
	return &cluster{
		client: client, timeout: timeout,
		approver: controller{role: "approver", name: names.Approver}, signer: controller{role: "signer", name: names.Signer},
	}
}

func (c *cluster) get(ctx context.Context, path string, out any) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return c.client.Get(ctx, path, out)
}

func (c *cluster) create(ctx context.Context, path string, in, out any) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return c.client.Create(ctx, path, in, out)
}

// each passes on the items of the collection at path. It gives up once none has come for the timeout.
func each[T any](ctx context.Context, c *cluster, path string, take func(*T)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(c.timeout, func() { cancel(context.DeadlineExceeded) })
	defer stalled.Stop()
	_, err := kube.List(ctx, c.client, path, func(item *T) {
		stalled.Reset(c.timeout)
		take(item)
	})
	return err
}

func list[T any](ctx context.Context, c *cluster, path string) (all []T, err error) {
	err = each(ctx, c, path, func(item *T) { all = append(all, *item) })
	return all, err
}

func withLabels(path, selector string) string {
	return path + "?labelSelector=" + url.QueryEscape(selector)
}

type cachedList[T any] struct {
	once  sync.Once
	items []T
	err   error
}

func (l *cachedList[T]) get(ctx context.Context, c *cluster, path string) ([]T, error) {
	l.once.Do(func() { l.items, l.err = list[T](ctx, c, path) })
	return l.items, l.err
}

// memo keeps one answer for each key.
type memo[T any] struct{ answers sync.Map }

func (m *memo[T]) get(key string, ask func() T) T {
	answer, _ := m.answers.LoadOrStore(key, sync.OnceValue(ask))
	return answer.(func() T)()
}

// find returns nil if there is an object at path.
func (c *cluster) find(ctx context.Context, path string) error {
	return c.found.get(path, func() error { return c.get(ctx, path, nil) })
}

// nodeOf returns the name of the node that serves t, or "" if that is unknown.
func (c *cluster) nodeOf(ctx context.Context, t target) string {
	if t.gate != nil {
		return t.gate.node
	}
	nodes, _ := c.nodes.get(ctx, c, kube.NodesPath)
	for _, n := range nodes {
		for _, address := range n.Status.Addresses {
			if address.Address == t.url.Hostname() {
				return n.Metadata.Name
			}
		}
	}
	return ""
}
