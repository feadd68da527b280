package check

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/rbacgate/rbacgate/internal/names"
)

// connect checks reach and trust, on connections that carry no credential, and
// settles which authority the target is verified with.
func (c *Checker) connect(ctx context.Context, r *report) *failure {
	t := &r.target
	if t.tooMany {
		return &failure{reach, fmt.Sprintf("the pod's arguments ask for over %d ports and addresses, so none was checked", maxListeners),
			"see whose pod this is; if it is yours, check each of its URLs by itself", []string{c.describe(t.gate)}}
	}
	if t.url == nil {
		return c.gateNotRunning(*t, "the pod has no address yet, or only one that its Node lists as external")
	}
	var noCA *failure
	useOwn := func() {
		if t.own = true; c.given.CAFile == "" {
			if t.authority, noCA = c.ownAuthority(ctx); noCA != nil {
				t.authority = authority{x509.NewCertPool(), "the signer's CA"}
			}
		}
	}
	if t.own {
		useOwn()
	}
	err := c.handshake(ctx, r)
	// A gate whose flags are unknown shows its authority by its certificate.
	if leaf := refusedLeaf(err); leaf != nil && t.gate == nil && names.IssuedByOwnSigner(leaf) {
		useOwn()
		err = c.handshake(ctx, r)
	}
	switch leaf := refusedLeaf(err); {
	case err == nil:
		return nil
	case r.passed[reach] == "" && t.isSidecar() && t.gate.notRunning == "" && !isRefused(err):
		r.outOfReach = true
		return &failure{step: reach, cause: err.Error()}
	case r.passed[reach] == "":
		return c.unreachable(ctx, *t, err)
	case leaf != nil && noCA != nil && names.IssuedByOwnSigner(leaf):
		return noCA.at(trust, "the certificate is from rbacgate's signer")
	}
	return c.untrusted(ctx, *t, err)
}

func (c *Checker) handshake(ctx context.Context, r *report) error {
	t := r.target
	r.passed[reach] = ""
	conn, err := (&net.Dialer{Timeout: c.given.Timeout}).DialContext(ctx, "tcp", t.address())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	r.passed[reach] = "connected to " + conn.RemoteAddr().String()

	ctx, cancel := context.WithTimeout(ctx, c.given.Timeout)
	defer cancel()
	secured := tls.Client(conn, t.tlsConfig())
	if err := secured.HandshakeContext(ctx); err != nil {
		return err
	}
	leaf := secured.ConnectionState().PeerCertificates[0]
	r.target.own = t.own || names.IssuedByOwnSigner(leaf)
	r.passed[trust] = fmt.Sprintf("the certificate is for %s, chains to %s and expires %s", t.serverName, t.authority.name, timestamp(leaf.NotAfter))
	return nil
}

// refusedLeaf returns the certificate that a handshake's error is about, or nil.
func refusedLeaf(err error) *x509.Certificate {
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return refused.UnverifiedCertificates[0]
	}
	return nil
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
