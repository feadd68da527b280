package main

import (
	"context"
	"crypto/fips140"
	"crypto/x509"
	"io"
	"log/slog"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/cmd/rbacgate/flags"
	"github.com/rbacgate/rbacgate/internal/config"
	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity"
	"github.com/rbacgate/rbacgate/internal/log"
	"github.com/rbacgate/rbacgate/internal/problem"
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

// serving is the gate's flags, for serve and validate, and what they compile to.
type serving struct {
	config.Result
	routes   config.Options
	oidc     config.OIDC
	identity identityFlags
	logging  *log.Options
	version  string
	needs    identity.Needs
}

func newServeCommand() (*command, *serving) {
	c := newCommand("rbacgate [flags]", "Serve.", serveExample)
	s := servingFlags(c.flags)
	c.run = func(ctx context.Context, _ []string, problems *problem.List) error {
		if s.wantsVersion() {
			printVersion(c.Command)
			return nil
		}
		if s.check(false, problems); problems.Err() != nil {
			return problems.Err()
		}
		return s.serve(ctx, problems.Warnings(), c.OutOrStdout(), c.ErrOrStderr())
	}
	return c, s
}

func servingFlags(set *flags.Set) *serving {
	s := &serving{}
	flags.Gate(set, &s.routes)
	flags.OIDC(set, &s.oidc)
	s.identity.declare(set)
	s.logging = logFlags(set)
	flags.Klog(set)
	// A string, since Kubernetes programs also take --version=raw.
	general := set.Group("General")
	general.StringVar(&s.version, "version", "false", "Print the version and exit.")
	general.Lookup("version").NoOptDefVal = "true"
	return s
}

func (s *serving) wantsVersion() bool { return s.version != "false" }

// check compiles the flags, and reads the files that they name.
func (s *serving) check(offline bool, problems *problem.List) {
	s.Result = s.routes.Compile(problems)
	s.oidc.Validate(&s.routes, problems)
	s.needs = identity.Needs{
		NodeIPs: s.NodeIPs, API: s.NeedsAPI, Offline: offline, Elsewhere: s.routes.ReadElsewhere != nil,
		Plaintext: !slices.ContainsFunc(s.Table.Listeners, func(l *route.Listener) bool { return !l.Plaintext }),
	}
	s.identity.SignerNamespace = s.routes.SignerNamespace
	s.identity.check(s.needs, problems)
	s.logging.Validate(problems)
}

// serve puts the gate together, and runs it until ctx ends.
func (s *serving) serve(ctx context.Context, warnings []problem.Problem, stdout, stderr io.Writer) error {
	log := s.logging.New(stderr)
	log.Info("starting", "version", version.String(), "fips140", fips140.Enabled())
	for _, warning := range warnings {
		log.Warn(warning.String()) //nolint:sloglint // the operator's own flags, and no caller's text
	}

	if err := s.narrowNodeIPs(ctx, log); ctx.Err() != nil {
		return nil //nolint:nilerr // told to stop while it waited
	} else if err != nil {
		return err
	}

	metrics := newRegistry()
	poller := files.NewPoller(s.routes.ReloadInterval, log, metrics)
	self, err := identity.Load(&s.identity.Options, s.needs, poller, log, metrics)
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
	callers := authn.New(clientCAs, tokens)
	var sources []identity.Source
	if s.TrustClusterCA {
		sources = append(sources, published)
	}
	if signer := identity.NewSigner(self, poller, metrics); signer != nil {
		callers, sources = signer.Scrapers.Before(callers), append(sources, signer)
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
	self.Follow(background, &running, sources...)

	return server.Serve(ctx, server.Options{
		Table:         s.Table,
		Identity:      self,
		Authenticator: callers,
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
	var problems problem.List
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
