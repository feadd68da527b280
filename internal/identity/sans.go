package identity

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/pki"
)

// selfSignedLifetime is longer than the process, with which the key ends.
const selfSignedLifetime = 10 * 365 * 24 * time.Hour

// sans are the addresses and names that a serving certificate is valid for.
type sans struct {
	ips      []net.IP
	dnsNames []string
}

// addIP adds an address unless it is there. A certificate cannot hold its zone.
func (s *sans) addIP(addr netip.Addr) {
	if ip := net.IP(addr.Unmap().AsSlice()); !slices.ContainsFunc(s.ips, ip.Equal) {
		s.ips = append(s.ips, ip)
	}
}

// addName adds a DNS name unless it is there, and reports whether it is one.
func (s *sans) addName(name string) bool {
	if name = strings.ToLower(name); isDNSName(name) && !slices.Contains(s.dnsNames, name) {
		s.dnsNames = append(s.dnsNames, name)
	}
	return isDNSName(name)
}

// list returns the SANs as text, in an order that does not depend on the input's.
func (s sans) list() []string {
	var list []string
	for _, ip := range s.ips {
		list = append(list, ip.String())
	}
	for _, name := range s.dnsNames {
		list = append(list, strings.ToLower(name))
	}
	slices.Sort(list)
	return slices.Compact(list)
}

// isDNSName is false for a mistyped IPv4 address, which is otherwise a valid name.
func isDNSName(name string) bool {
	return len(validation.IsDNS1123Subdomain(name)) == 0 && strings.Trim(name, "0123456789.") != ""
}

// servingSANs returns what scrapers will verify, and the entries that cannot be SANs.
func (o *Options) servingSANs(needs Needs) (all sans, bad []string) {
	for _, san := range o.SANs {
		san = strings.TrimSpace(san)
		if addr, err := netip.ParseAddr(san); err == nil && !addr.IsUnspecified() {
			all.addIP(addr)
		} else if !all.addName(san) {
			bad = append(bad, san)
		}
	}
	if len(o.SANs) == 0 {
		for _, addr := range needs.NodeIPs {
			all.addIP(addr)
		}
	}
	return all, bad
}

// selfSign makes a certificate that a client can pin under any name it would reach this process by.
func selfSign(all sans, nodeIPs []netip.Addr) (*tls.Certificate, error) {
	for _, addr := range slices.Concat(nodeIPs, []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}) {
		all.addIP(addr)
	}
	all.addName("localhost")
	if host, err := os.Hostname(); err == nil {
		all.addName(host)
	}
	return pki.SelfSign(pki.Leaf{
		Subject: pkix.Name{CommonName: "rbacgate self-signed"}, Usage: x509.ExtKeyUsageServerAuth,
		IPs: all.ips, DNSNames: all.dnsNames, Lifetime: selfSignedLifetime,
	}, time.Now())
}
