package main

import (
	"context"
	"crypto/fips140"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/cli"
	"github.com/rbacgate/rbacgate/internal/config"
	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity"
	"github.com/rbacgate/rbacgate/internal/logging"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/server"
	"github.com/rbacgate/rbacgate/internal/server/audit"
	"github.com/rbacgate/rbacgate/internal/version"
)

const serveExample = `
Example, after which /metrics needs permission and /healthz needs nothing:
  rbacgate --secure-listen-address=:8443 --upstream=http://127.0.0.1:8080 \
    --tls-cert-file=tls.crt --tls-private-key-file=tls.key --kubeconfig=gate.conf`

// serving is the checked flags of serve and validate.
type serving struct {
	config.Result
	routes   config.Options
	oidc     config.OIDC
	identity identity.Options
	logging  logging.Options
	needs    identity.Needs
	warnings []string
	flags    *cli.Flags
}

func newServing(flags *cli.Flags) *serving {
	s := &serving{flags: flags}
	s.routes.AddFlags(flags)
	s.oidc.AddFlags(flags)
	s.identity.AddFlags(flags)
	s.logging.AddFlags(flags)
	logging.AddIgnoredFlags(flags)
	// A string, since Kubernetes programs also take --version=raw.
	general := flags.Group("General")
	general.String("version", "false", "Print the version and exit.")
	general.Lookup("version").NoOptDefVal = "true"
	return s
}

// parse returns cli.ErrHelp if it has printed all that args ask for.
func (s *serving) parse(args []string, stdout io.Writer, problems *cli.Problems) error {
	if _, err := s.flags.Parse(args, 0, stdout, problems); err != nil {
		return err
	}
	if s.flags.Value("version") != "false" {
		_, _ = fmt.Fprintln(stdout, "rbacgate", version.String())
		return cli.ErrHelp
	}
	return nil
}

func (s *serving) check(offline bool, problems *cli.Problems) error {
	s.Result = s.routes.Compile(problems)
	s.oidc.Validate(&s.routes, problems)
	s.needs = identity.Needs{NodeIPs: s.NodeIPs, API: s.NeedsAPI, Offline: offline, Plaintext: !slices.ContainsFunc(s.Table.Listeners, func(l *route.Listener) bool { return !l.Plaintext })}
	s.needs.Elsewhere = s.routes.ReadElsewhere != nil
	s.identity.Validate(s.needs, problems)
	s.logging.Validate(problems)
	s.warnings = problems.Warnings()
	return problems.Err()
}

func runServe(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	s := newServing(cli.NewFlags("rbacgate", overview()+serveExample))
	var problems cli.Problems
	if err := s.parse(args, stdout, &problems); err != nil {
		return err
	}
	if err := s.check(false, &problems); err != nil {
		return err
	}
	log := s.logging.New(stderr)
	log.Info("starting", "version", version.String(), "fips140", fips140.Enabled())
	for _, warning := range s.warnings {
		log.Warn(warning) //nolint:sloglint // the operator's own flags, and no caller's text
	}

	if err := s.narrowNodeIPs(ctx, log); ctx.Err() != nil {
		return nil //nolint:nilerr // told to stop while it waited
	} else if err != nil {
		return err
	}

	metrics := newRegistry()
	poller := files.NewPoller(s.routes.ReloadInterval, log, metrics)
	self, err := identity.Load(&s.identity, s.needs, poller, log, metrics)
	if err != nil {
		return err
	}
	published := identity.NewClientCA(self)
	clientCAs, err := s.clientCAs(published, poller, log)
	if err != nil {
		return err
	}
	reviewer := review.New(self, s.routes.Reviews, log, metrics)
	tokens, err := s.bearerTokens(ctx, reviewer, poller, log)
	if err != nil {
		return err
	}
	auditLog, err := audit.Open(s.routes.AuditLogPath, stdout, log, metrics)
	if err != nil {
		return err
	}
	defer auditLog.Close()

	// These outlive ctx, so that credentials stay current while requests drain.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { poller.Run(background) })
	running.Go(func() { self.Run(background) })
	if s.TrustClusterCA {
		running.Go(func() { published.Run(background) })
		published.AwaitFirstRead()
	}

	return server.Serve(ctx, server.Options{
		Table:         s.Table,
		Identity:      self,
		Authenticator: authn.New(clientCAs, tokens),
		Authorizer:    reviewer.Access(),
		Files:         poller,
		Log:           log,
		Metrics:       metrics,
		Audit:         auditLog,
		Reload:        &config.Reloader{Options: &s.routes, Started: s.Result, Files: poller, Log: log, Metrics: metrics},
	})
}

// narrowNodeIPs compiles the routes again if some of the node IPs are not to be served.
func (s *serving) narrowNodeIPs(ctx context.Context, log *slog.Logger) error {
	ips, err := s.identity.ServedIPs(ctx, s.NodeIPs, log, func(ctx context.Context) {
		if err := s.serveProbes(ctx); err != nil {
			log.Warn("cannot serve /livez", "error", err)
		}
	})
	if err != nil || len(ips) == len(s.NodeIPs) {
		return err
	}
	var problems cli.Problems
	s.Result, s.needs.NodeIPs = s.routes.CompileFor(ips, &problems), ips
	return problems.Err()
}

func (s *serving) clientCAs(published *identity.ClientCA, poller *files.Poller, log *slog.Logger) (func() *x509.CertPool, error) {
	switch file := s.routes.ClientCAFile; {
	case file != "":
		pool, err := files.Watch(poller, file, files.CertPool(file, log))
		return pool.Get, err
	case s.TrustClusterCA:
		return published.Pool, nil
	default:
		return func() *x509.CertPool { return nil }, nil
	}
}

func newRegistry() *prometheus.Registry {
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "rbacgate_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version.String()},
	})
	build.Set(1)
	registry := prometheus.NewRegistry()
	registry.MustRegister(build, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}
