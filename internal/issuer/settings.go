package issuer

import (
	"net"
	"net/netip"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/cli"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

const (
	// minLifetime is the least that the API server lets a CSR ask for.
	minLifetime        = 10 * time.Minute
	defaultMaxLifetime = 30 * 24 * time.Hour

	externalIPsHelp = "Let a node's certificate name its ExternalIPs too, under the same rules as its InternalIPs."
)

// role is the command that runs the loop.
type role string

const (
	roleApprover role = "approver"
	roleSigner   role = "signer"
)

// Options are the approver's or the signer's flags, as given.
type Options struct {
	role                                                 role
	serviceAccounts, allowedCIDRs, deniedCIDRs, dnsNames []string
	maxLifetime                                          time.Duration
	servingSigner, clientSigner, healthAddress           string
	externalIPs                                          bool
}

// Settings are the options, checked and parsed.
type Settings struct {
	role                                       role
	trustedUsers                               []string
	allowedCIDRs, deniedCIDRs                  []netip.Prefix
	dnsNames                                   []dnsPattern
	maxLifetime                                time.Duration
	servingSigner, clientSigner, healthAddress string
	externalIPs                                bool
}

// AddFlags registers the approver's options.
func (o *Options) AddFlags(flags *cli.Flags) {
	o.role = roleApprover
	fs := flags.Group("What to approve")
	fs.StringSliceVar(&o.serviceAccounts, "trusted-service-accounts", nil,
		"Service accounts, as namespace/name, whose pods may obtain the gate identity of the node they run on.")
	fs.StringSliceVar(&o.allowedCIDRs, "allowed-cidrs", nil,
		"Ranges that every node's addresses must lie in. Without them, only control-plane nodes get serving certificates.")
	fs.StringSliceVar(&o.deniedCIDRs, "denied-cidrs", nil,
		"Ranges that no certificate may name, such as virtual IPs and load balancer pools.")
	fs.StringSliceVar(&o.dnsNames, "allowed-dns-names", nil,
		"DNS names that a serving certificate may hold. {node} stands for the requester's node; a name without it is shared by all.")
	fs.BoolVar(&o.externalIPs, "allow-external-ips", false, externalIPsHelp)
	fs.DurationVar(&o.maxLifetime, "max-lifetime", defaultMaxLifetime, "The longest lifetime that a request may ask for.")
	fs.StringVar(&o.servingSigner, "serving-signer-name", names.ServingSigner, "Signer of the gates' serving certificates.")
	fs.StringVar(&o.clientSigner, "client-signer-name", names.ClientSigner, "Signer of the gates' client certificates.")
	o.addHealthFlag(flags)
}

// AddSignerFlags registers the signer's options instead.
func (o *Options) AddSignerFlags(flags *cli.Flags) {
	o.role, o.servingSigner, o.clientSigner = roleSigner, names.OwnSigner, names.ClientSigner
	fs := flags.Group("What to sign")
	fs.StringSliceVar(&o.serviceAccounts, "trusted-service-accounts", nil,
		"Service accounts, as namespace/name, whose pods get their node's addresses. Other pods get their Services' names.")
	fs.StringSliceVar(&o.allowedCIDRs, "allowed-cidrs", nil,
		"Ranges that every node's addresses must lie in. Default: any address but loopback.")
	fs.StringSliceVar(&o.deniedCIDRs, "denied-cidrs", nil,
		"Ranges that no certificate may name, such as virtual IPs and the pods' network.")
	fs.StringSliceVar(&o.dnsNames, "allowed-dns-names", nil,
		"DNS names that a node's certificate may hold. {node} stands for the requester's node; a name without it is shared by all.")
	fs.BoolVar(&o.externalIPs, "allow-external-ips", false, externalIPsHelp)
	fs.DurationVar(&o.maxLifetime, "max-lifetime", defaultMaxLifetime, "The longest lifetime of a certificate. A request for more gets this.")
	o.addHealthFlag(flags)
}

func (o *Options) addHealthFlag(flags *cli.Flags) {
	flags.Group("Health").StringVar(&o.healthAddress, "health-listen-address", "",
		"Serve /healthz, /livez, /readyz and /metrics here, over plain HTTP, such as :8080. Off by default.")
}

// Settings parses the options. The result is good only if it added no problem.
func (o *Options) Settings(problems *cli.Problems) *Settings {
	if o.maxLifetime < minLifetime {
		problems.Add("--max-lifetime", o.maxLifetime.String(), "no request can ask for so little", "give at least 10m")
	}
	if o.healthAddress != "" {
		if _, _, err := net.SplitHostPort(o.healthAddress); err != nil {
			problems.Add("--health-listen-address", o.healthAddress, "not a host and port", "give one such as :8080")
		}
	}
	return &Settings{
		role:          o.role,
		trustedUsers:  parseServiceAccounts(o.serviceAccounts, problems),
		allowedCIDRs:  parseCIDRs("--allowed-cidrs", o.allowedCIDRs, problems),
		deniedCIDRs:   parseCIDRs("--denied-cidrs", o.deniedCIDRs, problems),
		dnsNames:      parseDNSPatterns(o.dnsNames, problems),
		maxLifetime:   o.maxLifetime,
		servingSigner: parseSigner("--serving-signer-name", o.servingSigner, names.ServingSigner, problems),
		clientSigner:  parseSigner("--client-signer-name", o.clientSigner, names.ClientSigner, problems),
		healthAddress: o.healthAddress,
		externalIPs:   o.externalIPs,
	}
}

func parseServiceAccounts(values []string, problems *cli.Problems) (users []string) {
	for _, value := range values {
		namespace, name, _ := strings.Cut(strings.TrimSpace(value), "/")
		if !isDNSLabel(namespace) || !isDNSName(name) {
			problems.Add("--trusted-service-accounts", value, "not a namespace and a name", "write it as rbacgate-system/rbacgate")
		}
		users = append(users, kube.Account{Namespace: namespace, Name: name}.User())
	}
	return users
}

func parseCIDRs(flag string, values []string, problems *cli.Problems) (prefixes []netip.Prefix) {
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

func parseDNSPatterns(values []string, problems *cli.Problems) (patterns []dnsPattern) {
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

func parseSigner(flag, value, example string, problems *cli.Problems) string {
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
