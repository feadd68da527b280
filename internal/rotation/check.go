package rotation

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/names"
)

// foreign says why a certificate is not this gate's at all, and must never be presented.
func (r Request) foreign(leaf *x509.Certificate) error {
	purpose, purposeName := r.purpose()
	if len(leaf.ExtKeyUsage) > 0 && !slices.Contains(leaf.ExtKeyUsage, purpose) && !slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny) {
		return fmt.Errorf("it is not for %s", purposeName)
	}
	// A gate has no copy of our signer's CA, which may be replaced at any time.
	switch own := r.Signer == names.OwnSigner; {
	case own && leaf.IsCA:
		return errors.New("it is a CA")
	case own && !names.IssuedByOwnSigner(leaf):
		return fmt.Errorf("it is from %q, not from the signer %s", leaf.Issuer, r.Signer)
	case !own && names.IssuedByOwnSigner(leaf):
		return fmt.Errorf("it is from the signer %s, not from %s", names.OwnSigner, r.Signer)
	}
	// Nothing reads a server's subject, and other signers rewrite it.
	if r.Usage == certdir.Serving && !r.builtInSigner() {
		return nil
	}
	if want := r.subject(); leaf.Subject.CommonName != want.CommonName || !slices.Equal(leaf.Subject.Organization, want.Organization) {
		return fmt.Errorf("its subject is %q, not %q", leaf.Subject, want)
	}
	return nil
}

// mismatch says why a certificate of this gate is not what it would get today.
//
// One that the signer has just issued is excused whatever asking again would
// only repeat, and does no harm: SANs that the signer added, a clock ahead of
// ours, and a client CA other than the CA of the API server's own certificate.
func (r Request) mismatch(pair *tls.Certificate, ca *x509.CertPool, justIssued bool) error {
	leaf := pair.Leaf
	if !justIssued && time.Now().Before(leaf.NotBefore) {
		return fmt.Errorf("it is not valid before %s", leaf.NotBefore.Format(time.RFC3339))
	}
	if r.Usage == certdir.Serving {
		have, want := SANs{leaf.IPAddresses, leaf.DNSNames}.List(), r.SANs.List()
		lacking := slices.ContainsFunc(want, func(san string) bool { return !slices.Contains(have, san) })
		if lacking || !justIssued && len(have) != len(want) {
			return fmt.Errorf("it is for %v, not %v", have, want)
		}
	}
	if ca == nil || !r.builtInSigner() || justIssued && r.Usage == certdir.Client {
		return nil
	}
	if err := verifyChain(pair, ca); err != nil {
		return fmt.Errorf("it does not chain to the cluster CA: %w", err)
	}
	return nil
}

// verifyChain leaves the leaf's own validity period to the caller.
func verifyChain(pair *tls.Certificate, ca *x509.CertPool) error {
	options := x509.VerifyOptions{
		Roots:         ca,
		Intermediates: x509.NewCertPool(),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
		CurrentTime:   time.Now(),
	}
	if options.CurrentTime.Before(pair.Leaf.NotBefore) || options.CurrentTime.After(pair.Leaf.NotAfter) {
		options.CurrentTime = pair.Leaf.NotBefore.Add(min(backdate, pair.Leaf.NotAfter.Sub(pair.Leaf.NotBefore)))
	}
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
