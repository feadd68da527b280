package ca

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rbacgate/rbacgate/internal/names"
)

const (
	caYears = 10
	// backdate allows for clocks that differ, as Kubernetes' signers do.
	backdate = 5 * time.Minute
)

// newCA returns the data of a Secret that holds a new CA.
func newCA(now time.Time) (map[string][]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// Some verifiers try only the first CA of a name, so each has its own.
		Subject:   pkix.Name{CommonName: "rbacgate CA " + rand.Text()[:10]},
		NotBefore: now.Add(-backdate), NotAfter: now.AddDate(caYears, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		KeyUsage: x509.KeyUsageCertSign, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return map[string][]byte{
		names.CACertificateKey: encodeCertificate(certificate),
		names.CAPrivateKey:     pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
	}, err
}

// parseCA reads a Secret's data. The CA is the first certificate. What signed
// that is left out, or scrapers would trust all else that it signs.
func parseCA(data map[string][]byte) (*tls.Certificate, error) {
	for _, key := range []string{names.CACertificateKey, names.CAPrivateKey} {
		if len(data[key]) == 0 {
			return nil, fmt.Errorf("it has no %s", key)
		}
	}
	ca, err := tls.X509KeyPair(withoutBOM(data[names.CACertificateKey]), withoutBOM(data[names.CAPrivateKey]))
	if err != nil {
		return nil, err
	}
	switch usages := ca.Leaf.ExtKeyUsage; {
	case !ca.Leaf.IsCA || ca.Leaf.KeyUsage != 0 && ca.Leaf.KeyUsage&x509.KeyUsageCertSign == 0:
		return nil, errors.New("its certificate may not sign others")
	case len(usages) > 0 && !slices.Contains(usages, x509.ExtKeyUsageServerAuth) && !slices.Contains(usages, x509.ExtKeyUsageAny):
		return nil, errors.New("its certificate is not for server authentication")
	}
	return &ca, nil
}

// bundle is the CAs to trust.
type bundle []*x509.Certificate

// parseBundle keeps the CA certificates in text, each once. Nothing else is ever
// published, such as a key that was pasted into the record with its certificate.
func parseBundle(text string) (b bundle) {
	for block, rest := pem.Decode(withoutBOM([]byte(text))); block != nil; block, rest = pem.Decode(rest) {
		if ca, err := x509.ParseCertificate(block.Bytes); err == nil && ca.IsCA && !slices.ContainsFunc(b, ca.Equal) {
			b = append(b, ca)
		}
	}
	return b
}

// with returns current, followed by the others that have not expired.
func (b bundle) with(current *x509.Certificate, now time.Time) bundle {
	return append(bundle{current}, slices.DeleteFunc(slices.Clone(b), func(ca *x509.Certificate) bool {
		return ca.Equal(current) || now.After(ca.NotAfter)
	})...)
}

func (b bundle) String() string {
	var text []byte
	for _, ca := range b {
		text = append(text, encodeCertificate(ca.Raw)...)
	}
	return string(text)
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// withoutBOM removes the byte order marks that editors put before a file's first
// block, which would hide it. Joined files have several.
func withoutBOM(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\ufeff"), nil) }
