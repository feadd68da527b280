package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"time"
)

// Backdate is how long before its issue a certificate starts, to allow for clocks
// that differ. Kubernetes' signers use the same.
const Backdate = 5 * time.Minute

// Leaf describes a certificate that is no CA.
type Leaf struct {
	Subject pkix.Name
	// Usage is the only one, so that no certificate can stand in for another kind. It is required.
	Usage    x509.ExtKeyUsage
	IPs      []net.IP
	DNSNames []string
	// Lifetime ends with the CA's at the latest, since a holder renews by its
	// certificate's dates. 0 means as long as the CA.
	Lifetime time.Duration
}

// Sign certifies another's key.
func Sign(ca *tls.Certificate, leaf Leaf, key crypto.PublicKey, now time.Time) (*x509.Certificate, error) {
	template := leaf.template(now)
	if leaf.Lifetime == 0 || template.NotAfter.After(ca.Leaf.NotAfter) {
		template.NotAfter = ca.Leaf.NotAfter
	}
	return create(template, ca.Leaf, key, ca.PrivateKey)
}

// Issue makes a key and certifies it.
func Issue(ca *tls.Certificate, leaf Leaf, now time.Time) (*tls.Certificate, error) {
	return withNewKey(func(key crypto.Signer) (*x509.Certificate, error) { return Sign(ca, leaf, key.Public(), now) })
}

// SelfSign makes a key that certifies itself. It is no CA, so pinning it trusts nothing else.
func SelfSign(leaf Leaf, now time.Time) (*tls.Certificate, error) {
	return selfSign(leaf.template(now))
}

// NewCA makes a CA that can vouch for servers, and for neither a client nor another CA.
func NewCA(subject pkix.Name, now time.Time, lifetime time.Duration) (*tls.Certificate, error) {
	template := Leaf{Subject: subject, Usage: x509.ExtKeyUsageServerAuth, Lifetime: lifetime}.template(now)
	template.IsCA, template.MaxPathLenZero, template.KeyUsage = true, true, x509.KeyUsageCertSign
	return selfSign(template)
}

// NewRequest returns a request for leaf's subject and SANs, as PEM.
func NewRequest(leaf Leaf, key crypto.Signer) ([]byte, error) {
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: leaf.Subject, IPAddresses: leaf.IPs, DNSNames: leaf.DNSNames}, key)
	if err != nil {
		return nil, err
	}
	return encode("CERTIFICATE REQUEST", der), nil
}

func (l Leaf) template(now time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject: l.Subject, IPAddresses: l.IPs, DNSNames: l.DNSNames,
		NotBefore: now.Add(-Backdate), NotAfter: now.Add(l.Lifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{l.Usage},
		BasicConstraintsValid: true,
	}
}

func selfSign(template *x509.Certificate) (*tls.Certificate, error) {
	return withNewKey(func(key crypto.Signer) (*x509.Certificate, error) {
		return create(template, template, key.Public(), key)
	})
}

func withNewKey(certify func(crypto.Signer) (*x509.Certificate, error)) (*tls.Certificate, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	certificate, err := certify(key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{certificate.Raw}, PrivateKey: key, Leaf: certificate}, nil
}

func create(template, parent *x509.Certificate, key crypto.PublicKey, signer crypto.PrivateKey) (*x509.Certificate, error) {
	if template.ExtKeyUsage[0] == x509.ExtKeyUsageAny { // which is the zero value
		return nil, errors.New("a certificate needs one usage")
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key, signer)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// VerifyChain verifies a pair's certificate, with the rest of its chain as intermediates.
func VerifyChain(pair *tls.Certificate, roots *x509.CertPool, usage x509.ExtKeyUsage, at time.Time) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}, CurrentTime: at}
	for _, der := range pair.Certificate[1:] {
		intermediate, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		options.Intermediates.AddCert(intermediate)
	}
	_, err := pair.Leaf.Verify(options)
	return err
}
