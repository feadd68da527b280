package identity

import (
	"crypto"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
)

// maxNodeInName leaves room for the suffix of an Event named after a request.
const maxNodeInName = 150

// request describes a certificate that the gate needs.
type request struct {
	usage certdir.Usage
	// node is empty for the certificate of a Service, which has service and namespace instead.
	node, service, namespace string
	host                     string // of the pod in that Service, if it asks for its own name too
	signer                   string
	lifetime                 time.Duration
	// sans is empty for a client certificate.
	sans sans
}

func (o *Options) clientRequest() request {
	return request{usage: certdir.Client, node: o.Node, signer: o.ClientSigner, lifetime: o.Lifetime}
}

// servingRequest says what scrapers will verify. A Service is in the namespace of the
// gate's account, since that is the only one for which the signer would sign.
func (o *Options) servingRequest(needs Needs, namespace string) request {
	r := request{usage: certdir.Serving, signer: o.ServingSigner, lifetime: o.Lifetime}
	if o.Service == "" {
		r.node = o.Node
		r.sans, _ = o.servingSANs(needs)
	} else {
		r.host, r.service = names.SplitServiceName(o.Service)
		r.namespace, r.sans.dnsNames = namespace, names.SidecarDNSNames(o.Service, namespace)
	}
	return r
}

// leaf returns what is asked for, and the CSR API's name for its usage.
func (r request) leaf() (pki.Leaf, certificatesv1.KeyUsage) {
	if r.usage == certdir.Client {
		return pki.Leaf{Subject: names.ClientSubject(r.node), Usage: x509.ExtKeyUsageClientAuth}, certificatesv1.UsageClientAuth
	}
	leaf := pki.Leaf{Usage: x509.ExtKeyUsageServerAuth, IPs: r.sans.ips, DNSNames: r.sans.dnsNames}
	if leaf.Subject.CommonName = r.service; r.service == "" {
		leaf.Subject = names.ServingSubject(r.node)
	}
	return leaf, certificatesv1.UsageServerAuth
}

func (r request) builtInSigner() bool {
	return r.signer == names.ServingSigner || r.signer == names.ClientSigner
}

// withKey names the request after the key and all that is asked for, so that a
// restart finds the same one, and changed flags do not.
func (r request) withKey(key crypto.Signer) (*pending, error) {
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	leaf, usage := r.leaf()
	text, err := pki.NewRequest(leaf, key)
	if err != nil {
		return nil, err
	}
	seconds := int32(r.lifetime / time.Second) //nolint:gosec // Validate bounds it
	sum := sha256.Sum256(fmt.Appendf(public, "\n%s\n%s\n%d\n%s", r.node, r.signer, seconds, strings.Join(r.sans.list(), ",")))
	owner := strings.TrimRight(r.node[:min(len(r.node), maxNodeInName)], ".-")
	if r.service != "" {
		owner = r.namespace + "." + r.service
	}

	object := &csr{Spec: certificatesv1.CertificateSigningRequestSpec{
		Request: text, SignerName: r.signer, ExpirationSeconds: &seconds,
		Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, usage},
	}}
	object.Name = fmt.Sprintf("rbacgate-%s-%s-%x", r.usage, owner, sum[:8])
	object.Labels = map[string]string{names.UsageLabel: string(r.usage)}
	return &pending{key: key, object: object}, nil
}

// foreign says why a certificate is not this gate's at all, and must never be presented.
func (r request) foreign(leaf *x509.Certificate) error {
	want, usage := r.leaf()
	if len(leaf.ExtKeyUsage) > 0 && !slices.Contains(leaf.ExtKeyUsage, want.Usage) && !slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny) {
		return fmt.Errorf("it is not for %s", usage)
	}
	// A gate has no copy of our signer's CA, which may be replaced at any time.
	switch own := r.signer == names.OwnSigner; {
	case own && leaf.IsCA:
		return errors.New("it is a CA")
	case own && !names.IssuedByOwnSigner(leaf):
		return fmt.Errorf("it is from %q, not from the signer %s", leaf.Issuer, r.signer)
	case !own && names.IssuedByOwnSigner(leaf):
		return fmt.Errorf("it is from the signer %s, not from %s", names.OwnSigner, r.signer)
	}
	// Nothing reads a server's subject, and other signers rewrite it.
	if r.usage == certdir.Serving && !r.builtInSigner() {
		return nil
	}
	if leaf.Subject.CommonName != want.Subject.CommonName || !slices.Equal(leaf.Subject.Organization, want.Subject.Organization) {
		return fmt.Errorf("its subject is %q, not %q", leaf.Subject, want.Subject)
	}
	return nil
}

// mismatch says why a certificate of this gate is not what it would get today.
//
// The signer's answer is excused whatever asking again would only repeat, and does no
// harm: SANs that the signer added, a clock ahead of ours, and a client CA other than
// the CA of the API server's own certificate.
func (r request) mismatch(pair *tls.Certificate, ca *x509.CertPool, answer bool) error {
	leaf := pair.Leaf
	if !answer && time.Now().Before(leaf.NotBefore) {
		return fmt.Errorf("it is not valid before %s", leaf.NotBefore.Format(time.RFC3339))
	}
	if r.usage == certdir.Serving {
		have, want := sans{leaf.IPAddresses, leaf.DNSNames}.list(), r.sans.list()
		lacking := slices.ContainsFunc(want, func(san string) bool { return !slices.Contains(have, san) })
		if lacking || !answer && len(have) != len(want) {
			return fmt.Errorf("it is for %v, not %v", have, want)
		}
	}
	if ca == nil || !r.builtInSigner() || answer && r.usage == certdir.Client {
		return nil
	}
	if err := chainsTo(ca, pair); err != nil {
		return fmt.Errorf("it does not chain to the cluster CA: %w", err)
	}
	return nil
}

// chainsTo overlooks the certificate's own dates, which are judged apart.
func chainsTo(ca *x509.CertPool, pair *tls.Certificate) error {
	leaf, at := pair.Leaf, time.Now()
	if at.Before(leaf.NotBefore) || at.After(leaf.NotAfter) {
		at = leaf.NotBefore.Add(min(pki.Backdate, leaf.NotAfter.Sub(leaf.NotBefore)))
	}
	return pki.VerifyChain(pair, ca, x509.ExtKeyUsageAny, at)
}
