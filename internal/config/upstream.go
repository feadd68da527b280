package config

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"strconv"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/route"
)

// Upstream is one as flags or our file give it.
type Upstream struct {
	URL                string
	CAFile             string
	InsecureSkipVerify bool
	ClientCertFile     string
	ClientKeyFile      string
	Credential         string
	H2C                bool
}

// upstreamFlag returns the flag for a key of Upstream.
func (c *compiler) upstreamFlag(key string) *value {
	return c.flag("--upstream" + map[string]string{ //nolint:gosec // names of flags
		"caFile": "-ca-file", "insecureSkipVerify": "-insecure-skip-verify", "clientCertFile": "-client-cert-file",
		"clientKeyFile": "-client-key-file", "credential": "-credential", "h2c": "-force-h2c",
	}[key])
}

// compileUpstream reports problems where at says that each key is.
func (c *compiler) compileUpstream(spec Upstream, at func(key string) *value) *route.Upstream {
	u := &route.Upstream{
		H2C: spec.H2C, CAFile: spec.CAFile, Unverified: spec.InsecureSkipVerify,
		CertFile: spec.ClientCertFile, KeyFile: spec.ClientKeyFile, OwnCredential: spec.Credential == "self",
	}
	c.checkCAFile(at("caFile"), spec.CAFile)
	c.checkClientCertificate(spec, at)
	if spec.Credential != "" && !u.OwnCredential {
		at("credential").fail(spec.Credential, "unknown credential", "use self, or leave it out")
	}
	if u.OwnCredential && u.CertFile != "" {
		at("credential").fail(spec.Credential, "conflicts with the upstream client certificate", "present one or the other")
	}
	if !parseUpstreamURL(u, at("url"), spec.URL) {
		return u
	}

	ip, _ := netip.ParseAddr(u.URL.Hostname())
	secure, loopback := u.URL.Scheme == "https", ip.IsLoopback()
	switch {
	case u.Unverified && (!secure || !loopback):
		at("insecureSkipVerify").fail("true", "is only for https at a literal loopback address", "use https://127.0.0.1:PORT or https://[::1]:PORT, or verify the upstream with its CA")
	case u.Unverified && u.CAFile != "":
		at("insecureSkipVerify").fail("true", "conflicts with the upstream CA file", "keep the CA file")
	case u.H2C && secure:
		at("h2c").fail("true", "h2c is HTTP/2 without TLS, and the upstream is https", "leave it out: gRPC uses HTTP/2 over TLS by itself")
	case u.OwnCredential && !secure && !loopback && u.Network != "unix":
		at("credential").fail(spec.Credential, "would send the gate's token over the network in the clear", "use https, a Unix socket or a literal loopback address")
	case !secure && (u.CAFile != "" || u.CertFile != ""):
		at("url").warn(spec.URL, "is not https, so the upstream's CA and client certificate are unused")
	}
	return u
}

func parseUpstreamURL(u *route.Upstream, at *value, text string) bool {
	const fix = "write it like http://127.0.0.1:8080, https://[::1]:8443 or unix:///run/app.sock"
	parsed, err := url.Parse(text)
	switch {
	case text == "":
		at.failAs(problem.Missing, "", "is missing", fix)
	case err == nil && parsed.User != nil:
		at.fail(parsed.Redacted(), "has a user name, which would never be sent", "remove it")
	case err == nil && parsed.Scheme == "unix" && parsed.Host == "" && len(parsed.Path) > 1:
		u.URL, u.Network, u.Addresses = &url.URL{Scheme: "http", Host: "localhost"}, "unix", []string{parsed.Path}
	case err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "":
		at.fail(text, "not an http, https or unix URL", fix)
	default:
		port := cmp.Or(parsed.Port(), map[string]string{"http": "80", "https": "443"}[parsed.Scheme])
		if _, ok := parsePort(port); !ok {
			at.fail(text, "the port is not from 1 to 65535", fix)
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

func (c *compiler) checkClientCertificate(spec Upstream, at func(key string) *value) {
	switch cert, key := spec.ClientCertFile, spec.ClientKeyFile; {
	case cert == "" && key == "":
	case key == "":
		at("clientCertFile").failAs(problem.Missing, cert, "has no key", "give the client key file too")
	case cert == "":
		at("clientKeyFile").failAs(problem.Missing, key, "has no certificate", "give the client certificate file too")
	case c.ReadElsewhere == nil:
		if _, err := files.KeyPair(cert, key)(files.Read); err != nil {
			c.badFile(at("clientCertFile"), cert, err, "give a readable PEM certificate and its unencrypted key")
		}
	}
}
