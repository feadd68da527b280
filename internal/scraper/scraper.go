package scraper

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/names"
)

// Why a scraper's certificate is no good.
var (
	ErrNotListed = fmt.Errorf("%w: the scraper's certificate is not in %s of the signer's ConfigMap %s", authn.ErrRejected, names.Scrapers, names.CA)
	ErrExpired   = fmt.Errorf("%w: the scraper's certificate has expired", authn.ErrRejected)
)

// Caller is the user who has shown one listed certificate.
type Caller struct {
	user.Info
	certificate *x509.Certificate
	response    authenticator.Response
	revoked     chan struct{}
}

func newCaller(certificate *x509.Certificate) *Caller {
	c := &Caller{certificate: certificate, revoked: make(chan struct{}), Info: &user.DefaultInfo{
		Name:  names.ScraperUser,
		Extra: map[string][]string{user.CredentialIDKey: {fmt.Sprintf("X509SHA256=%x", sha256.Sum256(certificate.Raw))}},
	}}
	c.response.User = c
	return c
}

// Revoked is closed once the certificate has left the list.
func (c *Caller) Revoked() <-chan struct{} { return c.revoked }

// Expires is the last moment at which the certificate is good.
func (c *Caller) Expires() time.Time { return c.certificate.NotAfter }

type callers []*Caller

func (all callers) find(certificate *x509.Certificate) *Caller {
	for _, c := range all {
		if bytes.Equal(c.certificate.Raw, certificate.Raw) {
			return c
		}
	}
	return nil
}

// List is the certificates that are good.
type List struct{ current atomic.Pointer[callers] }

func (l *List) callers() callers {
	if current := l.current.Load(); current != nil {
		return *current
	}
	return nil
}

// Set replaces the list, and revokes what it no longer has. Calls must not overlap.
func (l *List) Set(certificates []*x509.Certificate) {
	old, next := l.callers(), callers{}
	for _, certificate := range certificates {
		if next.find(certificate) != nil {
			continue
		}
		c := old.find(certificate)
		if c == nil {
			c = newCaller(certificate)
		}
		next = append(next, c)
	}
	l.current.Store(&next)
	for _, c := range old {
		if !slices.Contains(next, c) {
			close(c.revoked)
		}
	}
}

// Before returns an authenticator that makes a Caller of a listed certificate, and
// leaves every other request to others.
func (l *List) Before(others authenticator.Request) authenticator.Request {
	return authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		caller, rejection := l.check(r)
		if caller != nil {
			return &caller.response, true, nil
		}
		response, ok, err := others.AuthenticateRequest(r)
		switch {
		case ok || rejection == nil:
		case err == nil:
			err = rejection
		case errors.Is(err, authn.ErrRejected): // and not a token that could not be checked
			err = fmt.Errorf("%w; %w", rejection, err)
		}
		return response, ok, err
	})
}

// check returns neither result for a request that does not claim to be the scraper's.
// A certificate that is ahead of our clock is good: the list shows that it was issued.
func (l *List) check(r *http.Request) (*Caller, error) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return nil, nil
	}
	shown := r.TLS.PeerCertificates[0]
	switch caller := l.callers().find(shown); {
	case caller != nil && time.Now().After(caller.Expires()):
		return nil, ErrExpired
	case caller == nil && shown.Subject.CommonName == names.ScraperUser:
		return nil, ErrNotListed
	default:
		return caller, nil
	}
}
