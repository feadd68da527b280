package approver

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/kube"
)

const (
	parallelism    = 8
	examineTimeout = 10 * time.Second

	// A pending request is looked at this often even if no Node changes, which
	// notices the API server's addresses and keeps its Event alive: the API
	// server deletes those after an hour, and one is made each eventPeriod.
	recheckPeriod = 10 * time.Minute
	eventPeriod   = 30 * time.Minute

	eventsPath = "/api/v1/namespaces/default/events"
	component  = "rbacgate-approver"
)

// errLookAgain means that something moved during an examination. It is no fault.
var errLookAgain = errors.New("look again")

type clusterReader func() (*clusterAddresses, error)

// examineAll examines a batch. Its requests share one reading of the cluster's
// addresses, made after all of them were.
func (a *approver) examineAll(ctx context.Context, batch []*entry) {
	cluster := sync.OnceValues(func() (*clusterAddresses, error) {
		ctx, cancel := context.WithTimeout(ctx, examineTimeout)
		defer cancel()
		return readClusterAddresses(ctx, a.config, a.settings)
	})
	var group errgroup.Group
	group.SetLimit(parallelism)
	for _, e := range batch {
		group.Go(func() error {
			v, err := a.examine(ctx, e.name, cluster)
			switch {
			case err != nil:
				a.queue.retry(e)
			case v.outcome == pending:
				a.queue.rest(e, v.rule == otherNodesRule, recheckPeriod)
			default:
				a.queue.done(e)
			}
			if err == nil || errors.Is(err, errLookAgain) {
				return nil
			}
			a.metrics.errors.WithLabelValues(operationDecide).Inc()
			return fmt.Errorf("request %q: %w", e.name, err)
		})
	}
	if err := group.Wait(); err != nil && ctx.Err() == nil {
		a.log.Warn("cannot decide; will try again", "error", err)
	}
}

// examine takes one CSR from reading it to recording the verdict. The verdict
// is empty if there is nothing to decide.
func (a *approver) examine(ctx context.Context, name string, cluster clusterReader) (verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, examineTimeout)
	defer cancel()
	var csr csrObject
	if err := a.client.Get(ctx, csrPath(name), &csr); apierrors.IsNotFound(err) {
		return verdict{}, nil
	} else if err != nil {
		return verdict{}, err
	}
	who, ours := a.settings.requesterOf(&csr)
	if !ours {
		return verdict{}, nil
	}
	r := newRequest(a.settings, &csr.Spec, who)
	if err := a.gather(ctx, r, cluster); err != nil {
		return verdict{}, err
	}

	v := judge(r, rules())

	record := a.writeCondition
	if v.outcome == pending {
		record = a.writeEvent
	}
	switch err := record(ctx, &csr, v); {
	case apierrors.IsAlreadyExists(err): // the Event; this was said before
	case apierrors.IsConflict(err):
		return v, errLookAgain
	case err != nil:
		return v, err
	default:
		a.metrics.decisions.WithLabelValues(r.usage, string(v.outcome), v.rule).Inc()
		a.log.Info("request examined", "result", v.outcome, "request", name, "user", csr.Spec.Username, "reason", v.message)
	}
	return v, nil
}

// gather reads what the rules need to know of the cluster, as it is now.
func (a *approver) gather(ctx context.Context, r *request, cluster clusterReader) (err error) {
	r.nodes = a.nodes.Load()
	if r.who.node == "" {
		return nil
	}
	var object nodeObject
	if err := a.client.Get(ctx, nodesPath+"/"+r.who.node, &object); apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	r.node = object.node()
	if !r.servesFromWorker() || len(a.settings.allowedCIDRs) == 0 {
		return nil
	}
	if r.cluster, err = cluster(); err != nil {
		return fmt.Errorf("reading the API server's and the Services' addresses: %w", err)
	}
	// In this order, the index is the one that the running watch feeds.
	up := a.nodeWatch.up.Load()
	if r.nodes = a.nodes.Load(); !up || !r.nodes.reached(r.node) {
		return errLookAgain
	}
	return nil
}

// writeCondition approves or denies. The resourceVersion makes the API server
// refuse if the CSR is no longer the one that was judged.
func (a *approver) writeCondition(ctx context.Context, csr *csrObject, v verdict) error {
	condition := map[string]any{"type": "Denied", "status": "True", "reason": "RbacgateDenied", "message": v.message}
	if v.outcome == approved {
		condition["type"], condition["reason"] = "Approved", "RbacgateApproved"
	}
	err := a.client.MergePatch(ctx, csrPath(csr.Metadata.Name)+"/approval", map[string]any{
		"metadata": map[string]any{"resourceVersion": csr.Metadata.ResourceVersion},
		"status":   map[string]any{"conditions": append(csr.Status.Conditions, condition)},
	}, nil)
	if apierrors.IsNotFound(err) {
		return errLookAgain
	}
	return err
}

// writeEvent says what a pending request lacks. The Event's name follows from
// what it says and when, so repeats, also by another approver, are refused.
func (a *approver) writeEvent(ctx context.Context, csr *csrObject, v verdict) error {
	now := time.Now().UTC()
	digest := sha256.Sum256(fmt.Appendln(nil, csr.Metadata.UID, v.message, now.Truncate(eventPeriod).Unix()))
	return a.client.Create(ctx, eventsPath, map[string]any{
		"metadata": map[string]any{"name": fmt.Sprintf("%s.%x", component, digest[:12])},
		"involvedObject": map[string]any{
			"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest",
			"name": csr.Metadata.Name, "uid": csr.Metadata.UID,
		},
		"type":           "Warning",
		"reason":         "Pending",
		"message":        v.message,
		"source":         map[string]any{"component": component},
		"count":          1,
		"firstTimestamp": now.Format(time.RFC3339),
		"lastTimestamp":  now.Format(time.RFC3339),
	}, nil)
}

func csrPath(name string) string { return kube.CSRsPath + "/" + url.PathEscape(name) }
