package ca

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rbacgate/rbacgate/internal/issuer/policy"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
)

// newCA returns the data of a Secret that holds a new CA, which lasts ten years.
func newCA(now time.Time) (map[string][]byte, error) {
	// Some verifiers try only the first CA of a name, so each has its own.
	ca, err := pki.NewCA(pkix.Name{CommonName: "rbacgate CA " + rand.Text()[:10]}, now, now.AddDate(10, 0, 0).Sub(now))
	if err != nil {
		return nil, err
	}
	certificate, key, err := pki.EncodeKeyPair(ca)
	return map[string][]byte{names.CACertificateKey: certificate, names.CAPrivateKey: key}, err
}

// parseCA reads a Secret's data. The CA is the first certificate. What signed
// that is left out, or scrapers would trust all else that it signs.
func parseCA(data map[string][]byte) (*tls.Certificate, error) {
	for _, key := range []string{names.CACertificateKey, names.CAPrivateKey} {
		if len(data[key]) == 0 {
			return nil, fmt.Errorf("it has no %s", key)
		}
	}
	chain, err := pki.ParseBundle(data[names.CACertificateKey])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", names.CACertificateKey, err)
	}
	ca, err := pki.ParseKeyPair(pki.EncodeCertificates(chain.Certificates[0]), data[names.CAPrivateKey])
	if err != nil {
		return nil, err
	}
	switch usages := ca.Leaf.ExtKeyUsage; {
	case !ca.Leaf.IsCA || ca.Leaf.KeyUsage != 0 && ca.Leaf.KeyUsage&x509.KeyUsageCertSign == 0:
		return nil, errors.New("its certificate may not sign others")
	case len(usages) > 0 && !slices.Contains(usages, x509.ExtKeyUsageServerAuth) && !slices.Contains(usages, x509.ExtKeyUsageAny):
		return nil, errors.New("its certificate is not for server authentication")
	}
	return ca, nil
}

// sign returns a serving certificate in PEM.
func sign(ca *tls.Certificate, grant policy.Grant, now time.Time) ([]byte, error) {
	certificate, err := pki.Sign(ca, pki.Leaf{
		// The space keeps this from being taken for a host name, and RFC 5280 allows 64 characters.
		Subject: pkix.Name{CommonName: fmt.Sprintf("%.64s", "rbacgate "+grant.Holder)},
		Usage:   x509.ExtKeyUsageServerAuth, IPs: grant.IPAddresses, DNSNames: grant.DNSNames, Lifetime: grant.Lifetime,
	}, grant.PublicKey, now)
	if err != nil {
		return nil, err
	}
	return pki.EncodeCertificates(certificate), nil
}

// bundle is the CAs to trust.
type bundle []*x509.Certificate

// parseBundle keeps the CA certificates in text, each once. Nothing else is ever
// published, such as a key that was pasted into the record with its certificate.
// The flaw says what was wrong with text, and costs none of the CAs.
func parseBundle(text string) (b bundle, flaw error) {
	if text == "" {
		return nil, nil
	}
	parsed, err := pki.ParseBundle([]byte(text))
	flaw = cmp.Or(err, parsed.Warning)
	for _, ca := range parsed.Certificates {
		if !ca.IsCA {
			flaw = cmp.Or(flaw, fmt.Errorf("%q is no CA", ca.Subject))
		} else if !slices.ContainsFunc(b, ca.Equal) {
			b = append(b, ca)
		}
	}
	return b, flaw
}

// with returns current, followed by the others that have not expired.
func (b bundle) with(current *x509.Certificate, now time.Time) bundle {
	return append(bundle{current}, slices.DeleteFunc(slices.Clone(b), func(ca *x509.Certificate) bool {
		return ca.Equal(current) || now.After(ca.NotAfter)
	})...)
}

func (b bundle) String() string { return string(pki.EncodeCertificates(b...)) }
