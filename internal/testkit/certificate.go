package testkit

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// Cert is a certificate with its key.
type Cert struct {
	*tls.Certificate
	CertPEM, KeyPEM string
}

// Issue signs template with parent, or with its own key if that is nil. Unless
// the template says otherwise, it is good from a minute ago for a day.
func Issue(t testing.TB, parent *Cert, template x509.Certificate) *Cert {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(t, err)
	template.NotBefore = cmp.Or(template.NotBefore, time.Now().Add(-time.Minute))
	template.NotAfter = cmp.Or(template.NotAfter, time.Now().Add(24*time.Hour))
	template.BasicConstraintsValid = true
	signer := &tls.Certificate{Leaf: &template, PrivateKey: key}
	if parent != nil {
		signer = parent.Certificate
	}
	der, err := x509.CreateCertificate(rand.Reader, &template, signer.Leaf, key.Public(), signer.PrivateKey)
	Check(t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	Check(t, err)
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	Check(t, err)
	return &Cert{&pair, string(certPEM), string(keyPEM)}
}

// SelfSigned returns a certificate that serves as a CA, as a server at
// 127.0.0.1, and as the client of that name.
func SelfSigned(t testing.TB, name string) *Cert {
	t.Helper()
	return Issue(t, nil, x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, IPAddresses: []net.IP{{127, 0, 0, 1}}})
}

// Pool returns a new pool of this certificate alone.
func (c *Cert) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(c.Leaf)
	return pool
}
