package identity

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/pki"
)

// One API server of several, or one that is starting, can refuse a good
// certificate. So a refusal is believed only after this many in a row, over this long.
const (
	persistentRefusals = 3
	persistentFor      = 10 * time.Second
)

var (
	errMissing = errors.New("there is none yet")
	errRefused = errors.New("the API server refuses it")
)

// certificate is one that a keeper holds, and what is known about it. A nil one is missing.
type certificate struct {
	pair *tls.Certificate
	// issued is when it was signed, as nearly as can be told.
	issued, renewAt time.Time
	// answer says that this process asked for it, while askedUnder was the cluster CA.
	answer     bool
	askedUnder *x509.CertPool
	// heeded is the signer's bundle that it was last held against. replaceAt is zero
	// unless that bundle lacks its CA. Both are the keeper's.
	heeded    *x509.CertPool
	replaceAt time.Time

	mu           sync.Mutex
	mismatch     error
	refusals     int
	firstRefusal time.Time
	refused      bool
}

func issuedCertificate(pair *tls.Certificate, ca *x509.CertPool) *certificate {
	now := time.Now()
	return &certificate{pair: pair, issued: now, renewAt: renewalTime(pair.Leaf, now), answer: true, askedUnder: ca}
}

func storedCertificate(pair *tls.Certificate) *certificate {
	issued := pair.Leaf.NotBefore.Add(pki.Backdate)
	if issued.After(time.Now()) || issued.After(pair.Leaf.NotAfter) {
		issued = pair.Leaf.NotBefore // this signer backdates less
	}
	return &certificate{pair: pair, issued: issued, renewAt: renewalTime(pair.Leaf, issued)}
}

// renewalTime is at 70 to 90% of the time from issue to expiry. The share comes
// from the certificate's hash: random across gates, and the same after a restart.
func renewalTime(leaf *x509.Certificate, issued time.Time) time.Time {
	sum := sha256.Sum256(leaf.Raw)
	share := 0.7 + 0.2*float64(binary.BigEndian.Uint32(sum[:]))/math.MaxUint32
	// UTC also drops the monotonic reading: expiry goes by the wall clock.
	return issued.UTC().Add(time.Duration(share * float64(leaf.NotAfter.Sub(issued))))
}

// nextRenewal is renewAt, unless its CA has been dropped.
func (c *certificate) nextRenewal() time.Time {
	if !c.replaceAt.IsZero() && c.replaceAt.Before(c.renewAt) {
		return c.replaceAt
	}
	return c.renewAt
}

func (c *certificate) is(pair *tls.Certificate) bool { return c != nil && c.pair.Leaf.Equal(pair.Leaf) }

// judge records whether the certificate is what request would get today.
func (c *certificate) judge(request request, ca *x509.CertPool) {
	if c == nil {
		return
	}
	mismatch := request.mismatch(c.pair, ca, c.answer && ca == c.askedUnder)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mismatch = mismatch
}

// lapsed says that the certificate is missing or expired, or returns nil.
func (c *certificate) lapsed() error {
	if c == nil {
		return errMissing
	}
	if expiry := c.pair.Leaf.NotAfter; time.Now().After(expiry) {
		return fmt.Errorf("it expired at %s", expiry.Format(time.RFC3339))
	}
	return nil
}

// problem says why the certificate is not good, or returns nil.
func (c *certificate) problem() error {
	if err := c.lapsed(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refused {
		return errRefused
	}
	return c.mismatch
}

// worth ranks certificates. An expired one still beats none: a scraper's error
// and the expiry metric then show the real cause.
func (c *certificate) worth() int {
	switch {
	case c == nil:
		return 0
	case c.lapsed() != nil:
		return 1
	case c.problem() != nil:
		return 2
	default:
		return 3
	}
}

// observe takes the result of an API call made with the certificate, and reports
// whether that is the one which shows it to be persistently refused.
func (c *certificate) observe(err error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err == nil || apierrors.IsForbidden(err):
		c.refusals, c.refused = 0, false
	case apierrors.IsUnauthorized(err) && !c.refused:
		if c.refusals++; c.refusals == 1 {
			c.firstRefusal = time.Now()
		}
		// For one from another CA, the first refusal only confirms what we knew.
		c.refused = c.mismatch != nil || c.refusals >= persistentRefusals && time.Since(c.firstRefusal) >= persistentFor
		return c.refused
	}
	return false
}
