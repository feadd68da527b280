package ca

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"time"

	"github.com/rbacgate/rbacgate/internal/issuer"
)

// issue returns a serving certificate in PEM.
func issue(ca *tls.Certificate, grant issuer.Grant, now time.Time) ([]byte, error) {
	template := &x509.Certificate{
		// The space keeps this from being taken for a host name, and RFC 5280 allows 64 characters.
		Subject:  pkix.Name{CommonName: fmt.Sprintf("%.64s", "rbacgate "+grant.Holder)},
		DNSNames: grant.DNSNames, IPAddresses: grant.IPAddresses,
		NotBefore: now.Add(-backdate), NotAfter: now.Add(grant.Lifetime),
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	// A gate renews by its certificate's dates, so they must show when it stops working.
	if template.NotAfter.After(ca.Leaf.NotAfter) {
		template.NotAfter = ca.Leaf.NotAfter
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, grant.PublicKey, ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	return encodeCertificate(der), nil
}
