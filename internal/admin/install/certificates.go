package install

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
)

const (
	// firstLifetime is what a gate asks for by default when it renews.
	firstLifetime = 30 * 24 * time.Hour
	// ownLifetime is that of a client certificate which only install renews, like kubeadm's own.
	ownLifetime = 365 * 24 * time.Hour
)

func servingLeaf(n node) pki.Leaf {
	leaf := pki.Leaf{Subject: names.ServingSubject(n.name), Usage: x509.ExtKeyUsageServerAuth, Lifetime: firstLifetime}
	for _, ip := range n.ips {
		leaf.IPs = append(leaf.IPs, ip.AsSlice())
	}
	return leaf
}

func clientLeaf(n node) pki.Leaf {
	return pki.Leaf{Subject: names.ClientSubject(n.name), Usage: x509.ExtKeyUsageClientAuth, Lifetime: firstLifetime}
}

// healthLeaf lasts as long as the CA, so the API server's readiness depends on
// nothing else. It is in no group, so it can do only what any user can.
func healthLeaf() pki.Leaf {
	return pki.Leaf{Subject: pkix.Name{CommonName: names.HealthUser}, Usage: x509.ExtKeyUsageClientAuth}
}

// certificate reads the pair of that name from the sidecar's directory of files, or else signs one.
func (r *run) certificate(s sidecar, name string, want pki.Leaf) (pair *tls.Certificate, err error) {
	ca, err := r.clusterCA()
	if err != nil {
		return nil, err
	}
	origin := "a certificate signed with " + ca.file
	if s.source == givenFiles {
		origin = filepath.Join(s.sourcePath, name+".crt")
		if pair, err = files.KeyPair(origin, keyBeside(origin))(files.Read); err == nil {
			err = r.checkIsNoComponents(pair, filepath.Dir(ca.file))
		}
	} else if err = ca.errSigner; err == nil {
		pair, err = pki.Issue(ca.signer, want, time.Now())
	}
	if err == nil && want.Usage == x509.ExtKeyUsageServerAuth {
		err = checkServing(pair, want)
	} else if err == nil {
		err = checkClient(pair, want, ca)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	return pair, nil
}

// checkClient also keeps a component's or an administrator's credential out of the sidecar.
func checkClient(pair *tls.Certificate, want pki.Leaf, ca clusterCA) error {
	if subject := pair.Leaf.Subject; subject.CommonName != want.Subject.CommonName || !slices.Equal(subject.Organization, want.Subject.Organization) {
		return fmt.Errorf("its subject is %q, not %q", subject, want.Subject)
	}
	return pki.VerifyChain(pair, ca.trusted.Pool(), want.Usage, time.Now())
}

// checkServing takes any issuer, since only the scrapers need to trust it.
func checkServing(pair *tls.Certificate, want pki.Leaf) error {
	if pair.Leaf.IsCA {
		return errors.New("it is a CA, whose key a sidecar must not hold")
	}
	itself := pki.Bundle{Certificates: []*x509.Certificate{pair.Leaf}}
	if err := pki.VerifyChain(pair, itself.Pool(), want.Usage, time.Now()); err != nil {
		return err
	}
	// One with DNS names is for scrapers that verify a name instead.
	for _, ip := range want.IPs {
		if err := pair.Leaf.VerifyHostname(ip.String()); err != nil && len(pair.Leaf.DNSNames) == 0 {
			return err
		}
	}
	return nil
}

// checkIsNoComponents refuses the keys in kubeadm's directory that would do for a
// serving certificate. With one, a sidecar could pass as the API server or write to etcd.
func (r *run) checkIsNoComponents(pair *tls.Certificate, pkiDir string) error {
	for _, name := range []string{"apiserver.crt", "etcd/server.crt", "etcd/peer.crt"} {
		path := filepath.Join(pkiDir, name)
		if chain, err := files.ReadBundle(path, r.disk.read); err == nil && pki.IsKeyOf(pair.PrivateKey.(crypto.Signer), chain.Certificates[0]) {
			return fmt.Errorf("it has the key of %s, which a sidecar must not hold", path)
		}
	}
	return nil
}
