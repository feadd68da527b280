package authn

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/asn1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
)

const (
	// maxChain is how many certificates a caller may send. Each can cost a signature check.
	maxChain = 8
	// recheckRejection is how long a connection's bad certificate stays rejected
	// without another look. It may only have been ahead of our clock.
	recheckRejection = 5 * time.Second
)

// verdict is the result of verifying a connection's chain. It holds until the
// CAs are replaced or a certificate of the chain expires.
type verdict struct {
	roots  *x509.CertPool
	until  time.Time
	caller *authenticator.Response
	err    error
}

type verdictKey struct{}

// ConnContext returns the context for the requests of one connection, whose
// client certificate is then verified once and not on each request.
func ConnContext(ctx context.Context) context.Context {
	return context.WithValue(ctx, verdictKey{}, new(atomic.Pointer[verdict]))
}

// NewClientCertificate returns an authenticator that makes of a client certificate
// the user that the API server would. clientCAs is as for New.
func NewClientCertificate(clientCAs func() *x509.CertPool) authenticator.Request {
	return authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		caller, err := byCertificate(r, clientCAs())
		return caller, caller != nil, err
	})
}

func byCertificate(r *http.Request, roots *x509.CertPool) (*authenticator.Response, error) {
	// To crypto/x509, no roots would mean the system's.
	if roots == nil || r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return nil, nil
	}
	if length := len(r.TLS.PeerCertificates); length > maxChain {
		return nil, rejected("client certificate: a chain of %d is longer than %d", length, maxChain)
	}
	last, ok := r.Context().Value(verdictKey{}).(*atomic.Pointer[verdict])
	if !ok {
		last = new(atomic.Pointer[verdict])
	}
	v := last.Load()
	if now := time.Now(); v == nil || v.roots != roots || now.After(v.until) {
		v = verify(r.TLS.PeerCertificates, roots, now)
		last.Store(v)
	}
	return v.caller, v.err
}

func verify(presented []*x509.Certificate, roots *x509.CertPool, now time.Time) *verdict {
	leaf := presented[0]
	intermediates, leftOut := vouchedFor(presented[1:], roots, now)
	v := &verdict{roots: roots, until: now.Add(recheckRejection)}
	chains, err := leaf.Verify(x509.VerifyOptions{
		Roots: roots, Intermediates: intermediates, CurrentTime: now,
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	switch {
	case err != nil && leftOut != nil:
		v.err = rejected("client certificate: %v; its chain: %v", err, leftOut)
	case err != nil:
		v.err = rejected("client certificate: %v", err)
	default:
		v.until = slices.MinFunc(chains[0], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
		v.caller, v.err = userOf(leaf)
	}
	return v
}

func userOf(leaf *x509.Certificate) (*authenticator.Response, error) {
	if leaf.Subject.CommonName == "" {
		return nil, rejected("the client certificate has no common name")
	}
	caller := &user.DefaultInfo{
		Name:   leaf.Subject.CommonName,
		Groups: WithAuthenticated(leaf.Subject.CommonName, leaf.Subject.Organization),
		Extra:  map[string][]string{user.CredentialIDKey: {fmt.Sprintf("X509SHA256=%x", sha256.Sum256(leaf.Raw))}},
	}
	for _, name := range leaf.Subject.Names {
		if !name.Type.Equal(asn1.X509UID()) {
			continue
		}
		uid, _ := name.Value.(string)
		if uid == "" || caller.UID != "" {
			return nil, rejected("the client certificate has an empty UID, or more than one")
		}
		caller.UID = uid
	}
	return &authenticator.Response{User: caller}, nil
}

// vouchedFor returns the candidates that lead to roots, and why another does not.
//
// crypto/x509 works up from the leaf, so with a few self-made intermediates
// anyone could have it check 100 signatures, with the slowest keys there are.
// Working down from the roots uses no key that they do not vouch for.
func vouchedFor(candidates []*x509.Certificate, roots *x509.CertPool, now time.Time) (pool *x509.CertPool, leftOut error) {
	options := x509.VerifyOptions{
		Roots: roots, Intermediates: x509.NewCertPool(), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	}
	for {
		var rest []*x509.Certificate
		leftOut = nil
		for _, candidate := range candidates {
			if _, err := candidate.Verify(options); err != nil {
				rest, leftOut = append(rest, candidate), err
			} else {
				options.Intermediates.AddCert(candidate)
			}
		}
		if len(rest) == len(candidates) {
			return options.Intermediates, leftOut
		}
		candidates = rest
	}
}

// WithAuthenticated adds system:authenticated to a user's groups where the API server would.
func WithAuthenticated(name string, groups []string) []string {
	if name == user.Anonymous || slices.Contains(groups, user.AllAuthenticated) || slices.Contains(groups, user.AllUnauthenticated) {
		return groups
	}
	return append(slices.Clip(groups), user.AllAuthenticated)
}
