// Package pki makes certificates for the tests and the demo. Its functions
// panic on a template that crypto/x509 refuses, which is a mistake in the caller.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// Cert is a certificate with its key.
type Cert struct {
	Leaf    *x509.Certificate
	Key     crypto.Signer
	CertPEM []byte
	KeyPEM  []byte
}

// CA is a certificate that signs others.
type CA struct{ *Cert }

// NewCA returns a self-signed CA that is good for ten years, as kubeadm's is.
func NewCA(name string) *CA {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotAfter:              time.Now().AddDate(10, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	key := NewKey()
	return &CA{sign(template, key, template, key)}
}

// Pool returns a pool of this CA alone.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.Leaf)
	return pool
}

// Server issues a serving certificate for IP addresses and DNS names. With none,
// it is for localhost, 127.0.0.1, 127.0.0.2 and ::1.
func (ca *CA) Server(hosts ...string) *Cert {
	if len(hosts) == 0 {
		hosts = []string{"localhost", "127.0.0.1", "127.0.0.2", "::1"}
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: hosts[0]}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return ca.Issue(template, NewKey())
}

// Client issues a client certificate for a Kubernetes user.
func (ca *CA) Client(user string, groups ...string) *Cert {
	return ca.Issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, NewKey())
}

// Issue signs any template. Unless it says otherwise, the certificate is good
// from five minutes ago for thirty days.
func (ca *CA) Issue(template *x509.Certificate, key crypto.Signer) *Cert {
	return sign(template, key, ca.Leaf, ca.Key)
}

// NewKey returns a P-256 key.
func NewKey() crypto.Signer { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func sign(template *x509.Certificate, key crypto.Signer, parent *x509.Certificate, parentKey crypto.Signer) *Cert {
	filled := *template
	if filled.NotBefore.IsZero() {
		filled.NotBefore = time.Now().Add(-5 * time.Minute)
	}
	if filled.NotAfter.IsZero() {
		filled.NotAfter = time.Now().AddDate(0, 0, 30)
	}
	filled.KeyUsage |= x509.KeyUsageDigitalSignature
	der := must(x509.CreateCertificate(rand.Reader, &filled, parent, key.Public(), parentKey))
	// Kubernetes reads a service-account key's public half only from the SEC 1 form.
	block := &pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}
	if ec, ok := key.(*ecdsa.PrivateKey); ok {
		block = &pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(ec))}
	}
	return &Cert{
		Leaf:    must(x509.ParseCertificate(der)),
		Key:     key,
		CertPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		KeyPEM:  pem.EncodeToMemory(block),
	}
}

// TLS returns the pair for crypto/tls.
func (c *Cert) TLS() tls.Certificate {
	return tls.Certificate{Certificate: [][]byte{c.Leaf.Raw}, PrivateKey: c.Key, Leaf: c.Leaf}
}

// PEM returns the certificate followed by its key.
func (c *Cert) PEM() []byte { return slices.Concat(c.CertPEM, c.KeyPEM) }

// Write replaces the two files, each atomically.
func (c *Cert) Write(certFile, keyFile string) error {
	if err := WriteFile(keyFile, c.KeyPEM); err != nil {
		return err
	}
	return WriteFile(certFile, c.CertPEM)
}

// Files writes the pair to a folder that goes with the test.
func (c *Cert) Files(t testing.TB) (certFile, keyFile string) {
	t.Helper()
	return TempFile(t, "tls.crt", c.CertPEM), TempFile(t, "tls.key", c.KeyPEM)
}

// WriteFile replaces a file atomically, with mode 0600.
func WriteFile(path string, data []byte) error {
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// TempFile writes a file that goes with the test, and returns its path.
func TempFile[T string | []byte](t testing.TB, name string, data T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := WriteFile(path, []byte(data)); err != nil {
		t.Fatal(err)
	}
	return path
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
