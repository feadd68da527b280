package check

import (
	"context"
	"net/url"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/internal/kube"
)

// cluster reads what the API server knows about gates.
type cluster struct {
	client  *kube.Client
	timeout time.Duration

	// Read only to explain a failure, and once however many gates fail.
	requests  cachedList[certificateRequest]
	events    cachedList[event]
	nodes     cachedList[node]
	approvers cachedList[deployment]
	bindings  cachedList[roleBinding]
}

func (c *cluster) get(ctx context.Context, path string, out any) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return c.client.Get(ctx, path, out)
}

// list reads every page of the collection at path, which ends in a query.
func list[T any](ctx context.Context, c *cluster, path string) ([]T, error) {
	var all []T
	for next := ""; ; {
		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []T             `json:"items"`
		}
		if err := c.get(ctx, path+"&limit=500&continue="+url.QueryEscape(next), &page); err != nil {
			return nil, err
		}
		all = append(all, page.Items...)
		if next = page.Metadata.Continue; next == "" {
			return all, nil
		}
	}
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

type node struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Status   struct {
		Addresses []struct {
			Address string `json:"address"`
		} `json:"addresses"`
	} `json:"status"`
}

// nodeOf returns the name of the node that serves t, or "" if that is unknown.
func (c *cluster) nodeOf(ctx context.Context, t target) string {
	if t.gate != nil {
		return t.gate.Spec.NodeName
	}
	nodes, _ := c.nodes.get(ctx, c, "/api/v1/nodes?")
	for _, n := range nodes {
		for _, address := range n.Status.Addresses {
			if address.Address == t.url.Hostname() {
				return n.Metadata.Name
			}
		}
	}
	return ""
}
