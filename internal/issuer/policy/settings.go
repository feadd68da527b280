package policy

import (
	"net/netip"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/problem"
)

const (
	// minLifetime is the least that the API server lets a request ask for.
	minLifetime = 10 * time.Minute
	// DefaultMaxLifetime is the default of Options.MaxLifetime.
	DefaultMaxLifetime = 30 * 24 * time.Hour
)

// Options are what an administrator allows, as they wrote it.
type Options struct {
	// TrustedAccounts, as namespace/name, are those whose pods act for the node that they run on.
	TrustedAccounts []string
	// AllowedCIDRs must hold every node's addresses. With none, the signer takes
	// any address but loopback, and the approver none of a worker.
	AllowedCIDRs []string
	// DeniedCIDRs hold no certificate's address, whatever else allows it.
	DeniedCIDRs []string
	// DNSNames are the only names that a node gets. {node} stands for its own.
	DNSNames []string
	// ExternalIPs lets a node have its ExternalIPs, as it has its InternalIPs.
	ExternalIPs bool
	// MaxLifetime bounds how long a wrong certificate works, since none can be revoked.
	MaxLifetime time.Duration
}

// settings are the options, checked and parsed.
type settings struct {
	trustedUsers              []string
	allowedCIDRs, deniedCIDRs []netip.Prefix
	dnsNames                  []dnsPattern
	externalIPs               bool
	maxLifetime               time.Duration
}

func (o Options) parse(problems *problem.List) settings {
	if o.MaxLifetime < minLifetime {
		problems.Add("--max-lifetime", o.MaxLifetime.String(), "no request can ask for so little", "give at least 10m")
	}
	return settings{
		trustedUsers: parseServiceAccounts(o.TrustedAccounts, problems),
		allowedCIDRs: parseCIDRs("--allowed-cidrs", o.AllowedCIDRs, problems),
		deniedCIDRs:  parseCIDRs("--denied-cidrs", o.DeniedCIDRs, problems),
		dnsNames:     parseDNSPatterns(o.DNSNames, problems),
		externalIPs:  o.ExternalIPs,
		maxLifetime:  o.MaxLifetime,
	}
}

func parseServiceAccounts(values []string, problems *problem.List) (users []string) {
	for _, value := range values {
		namespace, name, _ := strings.Cut(strings.TrimSpace(value), "/")
		if !isDNSLabel(namespace) || !isDNSName(name) {
			problems.Add("--trusted-service-accounts", value, "not a namespace and a name", "write it as rbacgate-system/rbacgate")
		}
		users = append(users, kube.Account{Namespace: namespace, Name: name}.User())
	}
	return users
}

func parseCIDRs(flag string, values []string, problems *problem.List) (prefixes []netip.Prefix) {
	for _, value := range values {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(value))
		switch {
		case err != nil:
			problems.Add(flag, value, "not a CIDR", "write a range as 10.0.0.0/24 or fd00::/64, and one address as 10.0.0.5/32")
		case prefix.Addr().Is4In6():
			problems.Add(flag, value, "an IPv4-mapped range matches no address", "write it as IPv4, such as 10.0.0.0/24")
		case prefix != prefix.Masked():
			one := netip.PrefixFrom(prefix.Addr(), prefix.Addr().BitLen())
			problems.Add(flag, value, "could mean a range or one address", "write "+prefix.Masked().String()+" or "+one.String())
		}
		prefixes = append(prefixes, prefix)
	}
	return prefixes
}

func parseDNSPatterns(values []string, problems *problem.List) (patterns []dnsPattern) {
	for _, value := range values {
		var pattern dnsPattern
		pattern.before, pattern.after, pattern.perNode = strings.Cut(strings.TrimSpace(value), "{node}")
		if name := pattern.nameFor("node"); !isDNSName(name) || isIP(name) {
			problems.Add("--allowed-dns-names", value, "not a DNS name in lower case, with no wildcard and {node} at most once",
				"write one such as {node}.gates.example.com")
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

func parseSigner(flag, value, example string, problems *problem.List) string {
	if domain, path, _ := strings.Cut(value, "/"); !isDNSName(domain) || path == "" {
		problems.Add(flag, value, "not a signer's name", "give one such as "+example)
	}
	return value
}

// dnsPattern is one entry of --allowed-dns-names: the text around {node}.
type dnsPattern struct {
	before, after string
	perNode       bool
}

func (p dnsPattern) nameFor(node string) string {
	if !p.perNode {
		return p.before
	}
	return p.before + node + p.after
}

// nodeOf is the inverse of nameFor. It returns "" if the name is no node's.
func (p dnsPattern) nodeOf(name string) string {
	node := strings.TrimSuffix(strings.TrimPrefix(name, p.before), p.after)
	if !p.perNode || p.nameFor(node) != name {
		return ""
	}
	return node
}

func isDNSName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

func isDNSLabel(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

func isIP(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}
