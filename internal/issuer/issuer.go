// Package issuer is the program that answers gates' certificate requests, as the
// signer or as the approver. It puts together a policy (who gets what), the
// controller (watches and queue) and, for the signer, a CA and the scraper's
// certificate. Each of those packages argues why it is safe. This one adds the
// metrics and the health port, which is all that the program listens on.
package issuer

import (
	"context"
	"log/slog"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/issuer/ca"
	"github.com/rbacgate/rbacgate/internal/issuer/controller"
	"github.com/rbacgate/rbacgate/internal/issuer/policy"
	"github.com/rbacgate/rbacgate/internal/issuer/scraper"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/version"
)

// Options are what the signer and the approver both need.
type Options struct {
	// API is the API server, and the credential to act with.
	API    *rest.Config
	Policy *policy.Policy
	// HealthAddress serves health checks and metrics to anyone, over plain HTTP. Empty means nowhere.
	HealthAddress string
	Log           *slog.Logger
}

// RunSigner signs requests until ctx ends, with the CA that is kept in namespace.
// Unless scraperSecret is the zero value, it keeps the scraper's certificate there.
// It fails only at the start; what goes wrong later is reported and tried again.
func RunSigner(ctx context.Context, o Options, namespace string, scraperSecret types.NamespacedName) error {
	client, err := kube.New(o.API)
	if err != nil {
		return err
	}
	defer client.Close()
	m := signerMetrics()
	keeper := ca.New(ca.Config{Client: client, Namespace: namespace, Log: o.Log, Errors: m.errors})
	config := controller.Config{Name: names.Signer, Client: client, CA: keeper, ReadCluster: controller.ReadAPIService(client)}
	if scraperSecret.Name == "" {
		return o.run(ctx, "signer", config, m.with(keeper.Metrics()))
	}
	certificate := scraper.New(scraper.Config{Client: client, Namespace: namespace, Secret: scraperSecret, Log: o.Log, Errors: m.errors})
	return o.run(ctx, "signer", config, m.with(keeper.Metrics(), certificate.Metrics()), certificate.Run)
}

// RunApprover approves requests until ctx ends, for the cluster's signers to sign. It too fails only at the start.
func RunApprover(ctx context.Context, o Options) error {
	client, err := kube.New(o.API)
	if err != nil {
		return err
	}
	defer client.Close()
	config := controller.Config{Name: names.Approver, Client: client, ReadCluster: controller.ReadAllAddresses(o.API)}
	return o.run(ctx, "approver", config, approverMetrics())
}

// run starts the controller, and the tasks beside it, once nothing can fail any more.
func (o Options) run(ctx context.Context, command string, config controller.Config, m metrics, beside ...func(context.Context)) error {
	config.Policy, config.Log, config.Decisions, config.Errors = o.Policy, o.Log, m.decisions, m.errors
	c := controller.New(config)
	if o.HealthAddress != "" {
		stop, err := serveHealth(ctx, o.HealthAddress, c.Ready, m.registry(c), o.Log)
		if err != nil {
			return err
		}
		defer stop()
	}
	o.Log.Info("started", "command", command, "version", version.String(), "server", o.API.Host)
	var tasks sync.WaitGroup
	for _, task := range append(beside, c.Run) {
		tasks.Go(func() { task(ctx) })
	}
	tasks.Wait()
	return nil
}
