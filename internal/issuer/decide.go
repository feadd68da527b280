package issuer

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

const examineTimeout = 10 * time.Second

// These end an examination, and are no fault.
var (
	errLookAgain = errors.New("something moved")
	errDeferred  = errors.New("the Nodes are not being watched")
)

func (l *Loop) work(ctx context.Context) {
	for {
		k, shutDown := l.queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		l.queue.withWorker(k, func() { l.process(ctx, k) })
		l.queue.Done(k)
	}
}

// process examines one request, and settles when it is looked at next.
func (l *Loop) process(ctx context.Context, k key) {
	var before entry
	known := l.queue.update(k, func(e *entry) {
		// Without the watch the API server is most likely away, so the queue rests.
		e.deferred = !l.csrWatch.Up() || errors.Is(l.issuerErr(), ErrIssuerStarting)
		before = *e
		e.attempts++
	})
	if !known || before.deferred {
		return
	}
	r, v, err := l.examine(ctx, k, before)
	switch {
	case errors.Is(err, errDeferred):
		l.queue.update(k, func(e *entry) { e.deferred = true })
		if l.nodeWatch.Up() {
			l.queue.Add(k)
		}
	case err != nil:
		l.retry(ctx, k, before.attempts, err)
	case v.outcome != pending:
		l.queue.forget(k, before.version)
	default:
		l.queue.update(k, func(e *entry) { e.verdict = v })
		// From here on a change wakes the request. One that came sooner shows now.
		if r.nodes, r.caErr = l.nodes.Load(), l.issuerErr(); judge(r, rules()) != v {
			l.queue.Add(k)
		} else if v.reason == names.RuleServiceEndpoints { // EndpointSlices are not watched
			l.queue.AddAfter(k, kube.Backoff{First: 500 * time.Millisecond, Max: time.Minute}.Delay(before.attempts))
		}
	}
}

func (l *Loop) retry(ctx context.Context, k key, attempts int, err error) {
	// If the watch breaks for the same cause, its return comes before the delay is over.
	l.queue.update(k, func(e *entry) { e.deferred = true })
	l.queue.AddAfter(k, kube.Backoff{First: 50 * time.Millisecond, Max: 30 * time.Second}.Delay(attempts))
	if !errors.Is(err, errLookAgain) && ctx.Err() == nil {
		l.Errors(operationDecide).Inc()
		l.warnings.Do(func() { l.log.Warn("cannot decide; will try again", "request", k.name, "error", err) })
	}
}

// examine takes one CSR from reading it to recording the verdict. The verdict
// is empty if there is nothing to decide.
func (l *Loop) examine(ctx context.Context, k key, before entry) (*request, verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, examineTimeout)
	defer cancel()
	var csr kube.CSR
	if err := l.client.Get(ctx, kube.CSRPath(k.name), &csr); apierrors.IsNotFound(err) {
		return nil, verdict{}, nil
	} else if err != nil {
		return nil, verdict{}, err
	}
	who, ours := l.settings.requesterOf(&csr)
	if !ours || who.owner() != k.owner {
		return nil, verdict{}, nil
	}
	r := newRequest(l.settings, &csr.Spec, who)
	if err := l.gather(ctx, r, before.seen); err != nil {
		return nil, verdict{}, err
	}

	v := judge(r, rules())

	var err error
	written := true
	if v.outcome == pending {
		event := l.eventFor(&csr, v)
		if written, err = l.writeEvent(ctx, event, before.event); err == nil {
			l.queue.update(k, func(e *entry) { e.event = event.Metadata.Name })
		}
	} else {
		err = l.answer(ctx, &csr, r, v)
	}
	if written && err == nil {
		l.metrics.decisions.WithLabelValues(r.usage, string(v.outcome), v.rule).Inc()
		l.log.Info("request examined", "result", v.outcome, "request", k.name, "user", csr.Spec.Username, "reason", v.message)
	}
	return r, v, err
}

// gather reads what the rules need to know of the cluster, as it is now.
func (l *Loop) gather(ctx context.Context, r *request, seen time.Time) (err error) {
	r.nodes, r.caErr = l.nodes.Load(), l.issuerErr()
	if r.scope == forOwnPod && checkPodBinding(r) == nil {
		r.backs, err = backedServices(ctx, l.client, r)
		return err
	}
	if r.who.node == "" {
		return nil
	}
	var object kube.Node
	if err := l.client.Get(ctx, kube.NodesPath+"/"+r.who.node, &object); apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	r.node = nodeOf(&object)
	if !r.servesFromWorker() || r.scope == forCluster && checkWorkers(r) != nil {
		return nil
	}
	if r.cluster, err = l.cluster.since(ctx, seen); err != nil {
		return fmt.Errorf("reading the API server's and the Services' addresses: %w", err)
	}
	// In this order, the index is the one that the running watch feeds.
	if !l.nodeWatch.Up() {
		return errDeferred
	}
	if r.nodes = l.nodes.Load(); !r.nodes.reached(r.node) {
		return errLookAgain
	}
	return nil
}
