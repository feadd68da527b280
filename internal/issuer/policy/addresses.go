package policy

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/kube"
)

// The rules in this file decide which addresses and names are a node's.

// ClusterAddresses are those that belong to no Node, and that no worker may have.
type ClusterAddresses struct {
	Certificate  *x509.Certificate // the API server's, or nil
	APIServer    []string          // of its Service and its endpoints
	ServiceCIDRs []netip.Prefix
	// ServiceIPs stand in for the ranges before Kubernetes 1.33, which does not
	// publish them: an allowed range that admits one Service admits others too.
	ServiceIPs []netip.Addr
}

var errClusterUnknown = errors.New("the API server's and the Services' addresses are not known")

func checkWorkers(r *Request) error {
	if r.servesFromWorker() && len(r.policy.allowedCIDRs) == 0 {
		return fmt.Errorf("the Node %s lacks the label %s; to admit workers, give the approver --allowed-cidrs", r.who.node, kube.ControlPlaneLabel)
	}
	return nil
}

func checkNodeAddress(r *Request) error {
	for _, ip := range r.ips() {
		switch external := slices.Contains(r.Node.externalIPs, ip); {
		case slices.Contains(r.Node.internalIPs, ip), external && r.policy.externalIPs:
		case external:
			return fmt.Errorf("%s is not an InternalIP of Node %s but an ExternalIP; give the gate --internal-ips-only, or the %s --allow-external-ips",
				ip, r.who.node, r.policy.name)
		default:
			return fmt.Errorf("%s is not an InternalIP of Node %s; check the gate's --node-ip, and the kubelet's", ip, r.who.node)
		}
	}
	return nil
}

func checkAllowedCIDRs(r *Request) error {
	for _, ip := range r.ips() {
		if len(r.policy.allowedCIDRs) > 0 && !within(r.policy.allowedCIDRs, ip) {
			return fmt.Errorf("%s is outside the %s's --allowed-cidrs", ip, r.policy.name)
		}
	}
	return nil
}

func checkDeniedCIDRs(r *Request) error {
	for _, ip := range r.ips() {
		if within(r.policy.deniedCIDRs, ip) {
			return fmt.Errorf("%s is in the %s's --denied-cidrs", ip, r.policy.name)
		}
	}
	return nil
}

// A certificate for loopback is good on every machine, so 0.0.0.0/0 is not consent.
func checkLoopback(r *Request) error {
	for _, ip := range r.ips() {
		if ip.IsLoopback() && !slices.ContainsFunc(r.policy.allowedCIDRs, func(cidr netip.Prefix) bool {
			return cidr.Addr().IsLoopback() && cidr.Contains(ip)
		}) {
			return fmt.Errorf("%s is a loopback address, which needs a loopback range in the %s's --allowed-cidrs", ip, r.policy.name)
		}
	}
	return nil
}

func checkDNSNames(r *Request) error {
	for _, name := range r.x509.DNSNames {
		if !slices.ContainsFunc(r.policy.dnsNames, func(pattern dnsPattern) bool { return pattern.nameFor(r.who.node) == name }) {
			return fmt.Errorf("%.300q is not among the %s's --allowed-dns-names for node %s", name, r.policy.name, r.who.node)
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
func checkOtherNodes(r *Request) error {
	if !r.servesFromWorker() {
		return nil
	}
	for _, address := range r.addresses() {
		if other := r.Nodes.otherClaimant(address, r.who.node); other != "" {
			return conflict{other, fmt.Errorf("%s is also listed by Node %s; one of the two is wrong", address, other)}
		}
	}
	// Two patterns can give two nodes the same name.
	for _, name := range r.x509.DNSNames {
		for _, pattern := range r.policy.dnsNames {
			if other := pattern.nodeOf(name); other != r.who.node && r.Nodes.get(other).name != "" {
				return conflict{other, fmt.Errorf("--allowed-dns-names also gives %s to Node %s", name, other)}
			}
		}
	}
	return nil
}

func checkAPIServer(r *Request) error {
	if !r.servesFromWorker() {
		return nil
	}
	if r.Cluster == nil {
		return errClusterUnknown
	}
	for _, address := range r.addresses() {
		listed := slices.ContainsFunc(r.Cluster.APIServer, func(other string) bool { return canonical(other) == address })
		if certificate := r.Cluster.Certificate; listed || certificate != nil && certificate.VerifyHostname(address) == nil {
			return fmt.Errorf("%s is the API server's, by its certificate, its Service or its endpoints", address)
		}
	}
	return nil
}

func checkServices(r *Request) error {
	if !r.servesFromWorker() {
		return nil
	}
	if r.Cluster == nil {
		return errClusterUnknown
	}
	suspect := slices.Clone(r.Cluster.ServiceCIDRs)
	for _, ip := range r.Cluster.ServiceIPs {
		for _, cidr := range r.policy.allowedCIDRs {
			if cidr.Contains(ip) && !within(r.policy.deniedCIDRs, ip) {
				suspect = append(suspect, cidr)
			}
		}
	}
	for _, ip := range r.ips() {
		if within(suspect, ip) {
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
func (r *Request) addresses() []string {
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
