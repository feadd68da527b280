package policy

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/rbacgate/rbacgate/internal/names"
)

// The rules in this file look only at the request itself.

const (
	maxRequestBytes = 16 << 10
	minCurveBits    = 256
	minRSABits      = 2048
	maxRSABits      = 8192

	oidExtensionRequest = "1.2.840.113549.1.9.14"
	oidSubjectAltName   = "2.5.29.17"
)

// parseRequest accepts one PEM block and nothing around it, so that no signer
// can find another request in the same bytes.
func parseRequest(data []byte) (*x509.CertificateRequest, error) {
	empty := &x509.CertificateRequest{}
	if len(data) > maxRequestBytes {
		return empty, fmt.Errorf("the request is larger than %d bytes", maxRequestBytes)
	}
	block, rest := pem.Decode(data)
	if block == nil || block.Type != "CERTIFICATE REQUEST" {
		return empty, errors.New("not a CERTIFICATE REQUEST in PEM")
	}
	parsed, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return empty, fmt.Errorf("the request does not parse: %.200q", err.Error())
	}
	if bytes.LastIndex(data, []byte("-----BEGIN")) != 0 || len(block.Headers) > 0 || len(bytes.TrimSpace(rest)) > 0 {
		return parsed, errors.New("there must be one PEM block and nothing else")
	}
	return parsed, nil
}

func checkEncoding(r *Request) error { return r.encodingErr }

func checkKey(r *Request) error {
	switch key := r.x509.PublicKey.(type) {
	case *ecdsa.PublicKey:
		if key.Params().BitSize >= minCurveBits {
			return nil
		}
	case ed25519.PublicKey:
		return nil
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits >= minRSABits && bits <= maxRSABits {
			return nil
		}
	}
	return fmt.Errorf("the key must be ECDSA of %d bits or more, Ed25519, or RSA of %d to %d bits", minCurveBits, minRSABits, maxRSABits)
}

func checkSignature(r *Request) error {
	if r.x509.CheckSignature() != nil {
		return errors.New("the request is not signed by its own key")
	}
	return nil
}

func checkSubject(r *Request) error {
	want, got := names.ClientSubject(r.who.node), r.x509.Subject
	if r.serving() {
		want = names.ServingSubject(r.who.node)
	}
	// Names holds every attribute, also a repeated one that CommonName hides.
	if len(got.Names) != 2 || got.CommonName != want.CommonName || !slices.Equal(got.Organization, want.Organization) {
		return fmt.Errorf("this requester's subject must be exactly %q, not %.400q; check the gate's --node-name", want, got)
	}
	return nil
}

func checkUsages(r *Request) error {
	want := []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth, certificatesv1.UsageDigitalSignature}
	if r.serving() {
		want = []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth}
	}
	// Key encipherment is customary with RSA keys, and grants nothing.
	got := slices.DeleteFunc(slices.Sorted(slices.Values(r.spec.Usages)), func(usage certificatesv1.KeyUsage) bool {
		return usage == certificatesv1.UsageKeyEncipherment
	})
	if !slices.Equal(got, want) {
		return fmt.Errorf("the usages must be %q and %q", want[0], want[1])
	}
	return nil
}

// checkExtensions reads the attributes itself, because crypto/x509 passes over
// those it does not know, and other signers find extensions in some of them.
func checkExtensions(r *Request) error {
	var info struct {
		Version            int
		Subject, PublicKey asn1.RawValue
		Attributes         []struct {
			ID     asn1.ObjectIdentifier
			Values []asn1.RawValue `asn1:"set"`
		} `asn1:"tag:0"`
	}
	if _, err := asn1.Unmarshal(r.x509.RawTBSCertificateRequest, &info); err != nil {
		return errors.New("the request's attributes are malformed")
	}
	for i, attribute := range info.Attributes {
		if i > 0 || attribute.ID.String() != oidExtensionRequest || len(attribute.Values) != 1 {
			return fmt.Errorf("attribute %.100s is not allowed; the only one is a single extension request", attribute.ID)
		}
	}
	for _, extension := range r.x509.Extensions {
		if !r.serving() || extension.Id.String() != oidSubjectAltName {
			return fmt.Errorf("extension %.100s is not allowed; the only one is a serving certificate's subjectAltName", extension.Id)
		}
	}
	return nil
}

// checkSANKinds counts the names as encoded, because crypto/x509 drops the
// kinds that it does not know, such as otherName.
func checkSANKinds(r *Request) error {
	known := len(r.x509.IPAddresses) + len(r.x509.DNSNames)
	for _, extension := range r.x509.Extensions {
		if extension.Id.String() != oidSubjectAltName {
			continue
		}
		var all []asn1.RawValue
		if rest, err := asn1.Unmarshal(extension.Value, &all); err != nil || len(rest) > 0 || len(all) != known {
			return errors.New("subjectAltName may hold only IP addresses and DNS names")
		}
	}
	if r.serving() && known == 0 {
		return errors.New("a serving certificate needs an IP address or a DNS name")
	}
	return nil
}

// checkSANValues leaves each address one spelling, which the later rules compare.
func checkSANValues(r *Request) error {
	for _, ip := range r.ips() {
		if ip.Is4In6() || (!ip.IsGlobalUnicast() && !ip.IsLinkLocalUnicast() && !ip.IsLoopback()) {
			return fmt.Errorf("%s is not the plain address of one host", ip)
		}
	}
	for _, name := range r.x509.DNSNames {
		// Some clients match an IP address against DNS names.
		if !isDNSName(name) || strings.Trim(name, "0123456789.") == "" {
			return fmt.Errorf("%.300q is not a DNS name in lower case without a wildcard", name)
		}
	}
	return nil
}

func (r *Request) ips() []netip.Addr {
	ips := make([]netip.Addr, len(r.x509.IPAddresses))
	for i, ip := range r.x509.IPAddresses {
		ips[i], _ = netip.AddrFromSlice(ip) // the parser admits only 4 and 16 bytes
	}
	return ips
}
