package config

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/cli"
	"github.com/rbacgate/rbacgate/internal/preset"
	"github.com/rbacgate/rbacgate/internal/reload"
	"github.com/rbacgate/rbacgate/internal/route"
)

// PresetPort returns the port that a --preset value serves metrics on, or false
// if it serves none.
func PresetPort(text string) (int, bool) {
	p, ok := (&compiler{problems: &cli.Problems{}}).findPreset(text)
	return p.Port, ok && len(p.Metrics) > 0
}

func (c *compiler) hasPreset(name string) bool {
	return slices.ContainsFunc(c.presets, func(text string) bool { return text == name || strings.HasPrefix(text, name+":") })
}

func (c *compiler) compilePreset(text string) {
	p, ok := c.findPreset(text)
	if !ok {
		return
	}
	if len(c.nodeIPs) == 0 {
		c.problems.Add("--preset", text, "has no address to listen on", "add --node-ip; in a pod, take it from status.hostIPs")
		return
	}
	listener := &route.Listener{Name: p.Name, Upstream: &route.Upstream{Network: "tcp", Unverified: p.Secure}}
	for _, path := range p.Metrics {
		listener.Routes = append(listener.Routes, &route.Route{Path: route.Exact(path), Methods: readMethods()})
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
		listener.Routes = append(listener.Routes, ownMetrics("/metrics/rbacgate"))
		listener.Upstream.OwnCredential = p.Secure
		c.TrustClusterCA = c.ClientCAFile == ""
	}

	for _, ip := range loopbacks {
		listener.Upstream.Addresses = append(listener.Upstream.Addresses, c.onHost(ip.String(), p.Port)...)
	}
	listener.Upstream.URL = &url.URL{Scheme: p.Scheme(), Host: listener.Upstream.Addresses[0]}
	c.add("--preset", listener)
}

func (c *compiler) findPreset(text string) (preset.Preset, bool) {
	name, port, hasPort := strings.Cut(text, ":")
	p, ok := preset.Named(name)
	if !ok {
		c.problems.Add("--preset", text, "unknown preset", "use one of "+preset.Names())
		return p, false
	}
	if hasPort {
		if p.Port, ok = parsePort(port); !ok {
			c.problems.Add("--preset", text, "the port is not from 1 to 65535", "write it like "+name+":8443")
		}
	}
	return p, ok
}

func (c *compiler) setHealthCertificate(u *route.Upstream) {
	u.APIServerHealth, u.CertFile, u.KeyFile = true, c.upstream.ClientCertFile, c.upstream.ClientKeyFile
	if u.CertFile == "" || u.KeyFile == "" {
		c.problems.Add("--preset", preset.APIServerHealth, "has no client certificate to probe with",
			"add --upstream-client-cert-file and --upstream-client-key-file, for a user in no group")
	} else if _, err := reload.KeyPair(u.CertFile, u.KeyFile)(reload.ReadFile); err != nil {
		c.problems.Warn("--upstream-client-cert-file", u.CertFile, "probes get 503 until it can be loaded: "+err.Error())
	}
}
