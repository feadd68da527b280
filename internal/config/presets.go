package config

import (
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/config/preset"
	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/route"
)

// The values of Options.PresetsBy.
const (
	ByPath      = "path"
	ByComponent = "component"
)

func (c *compiler) hasPreset(name string) bool {
	return slices.ContainsFunc(c.Presets, func(text string) bool { return text == name || strings.HasPrefix(text, name+":") })
}

func (c *compiler) compilePreset(text string) {
	local := strings.HasPrefix(text, preset.Local+":")
	p, err := preset.Parse(text)
	if err == nil && local {
		_, err = route.ParsePattern(p.Metrics[0])
	}
	if err != nil {
		fix := "write it like etcd:2381, local:9100 or local:1338/v1/metrics"
		if errors.Is(err, preset.ErrUnknown) {
			fix = "use one of " + preset.Names() + ", or local:PORT"
		}
		c.problems.Add("--preset", text, err.Error(), fix)
		return
	}
	if len(c.NodeAddresses) == 0 {
		c.problems.AddAs(problem.Missing, "--preset", text, "has no address to listen on", "add --node-ip; in a pod, take it from status.hostIPs")
		return
	}
	listener := &route.Listener{Name: p.Name, Upstream: &route.Upstream{Network: "tcp", Unverified: p.Secure}}
	authorizeAs := "" // each path as itself, as the component would
	if local {
		authorizeAs = "/metrics"
	}
	for _, path := range p.Metrics {
		listener.Routes = append(listener.Routes, c.metricsRoute(path, p.Name, authorizeAs))
	}
	for _, path := range p.Health {
		listener.Routes = append(listener.Routes, &route.Route{Path: route.Exact(path), Methods: readMethods(), Access: route.Probe})
	}

	ipv4 := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	loopbacks := []netip.Addr{ipv4, netip.IPv6Loopback()}
	if p.Name == preset.APIServerHealth {
		listener.Addresses = c.onHost("", preset.APIServerHealthPort)
		c.setHealthCertificate(listener.Upstream)
	} else {
		if slices.Contains(c.NodeIPs, ipv4) {
			c.problems.Add("--node-ip", ipv4.String(), "is where "+p.Name+" itself listens", "give the address that scrapers reach the node at")
		}
		// The gate must not take itself for the component.
		loopbacks = slices.DeleteFunc(loopbacks, func(ip netip.Addr) bool { return ip.Is6() && slices.Contains(c.NodeIPs, ip) })
		listener.Addresses, listener.SharesPort = c.onHost("", p.Port), true
		listener.Routes = append(listener.Routes, c.ownMetrics(preset.GatePath))
		listener.Upstream.OwnCredential = p.Secure
		c.TrustClusterCA = c.ClientCAFile == ""
	}

	for _, ip := range loopbacks {
		listener.Upstream.Addresses = append(listener.Upstream.Addresses, c.onHost(ip.String(), p.Port)...)
	}
	listener.Upstream.URL = &url.URL{Scheme: p.Scheme(), Host: listener.Upstream.Addresses[0]}
	c.add(c.flag("--preset"), listener)
}

// metricsRoute serves path to those who may read the component's metrics. If
// presets are authorized by path, that takes permission on authorizeAs.
func (c *compiler) metricsRoute(path, component, authorizeAs string) *route.Route {
	r := &route.Route{Path: route.Exact(path), Methods: readMethods(), AdmitsScraper: c.SignerNamespace != ""}
	if c.PresetsBy == ByComponent {
		r.Resource = &route.Resource{
			APIGroup: route.Literal("rbacgate.internal"), Resource: route.Literal("components"),
			Subresource: route.Literal("metrics"), Name: route.Literal(component),
		}
	} else {
		r.AuthorizeAs = authorizeAs
	}
	return r
}

// ownMetrics are the same on every port, so they are a component of their own.
func (c *compiler) ownMetrics(path string) *route.Route {
	r := c.metricsRoute(path, "rbacgate", "/metrics")
	r.Target = route.ToMetrics
	return r
}

func (c *compiler) checkPresetsBy() {
	const key = "--authorize-presets-by"
	switch {
	case c.PresetsBy != ByPath && c.PresetsBy != ByComponent:
		c.problems.Add(key, c.PresetsBy, "unknown value", "use path or component")
	case c.PresetsBy == ByComponent && len(c.Presets) == 0:
		c.problems.Add(key, c.PresetsBy, "applies only to --preset", "leave it out; --config-file can tie an upstream to a resource")
	}
}

// checkLoops refuses a preset whose component would be another listener of this gate.
func (c *compiler) checkLoops() {
	for _, front := range c.Table.Listeners {
		if !front.SharesPort {
			continue
		}
		for i, other := range c.Table.Listeners {
			// checkCollisions has reported one that is on the preset's own addresses too.
			if anyOverlap(front.Upstream.Addresses, other.Addresses) && !anyOverlap(front.Addresses, other.Addresses) {
				c.problems.Add("--preset", front.Name, c.origins[i].String()+" listens on its loopback port, so the gate would front itself", "give each listener its own port")
			}
		}
	}
}

func (c *compiler) setHealthCertificate(u *route.Upstream) {
	u.APIServerHealth, u.CertFile, u.KeyFile = true, c.Upstream.ClientCertFile, c.Upstream.ClientKeyFile
	switch {
	case u.CertFile == "" || u.KeyFile == "":
		c.problems.AddAs(problem.Missing, "--preset", preset.APIServerHealth, "has no client certificate to probe with",
			"add --upstream-client-cert-file and --upstream-client-key-file, for a user in no group")
	case c.ReadElsewhere == nil:
		if _, err := files.KeyPair(u.CertFile, u.KeyFile)(files.Read); err != nil {
			c.problems.Warn("--upstream-client-cert-file", u.CertFile, "probes get 503 until it can be loaded: "+err.Error())
		}
	}
}
