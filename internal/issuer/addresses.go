package issuer

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/kube"
)

// The rules in this file decide which addresses and names are a node's.

var errClusterUnknown = errors.New("the API server's and the Services' addresses are not known")

func checkWorkers(r *request) error {
	if r.servesFromWorker() && len(r.settings.allowedCIDRs) == 0 {
		return fmt.Errorf("the Node %s lacks the label %s; to admit workers, give the approver --allowed-cidrs", r.who.node, kube.ControlPlaneLabel)
	}
	return nil
}

func checkNodeAddress(r *request) error {
	for _, ip := range r.ips() {
		switch external := slices.Contains(r.node.externalIPs, ip); {
		case slices.Contains(r.node.internalIPs, ip), external && r.settings.externalIPs:
		case external:
			return fmt.Errorf("%s is not an InternalIP of Node %s but an ExternalIP; give the gate --internal-ips-only, or the %s --allow-external-ips",
				ip, r.who.node, r.settings.role)
		default:
			return fmt.Errorf("%s is not an InternalIP of Node %s; check the gate's --node-ip, and the kubelet's", ip, r.who.node)
		}
	}
	return nil
}

func checkAllowedCIDRs(r *request) error {
	for _, ip := range r.ips() {
		if len(r.settings.allowedCIDRs) > 0 && !within(r.settings.allowedCIDRs, ip) {
			return fmt.Errorf("%s is outside the %s's --allowed-cidrs", ip, r.settings.role)
		}
	}
	return nil
}

func checkDeniedCIDRs(r *request) error {
	for _, ip := range r.ips() {
		if within(r.settings.deniedCIDRs, ip) {
			return fmt.Errorf("%s is in the %s's --denied-cidrs", ip, r.settings.role)
		}
	}
	return nil
}

// A certificate for loopback is good on every machine, so 0.0.0.0/0 is not consent.
func checkLoopback(r *request) error {
	for _, ip := range r.ips() {
		if ip.IsLoopback() && !slices.ContainsFunc(r.settings.allowedCIDRs, func(cidr netip.Prefix) bool {
			return cidr.Addr().IsLoopback() && cidr.Contains(ip)
		}) {
			return fmt.Errorf("%s is a loopback address, which needs a loopback range in the %s's --allowed-cidrs", ip, r.settings.role)
		}
	}
	return nil
}

func checkDNSNames(r *request) error {
	for _, name := range r.x509.DNSNames {
		if !slices.ContainsFunc(r.settings.dnsNames, func(pattern dnsPattern) bool { return pattern.nameFor(r.who.node) == name }) {
			return fmt.Errorf("%.300q is not among the %s's --allowed-dns-names for node %s", name, r.settings.role, r.who.node)
		}
	}
	return nil
}

// conflict is a failure that only a change to the named Node, or to the requester's, can end.
type conflict struct {
	node string
	error
}

// checkOtherNodes spares control-plane nodes, so that a worker cannot keep one
// from renewing by listing its address.
func checkOtherNodes(r *request) error {
	if !r.servesFromWorker() {
		return nil
	}
	for _, address := range r.addresses() {
		if other := r.nodes.otherClaimant(address, r.who.node); other != "" {
			return conflict{other, fmt.Errorf("%s is also listed by Node %s; one of the two is wrong", address, other)}
		}
	}
	// Two patterns can give two nodes the same name.
	for _, name := range r.x509.DNSNames {
		for _, pattern := range r.settings.dnsNames {
			if other := pattern.nodeOf(name); other != r.who.node && r.nodes.get(other).name != "" {
				return conflict{other, fmt.Errorf("--allowed-dns-names also gives %s to Node %s", name, other)}
			}
		}
	}
	return nil
}

func checkAPIServer(r *request) error {
	if !r.servesFromWorker() {
		return nil
	}
	if r.cluster == nil {
		return errClusterUnknown
	}
	for _, address := range r.addresses() {
		certificate := r.cluster.certificate
		if slices.Contains(r.cluster.apiServer, address) || certificate != nil && certificate.VerifyHostname(address) == nil {
			return fmt.Errorf("%s is the API server's, by its certificate, its Service or its endpoints", address)
		}
	}
	return nil
}

func checkServices(r *request) error {
	if !r.servesFromWorker() {
		return nil
	}
	if r.cluster == nil {
		return errClusterUnknown
	}
	for _, ip := range r.ips() {
		if within(r.cluster.serviceCIDRs, ip) {
			return fmt.Errorf("%s may be a Service's; keep the Service range out of --allowed-cidrs, or add it to --denied-cidrs", ip)
		}
	}
	// The administrator may allow a Service's name. A node's own name may not make one.
	for _, name := range r.x509.DNSNames {
		if strings.Contains(name+".", ".svc.") && slices.Contains(strings.Split(r.who.node, "."), "svc") {
			return fmt.Errorf("the node's name makes %s the name of a Service", name)
		}
	}
	return nil
}

// addresses returns the requested IPs and DNS names, spelled as canonical would.
func (r *request) addresses() []string {
	addresses := slices.Clone(r.x509.DNSNames)
	for _, ip := range r.ips() {
		addresses = append(addresses, ip.String())
	}
	return addresses
}

// canonical gives an IP address or a host name its one spelling.
func canonical(address string) string {
	if ip, err := netip.ParseAddr(address); err == nil {
		return ip.Unmap().WithZone("").String()
	}
	return strings.ToLower(strings.TrimSuffix(address, "."))
}

func within(cidrs []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(ip) })
}
