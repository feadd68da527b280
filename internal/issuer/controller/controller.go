package controller

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/rbacgate/rbacgate/internal/issuer/policy"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

const (
	workers = 8

	// A pending request is looked at this often even if nothing is seen to change,
	// which notices the API server's addresses and keeps its Event alive.
	recheckPeriod = 10 * time.Minute
	// Requests that a full queue left out are listed at most this often.
	refillPeriod = 5 * time.Second
	// When one request cannot be decided, many cannot. The metric counts them all.
	warningPeriod = 10 * time.Second
)

// A CA signs what the policy has approved.
type CA interface {
	// Run keeps the CA until ctx ends. It calls changed once it has first looked for
	// the CA, and then whenever Err changes.
	Run(ctx context.Context, changed func())
	// Err says why nothing can be signed now, with the cure. It does no I/O.
	Err() error
	// Sign returns a serving certificate in PEM.
	Sign(policy.Grant) ([]byte, error)
}

// Config is what makes a controller the approver or the signer. All but CA is required.
type Config struct {
	// Name is the source of its Events.
	Name   string
	Policy *policy.Policy
	// CA is nil where another program signs what is approved.
	CA CA
	// ReadCluster reads the addresses that no worker may have.
	ReadCluster ClusterReader

	Client *kube.Client
	Log    *slog.Logger
	// Decisions has the labels usage, result and rule, and Errors the label operation.
	Decisions, Errors *prometheus.CounterVec
}

// Controller watches certificate requests and Nodes, and answers the requests.
type Controller struct {
	config                    Config
	warnings                  rate.Sometimes
	watchErrors, decideErrors prometheus.Counter

	queue     *queue
	nodes     atomic.Pointer[policy.Nodes]
	cluster   sharedReading
	csrWatch  *kube.Watcher[certificatesv1.CertificateSigningRequest]
	nodeWatch *kube.Watcher[slimNode]
}

// New returns a controller that the caller must run.
func New(config Config) *Controller {
	c := &Controller{
		config: config, queue: newQueue(), cluster: sharedReading{read: config.ReadCluster}, warnings: rate.Sometimes{Interval: warningPeriod},
		watchErrors: config.Errors.WithLabelValues("watch"), decideErrors: config.Errors.WithLabelValues("decide"),
	}
	c.nodes.Store(policy.NewNodes())
	c.csrWatch, c.nodeWatch = c.watchCSRs(), c.watchNodes()
	return c
}

// Run answers requests until ctx ends. An API server that is away or refuses it is logged and tried again.
func (c *Controller) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer c.queue.ShutDown()
	tasks.Go(func() { c.csrWatch.Run(ctx) })
	tasks.Go(func() { c.nodeWatch.Run(ctx) })
	tasks.Go(func() { c.refill(ctx) })
	if c.config.CA != nil {
		// Until the CA has been looked for, each request would get an Event that says it is missing.
		first, looked := context.WithCancel(ctx)
		tasks.Go(func() { c.config.CA.Run(ctx, func() { looked(); c.caChanged() }) })
		<-first.Done()
	}
	for range workers {
		tasks.Go(func() { c.work(ctx) })
	}
	for kube.Sleep(ctx, recheckPeriod) {
		c.queue.wake(func(key, *entry) bool { return true })
	}
}

// Ready reports whether a right request would be answered now.
func (c *Controller) Ready() bool { return c.csrWatch.Up() && c.nodeWatch.Up() && c.caErr() == nil }

// Pending counts the requests that wait for an answer.
func (c *Controller) Pending() int { return c.queue.len() }

func (c *Controller) caErr() error {
	if c.config.CA == nil {
		return nil
	}
	return c.config.CA.Err()
}

func (c *Controller) caChanged() {
	c.queue.wake(func(_ key, e *entry) bool { return e.deferred || e.verdict.Reason == names.RuleCA })
}
