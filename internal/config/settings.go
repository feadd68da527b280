package config

import (
	"crypto/tls"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/route"
)

// The frame sizes that HTTP/2 allows.
const (
	minFrame = 16 << 10
	maxFrame = 1<<24 - 1
)

func (c *compiler) compileSettings() route.Settings {
	s := c.Settings
	s.TLSMinVersion = c.minVersion()
	s.TLSCipherSuites = c.cipherSuites(s.TLSMinVersion)
	s.TLSCurves = c.curves(s.TLSMinVersion)
	s.HTTP2.MaxStreams = int(min(c.HTTP2Streams, math.MaxInt32))
	s.HTTP2.StreamBuffer = int(min(c.HTTP2Buffer, math.MaxInt32))
	// A frame is buffered whole before any authentication, so by default it is small.
	s.HTTP2.MaxFrame = int(min(max(c.HTTP2Frame, minFrame), maxFrame))

	c.checkNumbers()
	c.checkIdentityHeaders()
	s.PassHeaders = c.passHeaders()
	if c.configData == nil { // a reload does not hang on a file that has a last good version of its own
		c.checkCAFile(c.flag("--client-ca-file"), c.ClientCAFile)
	}
	if c.SignerNamespace != "" && len(validation.IsDNS1123Label(c.SignerNamespace)) > 0 {
		c.problems.Add("--signer-namespace", c.SignerNamespace, "not a namespace's name", "give the one that rbacgate signer runs in, such as rbacgate-system")
	}
	if slices.Contains(c.Audiences, "") {
		c.problems.Add("--auth-token-audiences", strings.Join(c.Audiences, ","), "has an empty audience", "remove the extra comma")
	}
	return s
}

func (c *compiler) checkNumbers() {
	for _, d := range []struct {
		key        string
		value, min time.Duration
	}{
		{"--token-cache-ttl", c.Reviews.TokenTTL, 0},
		{"--authorized-cache-ttl", c.Reviews.AllowTTL, 0},
		{"--unauthorized-cache-ttl", c.Reviews.DenyTTL, 0},
		{"--outage-grace", c.Reviews.Grace, 0},
		{"--upstream-timeout", c.UpstreamTimeout, 0},
		{"--shutdown-timeout", c.Settings.ShutdownTimeout, 0},
		{"--write-timeout", c.Settings.WriteTimeout, 10 * time.Millisecond},
		{"--tls-reload-interval", c.ReloadInterval, 10 * time.Millisecond},
	} {
		if d.value < d.min {
			c.problems.Add(d.key, d.value.String(), "too short", fmt.Sprintf("give %s or more", d.min))
		}
	}
	for _, n := range []struct {
		key        string
		value, min int
	}{{"--max-connections", c.Settings.MaxConnections, 1}, {"--max-header-bytes", c.Settings.MaxHeaderBytes, 1024}} {
		if n.value < n.min {
			c.problems.Add(n.key, strconv.Itoa(n.value), "too small", fmt.Sprintf("give %d or more", n.min))
		}
	}
	if grace := c.Reviews.Grace; grace > 0 && grace <= min(c.Reviews.TokenTTL, c.Reviews.AllowTTL) {
		c.problems.Warn("--outage-grace", grace.String(), "has no effect: it counts from the last review, and the caches last longer")
	}
}

func (c *compiler) checkIdentityHeaders() {
	headers := c.Settings.IdentityHeaders
	if !headers.Enabled {
		return
	}
	checkHeaderName(c.flag("--auth-header-user-field-name"), headers.User)
	checkHeaderName(c.flag("--auth-header-groups-field-name"), headers.Groups)
	if route.FoldName(headers.User) == route.FoldName(headers.Groups) {
		c.problems.Add("--auth-header-groups-field-name", headers.Groups, "is also the user's header", "use two different headers")
	}
	if headers.Separator == "" || !httpguts.ValidHeaderFieldValue(headers.Separator) {
		c.problems.Add("--auth-header-groups-field-separator", headers.Separator, "cannot separate groups in a header", "use a character that no group has, such as |")
	}
}

func (c *compiler) passHeaders() []string {
	const key = "--pass-headers"
	identity := c.Settings.IdentityHeaders
	never := []string{"authorization", "proxyauthorization", "xforwardedfor", route.FoldName(identity.User), route.FoldName(identity.Groups)}
	var names []string
	for _, name := range c.Settings.PassHeaders {
		name = strings.TrimSpace(name)
		if route.IsOneOf(name, never) {
			c.problems.Add(key, name, "the upstream could read it as the caller's token, or as what the gate says of the caller", "leave it out")
		} else {
			checkHeaderName(c.flag(key), name)
		}
		names = append(names, http.CanonicalHeaderKey(name))
	}
	return names
}

func checkHeaderName(at *value, name string) {
	switch strings.ToLower(name) {
	case "authorization", "proxy-authorization", "host", "connection", "keep-alive", "proxy-connection",
		"content-length", "transfer-encoding", "te", "trailer", "upgrade", "x-forwarded-for":
		at.fail(name, "HTTP or the gate has its own use for that header", "use a name such as X-Remote-User or X-Namespace")
	default:
		if !httpguts.ValidHeaderFieldName(name) {
			at.fail(name, "not a header name", "use letters, digits and hyphens")
		}
	}
}

func (c *compiler) checkCAFile(at *value, file string) {
	if file == "" || c.ReadElsewhere != nil {
		return
	}
	if bundle, err := files.ReadBundle(file, files.Read); err != nil {
		c.badFile(at, file, err, "give a readable file of PEM certificates")
	} else if bundle.Warning != nil {
		at.warn(file, bundle.Warning.Error())
	}
}

// badFile only warns at a reload, when the gate may have a good version of the file.
// If it has none, it is the server that rejects the new table.
func (c *compiler) badFile(at *value, file string, err error, fix string) {
	if c.configData != nil {
		at.warn(file, err.Error())
	} else {
		at.fail(file, err.Error(), fix)
	}
}

func (c *compiler) minVersion() uint16 {
	version, ok := map[string]uint16{
		"": tls.VersionTLS12, "VersionTLS10": tls.VersionTLS10, "VersionTLS11": tls.VersionTLS11,
		"VersionTLS12": tls.VersionTLS12, "VersionTLS13": tls.VersionTLS13,
	}[c.TLSMinVersion]
	if !ok {
		c.problems.Add("--tls-min-version", c.TLSMinVersion, "unknown version", "use VersionTLS12 or VersionTLS13")
	} else if version < tls.VersionTLS12 {
		c.problems.Warn("--tls-min-version", c.TLSMinVersion, "admits TLS versions that are broken")
	}
	return version
}

func (c *compiler) cipherSuites(minVersion uint16) []uint16 {
	const key = "--tls-cipher-suites"
	if len(c.TLSCipherSuites) == 0 && minVersion < tls.VersionTLS12 {
		return nil // those versions have no AEAD, so Go's own list stands
	}
	if len(c.TLSCipherSuites) == 0 {
		return []uint16{
			tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
			tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
			tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
		}
	}

	known := append(tls.CipherSuites(), tls.InsecureCipherSuites()...)
	var suites []uint16
	for _, name := range c.TLSCipherSuites {
		// Go once named the ChaCha20 suites without their hash, and manifests still do.
		i := slices.IndexFunc(known, func(s *tls.CipherSuite) bool {
			return s.Name == name || strings.HasSuffix(name, "POLY1305") && s.Name == name+"_SHA256"
		})
		if i < 0 {
			c.problems.Add(key, name, "unknown suite", "use a name such as TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256")
			continue
		}
		if known[i].Insecure {
			c.problems.Warn(key, name, "is insecure")
		}
		suites = append(suites, known[i].ID)
	}
	hasECDSA := slices.ContainsFunc(c.TLSCipherSuites, func(name string) bool { return strings.Contains(name, "ECDSA") })
	if !hasECDSA && minVersion < tls.VersionTLS13 && !c.KeyIsGiven {
		c.problems.Warn(key, "", "has no ECDSA suite and the gate's own keys are ECDSA, so only TLS 1.3 clients can connect")
	}
	return suites
}
