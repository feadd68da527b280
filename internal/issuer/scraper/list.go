package scraper

import (
	"bytes"
	"crypto/x509"
	"slices"
	"time"

	"github.com/rbacgate/rbacgate/internal/pki"
)

const (
	// The list normally has two that are good. It grows only while something is wrong.
	maxListed = 8
	// This many at each end of a full list stay. The oldest are from before the
	// trouble, and the newest may be on their way to the Secret or to a scraper.
	keptAtEnds = 2
)

// list is the good certificates, in the order in which they were listed.
type list []*x509.Certificate

// parseList leaves out what has expired. The flaw says what else was wrong with text.
func parseList(text string, now time.Time) (_ list, flaw error) {
	if text == "" {
		return nil, nil
	}
	parsed, err := pki.ParseBundle([]byte(text))
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(parsed.Certificates, func(c *x509.Certificate) bool { return now.After(c.NotAfter) }), parsed.Warning
}

func (l list) String() string { return string(pki.EncodeCertificates(l...)) }

// find returns the entry whose PEM is exactly text, or nil. It does not parse text.
func (l list) find(text []byte) *x509.Certificate {
	for _, c := range l {
		if bytes.Equal(pki.EncodeCertificates(c), text) {
			return c
		}
	}
	return nil
}

// tooSoon reports whether the next entry must wait. The signer that made the
// newest gets the time to give gates notice and deliver it. A full list changes
// once a minute at most, since every gate is sent each version.
func (l list) tooSoon(now time.Time, notice time.Duration) bool {
	if len(l) == 0 {
		return false
	}
	pause := notice + 2*period
	if len(l) >= maxListed {
		pause = max(pause, time.Minute)
	}
	// The maker's clock may be ahead of ours.
	return age(l[len(l)-1], now).Abs() < pause
}

// with appends a certificate. From a full list it drops the entry that was
// followed soonest by another, since scrapers had the least time to pick that up.
func (l list) with(added, inSecret *x509.Certificate) list {
	l = slices.Clone(l)
	if len(l) >= maxListed {
		served := func(i int) time.Duration { return l[i+1].NotBefore.Sub(l[i].NotBefore) }
		drop := -1
		for i := keptAtEnds; i < len(l)-keptAtEnds; i++ {
			if l[i] != inSecret && (drop < 0 || served(i) <= served(drop)) {
				drop = i
			}
		}
		l = slices.Delete(l, drop, drop+1)
	}
	return append(l, added)
}
