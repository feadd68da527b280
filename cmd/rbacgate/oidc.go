package main

import (
	"context"
	"fmt"
	"log/slog"

	"k8s.io/apiserver/pkg/authentication/authenticator"

	"github.com/rbacgate/rbacgate/authn/oidc"
	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/review"
)

// bearerTokens returns what checks them: the OIDC issuer's keys if there is
// one, and otherwise the API server. It is never both, as in kube-rbac-proxy.
func (s *serving) bearerTokens(ctx context.Context, reviewer *review.Reviewer, poller *files.Poller, log *slog.Logger) (authenticator.Token, error) {
	if s.oidc.Issuer == "" {
		return reviewer.Tokens(s.routes.Audiences), nil
	}
	options := s.oidc.Options
	options.KeyTTL = s.routes.Reviews.TokenTTL
	if file := s.oidc.CAFile; file != "" {
		pool, err := files.Watch(poller, file, files.CertPool(file, log))
		if err != nil {
			return nil, fmt.Errorf("--oidc-ca-file: %w", err)
		}
		options.CAs = pool.Get
	}
	return oidc.New(ctx, options, log), nil
}
