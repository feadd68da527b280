package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/guard"
	"github.com/rbacgate/rbacgate/internal/route"
)

// upstream is a listener's way to its upstream, and what the gate presents there.
type upstream struct {
	*route.Upstream
	identity Identity
	log      *slog.Logger

	cas         *files.Value[*x509.CertPool]
	certificate *files.Value[*tls.Certificate]
	tokenNotice sync.Once

	transports transports
}

// credential is what one request presents to the upstream.
type credential struct {
	kind        credentialKind
	certificate *tls.Certificate
	token       string
}

type credentialKind int

const (
	anonymous  credentialKind = iota
	configured                // the upstream's client certificate files
	own                       // the gate's credential for the API server
	credentialKinds
)

// newUpstream goes on with what old, which may be nil, has of the same files. So
// one that is broken holds up no reload of the config file.
func newUpstream(spec *route.Upstream, old *upstream, identity Identity, poller *files.Poller, log *slog.Logger) (*upstream, error) {
	u := &upstream{Upstream: spec, identity: identity, log: log}
	var err error
	if old != nil && old.CAFile == spec.CAFile {
		u.cas = old.cas
	} else if spec.CAFile != "" {
		if u.cas, err = files.Load(poller, spec.CAFile, files.CertPool(spec.CAFile, log)); err != nil {
			return nil, fmt.Errorf("upstream CA %s: %w", spec.CAFile, err)
		}
	}
	if old != nil && old.CertFile == spec.CertFile && old.KeyFile == spec.KeyFile {
		u.certificate = old.certificate
	} else if spec.CertFile != "" {
		load := files.KeyPair(spec.CertFile, spec.KeyFile)
		if spec.APIServerHealth {
			// That gate must start whatever is missing, and say 503 meanwhile.
			load = files.OptionalAtFirst(load)
		}
		if u.certificate, err = files.Load(poller, spec.CertFile, load); err != nil {
			return nil, fmt.Errorf("upstream client certificate %s: %w", spec.CertFile, err)
		}
	}
	return u, nil
}

func (u *upstream) pollFiles() {
	if u != nil && u.cas != nil {
		u.cas.Poll()
	}
	if u != nil && u.certificate != nil {
		u.certificate.Poll()
	}
}

func (u *upstream) credentialFor(access route.Access, method string) (credential, error) {
	switch {
	case u.OwnCredential && access == route.Authorized && (method == http.MethodGet || method == http.MethodHead):
		return u.ownCredential()
	case u.certificate == nil, access == route.Probe && !u.APIServerHealth:
		return credential{kind: anonymous}, nil
	}
	certificate := u.certificate.Get()
	if certificate == nil {
		return credential{}, fmt.Errorf("no client certificate and key in %s", u.CertFile)
	}
	return credential{kind: configured, certificate: certificate}, nil
}

func (u *upstream) ownCredential() (credential, error) {
	certificate, token, err := u.identity.UpstreamCredential()
	secure := u.URL.Scheme == "https"
	switch {
	case err != nil:
		return credential{}, err
	case certificate != nil && secure:
		return credential{kind: own, certificate: certificate}, nil
	case token == "":
		return credential{}, errors.New("the gate's credential is a client certificate, which needs an https upstream")
	}
	if u.Unverified || !secure && u.Network == "tcp" {
		u.tokenNotice.Do(func() {
			u.log.Warn("sending the gate's token to an unverified upstream: a process that takes its port would learn it; a client certificate (--rotate-certificates) is safe",
				"upstream", u.URL.Host)
		})
	}
	return credential{kind: own, token: token}, nil
}

func noCredential(cause error) *guard.Refusal {
	return guard.NotReady("the gate has no credential for the upstream yet", cause)
}
