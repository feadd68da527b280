package config

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/route"
)

// Result is what the options compile to.
type Result struct {
	Table   *route.Table
	NodeIPs []netip.Addr
	// NeedsAPI is false if no route is authorized.
	NeedsAPI bool
	// TrustClusterCA says that the API server's client CA stands in for --client-ca-file.
	TrustClusterCA bool

	// file is the config file as it was read.
	file []byte
}

// compiler is the state of one Compile.
type compiler struct {
	*Options
	problems *problem.List
	Result
	// origins has the flag or key that made each listener.
	origins []*value
}

// Compile reads the files that the options name and builds the route table. The
// result may be served only if it added nothing to problems.
func (o *Options) Compile(problems *problem.List) Result {
	c := &compiler{Options: o, problems: problems}
	c.Table = &route.Table{Settings: c.compileSettings()}
	c.parseNodeIPs()

	var file fileAuthorization
	if o.File != "" {
		file = c.compileFile()
	} else if o.ReloadFile {
		problems.AddAs(problem.Missing, "--reload-config", "", "has no file to read", "add --config-file, or leave it out: credentials are always reloaded")
	}
	c.compileFlagListeners(file)
	c.checkPresetsBy()
	for _, preset := range o.Presets {
		c.compilePreset(preset)
	}
	if len(o.Presets) == 0 && o.File == "" && !c.hasFlagListener() && o.Upstream.URL == "" {
		problems.AddAs(problem.Missing, "--secure-listen-address", "", "nothing to serve", "give it with --upstream, or give --preset or --config-file")
	}
	c.compileEndpoints()
	c.checkCollisions()
	c.checkLoops()

	for _, listener := range c.Table.Listeners {
		c.NeedsAPI = c.NeedsAPI || slices.ContainsFunc(listener.Routes, func(r *route.Route) bool { return r.Access == route.Authorized })
		if u := listener.Upstream; u != nil {
			u.Timeout = o.UpstreamTimeout
		}
	}
	c.Table.AskForCertificates = c.TrustClusterCA || o.ClientCAFile != "" || o.SignerNamespace != "" && c.NeedsAPI
	return c.Result
}

// CompileFor is Compile with ips in the place of --node-ip.
func (o *Options) CompileFor(ips []netip.Addr, problems *problem.List) Result {
	narrowed := *o
	narrowed.NodeAddresses = nil
	for _, ip := range ips {
		narrowed.NodeAddresses = append(narrowed.NodeAddresses, ip.String())
	}
	return narrowed.Compile(problems)
}

func (c *compiler) add(origin *value, listener *route.Listener) {
	c.Table.Listeners = append(c.Table.Listeners, listener)
	c.origins = append(c.origins, origin)
}

func (c *compiler) parseNodeIPs() {
	for _, text := range c.NodeAddresses {
		ip, err := netip.ParseAddr(strings.TrimSpace(text))
		switch ip = ip.Unmap(); {
		case err != nil || ip.IsUnspecified() || ip.IsMulticast():
			c.problems.AddAs(problem.Unparsed, "--node-ip", text, "not one host's IP address", "write it like 10.0.0.5 or fd00::5, with no port or brackets")
		case !slices.Contains(c.NodeIPs, ip):
			c.NodeIPs = append(c.NodeIPs, ip)
		}
	}
}

// addresses expands host:port, where no host means the node IPs if there are any.
func (c *compiler) addresses(at *value, address string) []string {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		at.fail(address, "not host:port", "write it like :8443, 10.0.0.5:8443 or [fd00::5]:8443")
		return nil
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		at.fail(address, "the port is not a number up to 65535", "write it like :8443")
		return nil
	}
	return c.onHost(host, int(number))
}

func (c *compiler) onHost(host string, port int) []string {
	if host != "" || len(c.NodeIPs) == 0 {
		return []string{net.JoinHostPort(host, strconv.Itoa(port))}
	}
	var addresses []string
	for _, ip := range c.NodeIPs {
		addresses = append(addresses, net.JoinHostPort(ip.String(), strconv.Itoa(port)))
	}
	return addresses
}

func (c *compiler) compileEndpoints() {
	const key = "--proxy-endpoints-port"
	if c.EndpointsPort == 0 {
		return
	}
	if c.EndpointsPort < 0 || c.EndpointsPort > 65535 {
		c.problems.Add(key, strconv.Itoa(c.EndpointsPort), "not a port", "give a number from 1 to 65535")
		return
	}
	host, _, _ := net.SplitHostPort(c.SecureAddress) // a bad one is reported with its own listener
	routes := []*route.Route{
		{Path: route.Exact("/healthz"), Methods: readMethods(), Access: route.Probe, Target: route.ToLiveness},
		{Path: route.Exact("/livez"), Methods: readMethods(), Access: route.Probe, Target: route.ToLiveness},
		{Path: route.Exact("/readyz"), Methods: readMethods(), Access: route.Probe, Target: route.ToReadiness},
		c.ownMetrics("/metrics"),
	}
	c.add(c.flag(key), &route.Listener{Name: "proxy-endpoints", Addresses: c.onHost(host, c.EndpointsPort), Routes: routes})
}

func readMethods() []string { return []string{http.MethodGet, http.MethodHead} }

func (c *compiler) checkCollisions() {
nextListener: // one problem for each, and not one for each pair
	for i, listener := range c.Table.Listeners {
		for j, earlier := range c.Table.Listeners[:i] {
			if listener.Name == earlier.Name {
				c.origins[i].fail(listener.Name, c.origins[j].String()+" has a listener of that name too", "give each listener once, under its own name")
				continue nextListener
			}
			for _, address := range listener.Addresses {
				if anyOverlap(earlier.Addresses, []string{address}) {
					c.origins[i].fail(address, c.origins[j].String()+" listens there too", "give each listener its own port")
					continue nextListener
				}
			}
		}
	}
}

func anyOverlap(some, others []string) bool {
	return slices.ContainsFunc(some, func(a string) bool {
		return slices.ContainsFunc(others, func(b string) bool { return overlap(a, b) })
	})
}

func overlap(a, b string) bool {
	aHost, aPort, _ := net.SplitHostPort(a)
	bHost, bPort, _ := net.SplitHostPort(b)
	wildcard := func(host string) bool { return host == "" || host == "0.0.0.0" || host == "::" }
	return aPort == bPort && aPort != "0" && (aHost == bHost || wildcard(aHost) || wildcard(bHost))
}
