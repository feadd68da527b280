package issuer

import (
	"context"
	"crypto"
	"errors"
	"net"
	"slices"
	"time"
)

// ErrIssuerStarting is an Issuer's answer until it has first looked for its CA.
var ErrIssuerStarting = errors.New("the CA has not been read yet")

// An Issuer holds the signer's CA.
type Issuer interface {
	// Run keeps the CA until ctx ends, and calls Loop.IssuerChanged whenever Err changes.
	Run(ctx context.Context)
	// Err says why nothing can be issued now, with the cure. It does no I/O.
	Err() error
	// Issue returns a serving certificate in PEM.
	Issue(Grant) ([]byte, error)
}

// Grant is what the rules have allowed, and all of a request that reaches an Issuer.
type Grant struct {
	// Holder says, for people, whose certificate it is: "node NAME" or "namespace NAME".
	Holder      string
	PublicKey   crypto.PublicKey
	DNSNames    []string
	IPAddresses []net.IP
	Lifetime    time.Duration
}

func (r *request) grant() Grant {
	g := Grant{
		Holder: "node " + r.who.node, PublicKey: r.x509.PublicKey, Lifetime: r.settings.maxLifetime,
		DNSNames: slices.Compact(slices.Sorted(slices.Values(r.x509.DNSNames))), IPAddresses: r.x509.IPAddresses,
	}
	if r.scope == forOwnPod {
		g.Holder = "namespace " + r.who.namespace
	}
	if r.spec.ExpirationSeconds > 0 {
		g.Lifetime = min(g.Lifetime, time.Duration(r.spec.ExpirationSeconds)*time.Second)
	}
	return g
}

func (l *Loop) issuerErr() error {
	if l.settings.role != roleSigner {
		return nil
	}
	return l.issuer.Err()
}
