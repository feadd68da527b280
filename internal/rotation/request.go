package rotation

import (
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

// maxNodeInName leaves room for the suffix of an Event named after a request.
const maxNodeInName = 150

// Request describes the certificate that a gate needs.
type Request struct {
	Usage certdir.Usage
	// Node is empty for the certificate of a Service, which has Service and Namespace instead.
	Node, Service, Namespace string
	Signer                   string
	Lifetime                 time.Duration
	// SANs is empty for a client certificate.
	SANs SANs
}

// SANs are the addresses and names that a serving certificate is valid for.
type SANs struct {
	IPs      []net.IP
	DNSNames []string
}

// AddIP adds an address unless it is there. A certificate cannot hold its zone.
func (s *SANs) AddIP(addr netip.Addr) {
	if ip := net.IP(addr.Unmap().AsSlice()); !slices.ContainsFunc(s.IPs, ip.Equal) {
		s.IPs = append(s.IPs, ip)
	}
}

// AddName adds a DNS name unless it is there.
func (s *SANs) AddName(name string) {
	if !slices.Contains(s.DNSNames, name) {
		s.DNSNames = append(s.DNSNames, name)
	}
}

// List returns the SANs as text, in an order that does not depend on the input's.
func (s SANs) List() []string {
	var list []string
	for _, ip := range s.IPs {
		list = append(list, ip.String())
	}
	for _, name := range s.DNSNames {
		list = append(list, strings.ToLower(name))
	}
	slices.Sort(list)
	return slices.Compact(list)
}

func (r Request) subject() pkix.Name {
	if r.Usage == certdir.Client {
		return names.ClientSubject(r.Node)
	}
	if r.Service != "" {
		return pkix.Name{CommonName: r.Service}
	}
	return names.ServingSubject(r.Node)
}

// purpose returns the extended key usage, and the CSR API's name for it.
func (r Request) purpose() (x509.ExtKeyUsage, string) {
	if r.Usage == certdir.Client {
		return x509.ExtKeyUsageClientAuth, "client auth"
	}
	return x509.ExtKeyUsageServerAuth, "server auth"
}

func (r Request) builtInSigner() bool {
	return r.Signer == names.ServingSigner || r.Signer == names.ClientSigner
}

// object returns the CertificateSigningRequest for key. Its name follows from
// the key and all that is asked for, so a restart finds the same request, and
// changed flags do not.
func (r Request) object(key crypto.Signer) (*kube.CSR, error) {
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject:     r.subject(),
		IPAddresses: r.SANs.IPs,
		DNSNames:    r.SANs.DNSNames,
	}, key)
	if err != nil {
		return nil, err
	}
	seconds := int64(r.Lifetime / time.Second)
	sum := sha256.Sum256(fmt.Appendf(public, "\n%s\n%s\n%d\n%s", r.Node, r.Signer, seconds, strings.Join(r.SANs.List(), ",")))
	owner := strings.TrimRight(r.Node[:min(len(r.Node), maxNodeInName)], ".-")
	if r.Service != "" {
		owner = r.Namespace + "." + r.Service
	}
	_, usage := r.purpose()

	object := kube.NewCSR(fmt.Sprintf("rbacgate-%s-%s-%x", r.Usage, owner, sum[:8]))
	object.Metadata.Labels = map[string]string{names.UsageLabel: string(r.Usage)}
	object.Spec.Request = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
	object.Spec.SignerName = r.Signer
	object.Spec.ExpirationSeconds = seconds
	object.Spec.Usages = []string{"digital signature", usage}
	return object, nil
}
