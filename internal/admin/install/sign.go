package install

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/rbacgate/rbacgate/internal/names"
)

const (
	// firstLifetime is what a gate asks for by default when it renews.
	firstLifetime = 30 * 24 * time.Hour
	// ownLifetime is that of a client certificate which only install renews, like kubeadm's own.
	ownLifetime = 365 * 24 * time.Hour
	// backdate allows for clocks that differ, as Kubernetes' signers do.
	backdate = 5 * time.Minute
)

// profile is one kind of certificate. Each has a single extended key usage, so
// that none can stand in for another.
type profile struct {
	subject  pkix.Name
	usage    x509.ExtKeyUsage
	ips      []netip.Addr
	lifetime time.Duration // 0 means as long as the CA
}

func servingProfile(n node) profile {
	return profile{names.ServingSubject(n.name), x509.ExtKeyUsageServerAuth, n.ips, firstLifetime}
}

func clientProfile(n node) profile {
	return profile{names.ClientSubject(n.name), x509.ExtKeyUsageClientAuth, nil, firstLifetime}
}

// healthProfile never needs renewing, so the API server's readiness depends on
// nothing else. It is in no group, so it can do only what any user can.
func healthProfile() profile {
	return profile{subject: pkix.Name{CommonName: names.HealthUser}, usage: x509.ExtKeyUsageClientAuth}
}

// sign makes a new key and a certificate for it.
func (p profile) sign(ca *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:               p.subject,
		NotBefore:             now.Add(-backdate),
		NotAfter:              ca.Leaf.NotAfter,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{p.usage},
		BasicConstraintsValid: true,
	}
	if end := now.Add(p.lifetime); p.lifetime > 0 && end.Before(template.NotAfter) {
		template.NotAfter = end
	}
	for _, ip := range p.ips {
		template.IPAddresses = append(template.IPAddresses, ip.AsSlice())
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// accept says why a certificate made elsewhere cannot do this profile's job. A
// serving certificate may come from any CA that the scrapers trust.
func (p profile) accept(pair *tls.Certificate, clientCAs *x509.CertPool) error {
	leaf := pair.Leaf
	options := x509.VerifyOptions{Roots: clientCAs, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{p.usage}}
	for _, der := range pair.Certificate[1:] {
		intermediate, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		options.Intermediates.AddCert(intermediate)
	}
	if p.usage == x509.ExtKeyUsageServerAuth {
		options.Roots = x509.NewCertPool()
		options.Roots.AddCert(leaf)
	} else if leaf.Subject.CommonName != p.subject.CommonName || !slices.Equal(leaf.Subject.Organization, p.subject.Organization) {
		// This also keeps a component's or an administrator's credential out of the sidecar.
		return fmt.Errorf("its subject is %q, not %q", leaf.Subject, p.subject)
	}
	if leaf.IsCA && p.usage == x509.ExtKeyUsageServerAuth {
		return errors.New("it is a CA, whose key a sidecar must not hold")
	}
	if _, err := leaf.Verify(options); err != nil {
		return err
	}
	// One with DNS names is for scrapers that verify a name instead.
	for _, ip := range p.ips {
		if err := leaf.VerifyHostname(ip.String()); err != nil && len(leaf.DNSNames) == 0 {
			return err
		}
	}
	return nil
}

// encodePair returns a certificate's chain and its key as PEM.
func encodePair(pair *tls.Certificate) (chain, key []byte, err error) {
	for _, der := range pair.Certificate {
		chain = append(chain, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	der, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	return chain, pem.EncodeToMemory(&pem.Block{Type: keyutil.PrivateKeyBlockType, Bytes: der}), err
}
