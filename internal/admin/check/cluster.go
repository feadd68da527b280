package check

import (
	"cmp"
	"context"
	"net/netip"
	"net/url"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/kube"
)

// cluster reads what the API server knows about gates.
type cluster struct {
	client  *kube.Client
	timeout time.Duration
	answers sync.Map
}

// once asks each question one time, however many gates fail for the same cause.
func once[T any](c *cluster, question string, ask func() (T, error)) (T, error) {
	answer, _ := c.answers.LoadOrStore(question, sync.OnceValues(ask))
	return answer.(func() (T, error))()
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

func (c *cluster) boundNamespaces(ctx context.Context, binding string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return kube.BoundNamespaces(ctx, c.client, binding)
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

func withLabels(path, selector string) string {
	return path + "?labelSelector=" + url.QueryEscape(selector)
}

// find returns nil if there is an object at path.
func (c *cluster) find(ctx context.Context, path string) error {
	_, err := once(c, path, func() (any, error) { return nil, c.get(ctx, path, nil) })
	return err
}

func (c *cluster) configMap(ctx context.Context, namespace, name string) (map[string]string, error) {
	var found corev1.ConfigMap
	err := c.get(ctx, "/api/v1/namespaces/"+namespace+"/configmaps/"+name, &found)
	return found.Data, err
}

type nodeIP struct {
	node string
	ip   netip.Addr
}

// addresses is what the Nodes list.
type addresses struct {
	nodeOf       map[string]string
	onlyExternal map[nodeIP]bool
}

// addresses has none if the Nodes cannot be read, since they only sharpen the advice.
func (c *cluster) addresses(ctx context.Context) addresses {
	all, _ := once(c, "addresses", func() (addresses, error) {
		all := addresses{map[string]string{}, map[nodeIP]bool{}}
		return all, each(ctx, c, kube.NodesPath, func(n *corev1.Node) {
			for _, listed := range n.Status.Addresses {
				all.nodeOf[listed.Address] = cmp.Or(all.nodeOf[listed.Address], n.Name)
			}
			for _, ip := range kube.NodeIPs(n, corev1.NodeExternalIP) {
				all.onlyExternal[nodeIP{n.Name, ip}] = true
			}
			for _, ip := range kube.NodeIPs(n, corev1.NodeInternalIP) {
				delete(all.onlyExternal, nodeIP{n.Name, ip})
			}
		})
	})
	return all
}

func isLabel(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

// isObjectName is false of a name that would read as a flag.
func isObjectName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }
