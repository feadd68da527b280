package main

import (
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity"
	"github.com/rbacgate/rbacgate/internal/server"
)

// serveProbes answers the kubelet while the gate waits for its Node, or it would be
// restarted for as long as the API server is down.
func (s *serving) serveProbes(ctx context.Context) error {
	self, err := identity.NewUnplaced(s.NodeIPs[0])
	if err != nil {
		return err
	}
	log, metrics := slog.New(slog.DiscardHandler), prometheus.NewRegistry()
	return server.Serve(ctx, server.Options{
		Table: s.Table.OwnProbes(), Identity: self, Authenticator: authn.Chain{},
		Files: files.NewPoller(s.routes.ReloadInterval, log, metrics), Log: log, Metrics: metrics,
	})
}
