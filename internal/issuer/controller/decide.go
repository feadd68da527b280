package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/issuer/policy"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

const examineTimeout = 10 * time.Second

// These end an examination, and are no fault.
var (
	errLookAgain = errors.New("something moved")
	errDeferred  = errors.New("the Nodes are not being watched")
)

func (c *Controller) work(ctx context.Context) {
	for {
		k, shutDown := c.queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		c.queue.withWorker(k, func() { c.process(ctx, k) })
		c.queue.Done(k)
	}
}

// process examines one request, and settles when it is looked at next.
func (c *Controller) process(ctx context.Context, k key) {
	var before entry
	known := c.queue.update(k, func(e *entry) {
		// Without the watch the API server is most likely away, so the queue rests.
		e.deferred = !c.csrWatch.Up()
		before = *e
		e.attempts++
	})
	if !known || before.deferred {
		return
	}
	r, v, err := c.examine(ctx, k, before)
	switch {
	case errors.Is(err, errDeferred):
		c.queue.update(k, func(e *entry) { e.deferred = true })
		if c.nodeWatch.Up() {
			c.queue.Add(k)
		}
	case err != nil:
		c.retry(ctx, k, before.attempts, err)
	case v.Outcome != policy.Pending:
		c.queue.forget(k, before.version)
	default:
		c.queue.update(k, func(e *entry) { e.verdict = v })
		// From here on a change wakes the request. One that came sooner shows now.
		if r.Nodes, r.CAErr = c.nodes.Load(), c.caErr(); r.Judge() != v {
			c.queue.Add(k)
		} else if v.Reason == names.RuleServiceEndpoints { // EndpointSlices are not watched
			c.queue.AddAfter(k, kube.Backoff{First: 500 * time.Millisecond, Max: time.Minute}.Delay(before.attempts))
		}
	}
}

func (c *Controller) retry(ctx context.Context, k key, attempts int, err error) {
	// If the watch breaks for the same cause, its return comes before the delay is over.
	c.queue.update(k, func(e *entry) { e.deferred = true })
	c.queue.AddAfter(k, kube.Backoff{First: 50 * time.Millisecond, Max: 30 * time.Second}.Delay(attempts))
	if !errors.Is(err, errLookAgain) && ctx.Err() == nil {
		c.decideErrors.Inc()
		c.warnings.Do(func() { c.config.Log.Warn("cannot decide; will try again", "request", k.name, "error", err) })
	}
}

// examine takes one CSR from reading it to recording the verdict. The verdict
// is empty if there is nothing to decide.
func (c *Controller) examine(ctx context.Context, k key, before entry) (*policy.Request, policy.Verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, examineTimeout)
	defer cancel()
	var csr certificatesv1.CertificateSigningRequest
	if err := c.config.Client.Get(ctx, kube.CSRPath(k.name), &csr); apierrors.IsNotFound(err) {
		return nil, policy.Verdict{}, nil
	} else if err != nil {
		return nil, policy.Verdict{}, err
	}
	r := c.config.Policy.Parse(&csr)
	if r == nil || r.Owner() != k.owner {
		return nil, policy.Verdict{}, nil
	}
	if err := c.gather(ctx, r, before.seen); err != nil {
		return nil, policy.Verdict{}, err
	}

	v := r.Judge()

	var err error
	written := true
	if v.Outcome == policy.Pending {
		event := c.eventFor(&csr, v)
		if written, err = c.writeEvent(ctx, event, before.event); err == nil {
			c.queue.update(k, func(e *entry) { e.event = event.Name })
		}
	} else {
		err = c.answer(ctx, &csr, r, v)
	}
	if written && err == nil {
		c.config.Decisions.WithLabelValues(r.Usage(), string(v.Outcome), v.Rule).Inc()
		c.config.Log.Info("request examined", "result", v.Outcome, "request", k.name, "user", csr.Spec.Username, "reason", v.Message)
	}
	return r, v, err
}

// gather reads what the rules need to know of the cluster, as it is now.
func (c *Controller) gather(ctx context.Context, r *policy.Request, seen time.Time) (err error) {
	r.Nodes, r.CAErr = c.nodes.Load(), c.caErr()
	owner := r.Owner()
	for _, service := range r.Services() {
		add := func(slice *discoveryv1.EndpointSlice) { r.AddEndpoints(service, slice) }
		if _, err := kube.List(ctx, c.config.Client, endpointSlicesPath(owner.Namespace, service), add); err != nil {
			return err
		}
	}
	if owner.Node == "" {
		return nil
	}
	var node slimNode
	if err := c.config.Client.Get(ctx, kube.NodesPath+"/"+owner.Node, &node); apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	if r.Node = node.facts(); !r.NeedsCluster() {
		return nil
	}
	if r.Cluster, err = c.cluster.since(ctx, seen); err != nil {
		return fmt.Errorf("reading the API server's and the Services' addresses: %w", err)
	}
	// In this order, the index is the one that the running watch feeds.
	if !c.nodeWatch.Up() {
		return errDeferred
	}
	if r.Nodes = c.nodes.Load(); !r.Nodes.Reached(r.Node) {
		return errLookAgain
	}
	return nil
}
