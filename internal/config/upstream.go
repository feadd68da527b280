package config

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"strconv"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/route"
)

// upstreamSpec is an upstream as flags or our file give it.
type upstreamSpec struct {
	URL                string
	CAFile             string
	InsecureSkipVerify bool
	ClientCertFile     string
	ClientKeyFile      string
	Credential         string
	H2C                bool
}

// upstreamFlag returns the flag for a key of upstreamSpec.
func upstreamFlag(key string) string {
	return "--upstream" + map[string]string{ //nolint:gosec // names of flags
		"caFile": "-ca-file", "insecureSkipVerify": "-insecure-skip-verify", "clientCertFile": "-client-cert-file",
		"clientKeyFile": "-client-key-file", "credential": "-credential", "h2c": "-force-h2c",
	}[key]
}

// compileUpstream reports problems under the names that name gives its keys.
func (c *compiler) compileUpstream(spec upstreamSpec, name func(key string) string) *route.Upstream {
	u := &route.Upstream{
		H2C: spec.H2C, CAFile: spec.CAFile, Unverified: spec.InsecureSkipVerify,
		CertFile: spec.ClientCertFile, KeyFile: spec.ClientKeyFile, OwnCredential: spec.Credential == "self",
	}
	c.checkCAFile(name("caFile"), spec.CAFile)
	c.checkClientCertificate(spec, name)
	if spec.Credential != "" && !u.OwnCredential {
		c.problems.Add(name("credential"), spec.Credential, "unknown credential", "use self, or leave it out")
	}
	if u.OwnCredential && u.CertFile != "" {
		c.problems.Add(name("credential"), spec.Credential, "conflicts with the upstream client certificate", "present one or the other")
	}
	if !c.parseUpstreamURL(u, name("url"), spec.URL) {
		return u
	}

	ip, _ := netip.ParseAddr(u.URL.Hostname())
	secure, loopback := u.URL.Scheme == "https", ip.IsLoopback()
	switch {
	case u.Unverified && (!secure || !loopback):
		c.problems.Add(name("insecureSkipVerify"), "true", "is only for https at a literal loopback address", "use https://127.0.0.1:PORT or https://[::1]:PORT, or verify the upstream with its CA")
	case u.Unverified && u.CAFile != "":
		c.problems.Add(name("insecureSkipVerify"), "true", "conflicts with the upstream CA file", "keep the CA file")
	case u.H2C && secure:
		c.problems.Add(name("h2c"), "true", "h2c is HTTP/2 without TLS, and the upstream is https", "leave it out: gRPC uses HTTP/2 over TLS by itself")
	case u.OwnCredential && !secure && !loopback && u.Network != "unix":
		c.problems.Add(name("credential"), spec.Credential, "would send the gate's token over the network in the clear", "use https, a Unix socket or a literal loopback address")
	case !secure && (u.CAFile != "" || u.CertFile != ""):
		c.problems.Warn(name("url"), spec.URL, "is not https, so the upstream's CA and client certificate are unused")
	}
	return u
}

func (c *compiler) parseUpstreamURL(u *route.Upstream, key, text string) bool {
	const fix = "write it like http://127.0.0.1:8080, https://[::1]:8443 or unix:///run/app.sock"
	parsed, err := url.Parse(text)
	switch {
	case text == "":
		c.problems.Add(key, "", "is missing", fix)
	case err == nil && parsed.User != nil:
		c.problems.Add(key, parsed.Redacted(), "has a user name, which would never be sent", "remove it")
	case err == nil && parsed.Scheme == "unix" && parsed.Host == "" && len(parsed.Path) > 1:
		u.URL, u.Network, u.Addresses = &url.URL{Scheme: "http", Host: "localhost"}, "unix", []string{parsed.Path}
	case err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "":
		c.problems.Add(key, text, "not an http, https or unix URL", fix)
	default:
		port := cmp.Or(parsed.Port(), map[string]string{"http": "80", "https": "443"}[parsed.Scheme])
		if _, ok := parsePort(port); !ok {
			c.problems.Add(key, text, "the port is not from 1 to 65535", fix)
			break
		}
		u.URL, u.Network, u.Addresses = parsed, "tcp", []string{net.JoinHostPort(parsed.Hostname(), port)}
	}
	return u.URL != nil
}

func parsePort(text string) (int, bool) {
	port, err := strconv.ParseUint(text, 10, 16)
	return int(port), err == nil && port > 0
}

func (c *compiler) checkClientCertificate(spec upstreamSpec, name func(key string) string) {
	switch cert, key := spec.ClientCertFile, spec.ClientKeyFile; {
	case cert == "" && key == "":
	case key == "":
		c.problems.Add(name("clientCertFile"), cert, "has no key", "give the client key file too")
	case cert == "":
		c.problems.Add(name("clientKeyFile"), key, "has no certificate", "give the client certificate file too")
	case c.ReadElsewhere == nil:
		if _, err := files.KeyPair(cert, key)(files.Read); err != nil {
			c.badFile(name("clientCertFile"), cert, err, "give a readable PEM certificate and its unencrypted key")
		}
	}
}
