package controller

import (
	"context"
	"net/url"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/internal/issuer/policy"
	"github.com/rbacgate/rbacgate/internal/kube"
)

func (c *Controller) watchCSRs() *kube.Watcher[certificatesv1.CertificateSigningRequest] {
	path := kube.CSRsPath
	if signers := c.config.Policy.Signers(); len(signers) == 1 { // a field selector has no "or"
		path += "?fieldSelector=" + url.QueryEscape("spec.signerName="+signers[0])
	}
	return &kube.Watcher[certificatesv1.CertificateSigningRequest]{
		Client: c.config.Client, Path: path, Load: c.loadCSRs, Changed: c.csrChanged,
		Failed: c.watchFailed("certificatesigningrequests"), Resumed: c.resume,
	}
}

func (c *Controller) watchNodes() *kube.Watcher[slimNode] {
	return &kube.Watcher[slimNode]{
		Client: c.config.Client, Path: kube.NodesPath, Load: c.loadNodes, Changed: c.nodeChanged,
		Failed: c.watchFailed("nodes"), Resumed: c.resume,
	}
}

func (c *Controller) watchFailed(resource string) func(error) {
	return func(err error) {
		c.watchErrors.Inc()
		c.config.Log.Warn("cannot watch; will list again", "resource", resource, "error", err)
	}
}

func (c *Controller) resume() { c.queue.wake(func(_ key, e *entry) bool { return e.deferred }) }

func (c *Controller) loadCSRs(ctx context.Context) (version string, err error) {
	err = c.queue.sweep(func() error {
		version, err = c.listCSRs(ctx)
		return err
	})
	return version, err
}

func (c *Controller) listCSRs(ctx context.Context) (string, error) {
	return kube.List(ctx, c.config.Client, c.csrWatch.Path, func(csr *certificatesv1.CertificateSigningRequest) {
		if owner, wanted := c.config.Policy.Wants(csr); wanted {
			c.queue.observe(key{owner, csr.Name}, csr.ResourceVersion, false)
		}
	})
}

func (c *Controller) csrChanged(csr *certificatesv1.CertificateSigningRequest, deleted bool) {
	if owner, wanted := c.config.Policy.Wants(csr); wanted && !deleted {
		c.queue.observe(key{owner, csr.Name}, csr.ResourceVersion, true)
	} else {
		c.queue.forget(key{owner, csr.Name}, "")
	}
}

// refill finds the requests that were left out of the queue, as when a large
// Deployment starts while no signer runs.
func (c *Controller) refill(ctx context.Context) {
	for wanted := false; kube.Sleep(ctx, refillPeriod); {
		if wanted = c.queue.hasRoomAgain() || wanted; wanted && c.csrWatch.Up() {
			_, err := c.listCSRs(ctx)
			if wanted = err != nil; wanted && ctx.Err() == nil {
				c.csrWatch.Failed(err)
			}
		}
	}
}

// slimNode leaves out the rest of a Node's status, which its kubelet can fill with
// entries that take far more memory decoded than as text.
type slimNode struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct{ Addresses []corev1.NodeAddress }
}

func (n *slimNode) facts() policy.Node {
	return policy.NodeOf(&corev1.Node{ObjectMeta: n.ObjectMeta, Status: corev1.NodeStatus{Addresses: n.Status.Addresses}})
}

// loadNodes replaces the index only when the list is complete: a part of it
// would make the missing Nodes' addresses look free.
func (c *Controller) loadNodes(ctx context.Context) (string, error) {
	index := policy.NewNodes()
	version, err := kube.List(ctx, c.config.Client, kube.NodesPath, func(node *slimNode) { index.Set(node.facts()) })
	if err != nil {
		return "", err
	}
	old := c.nodes.Swap(index)
	c.wakeForNodes(func(name string) bool { return index.Differs(old, name) })
	return version, nil
}

func (c *Controller) nodeChanged(node *slimNode, deleted bool) {
	index := c.nodes.Load()
	if deleted {
		index.Remove(node.Name)
	} else if !index.Set(node.facts()) {
		return
	}
	c.wakeForNodes(func(name string) bool { return name == node.Name })
}

// wakeForNodes makes due the requests that come from, or conflict with, a Node that has changed.
func (c *Controller) wakeForNodes(changed func(name string) bool) {
	c.queue.wake(func(k key, e *entry) bool { return changed(k.owner.Node) || changed(e.verdict.OtherNode) })
}
