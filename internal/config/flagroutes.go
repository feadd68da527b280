package config

import (
	"net/url"
	"strings"

	"github.com/rbacgate/rbacgate/internal/config/preset"
	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/route"
)

func (c *compiler) hasFlagListener() bool { return c.SecureAddress != "" || c.InsecureAddress != "" }

// compileFlagListeners compiles kube-rbac-proxy's way of saying things: one
// upstream, path flags, and one authorization for every protected path.
func (c *compiler) compileFlagListeners(file fileAuthorization) {
	if !c.hasFlagListener() && c.Upstream.URL == "" {
		c.refuseUnusedFlags(file)
		return
	}
	if !c.hasFlagListener() {
		c.problems.AddAs(problem.Missing, "--upstream", "", "has no listener", "add --secure-listen-address=:8443")
	}
	upstream := c.compileUpstream(c.Upstream, c.upstreamFlag)
	if upstream.OwnCredential && len(c.AllowPaths) == 0 {
		c.problems.AddAs(problem.Missing, "--upstream-credential", "self", "would lend the gate's identity on every path", "list the paths in --allow-paths")
	}
	if c.AllowPaths != nil && len(c.AllowPaths) == 0 {
		// Not an error: kube-rbac-proxy reads it so too.
		c.problems.Warn("--allow-paths", "", "is empty, so every path can be authorized")
	}
	routes := c.flagRoutes(file, upstream.OwnCredential)

	if at := c.flag("--secure-listen-address"); c.SecureAddress != "" {
		c.add(at, &route.Listener{Name: "default", Addresses: c.addresses(at, c.SecureAddress), Upstream: upstream, Routes: routes})
	}
	if at := c.flag("--insecure-listen-address"); c.InsecureAddress != "" {
		at.warn(c.InsecureAddress, "serves without TLS, so tokens and replies can be read on the way")
		c.add(at, &route.Listener{Name: "insecure", Addresses: c.addresses(at, c.InsecureAddress), Plaintext: true, Upstream: upstream, Routes: routes})
	}
}

// refuseUnusedFlags keeps someone from believing that --allow-paths narrows a preset.
func (c *compiler) refuseUnusedFlags(file fileAuthorization) {
	const fix = "add --secure-listen-address and --upstream, or leave it out"
	u, forHealth := c.Upstream, c.hasPreset(preset.APIServerHealth)
	for _, unused := range []struct {
		key   string
		given bool
	}{
		{"--allow-paths", c.AllowPaths != nil}, {"--ignore-paths", c.IgnorePaths != nil}, {"--probe-paths", c.ProbePaths != nil},
		{"--upstream-ca-file", u.CAFile != ""}, {"--upstream-insecure-skip-verify", u.InsecureSkipVerify},
		{"--upstream-credential", u.Credential != ""}, {"--upstream-force-h2c", u.H2C},
		{"--upstream-client-cert-file", u.ClientCertFile != "" && !forHealth}, {"--upstream-client-key-file", u.ClientKeyFile != "" && !forHealth},
	} {
		if unused.given {
			c.problems.AddAs(problem.Missing, unused.key, "", "applies only to --upstream, not to presets or a file's listeners", fix)
		}
	}
	if file.given {
		c.problems.AddAs(problem.Missing, "--config-file", c.File, "is in kube-rbac-proxy's format, which applies only to --upstream", fix)
	}
}

func (c *compiler) flagRoutes(file fileAuthorization, readOnly bool) []*route.Route {
	var routes []*route.Route
	for _, pattern := range c.globs("--ignore-paths", c.IgnorePaths) {
		routes = append(routes, &route.Route{Path: pattern, AnyMethod: true, Access: route.Public})
	}
	for _, path := range c.ProbePaths {
		c.flag("--probe-paths").warnOfParameter(path)
		if strings.Contains(path, "*") {
			c.problems.Add("--probe-paths", path, "a probe is one path, not a pattern", "list each path")
		} else if err := checkRoutePath(path); err != nil {
			c.problems.Add("--probe-paths", path, err.Error(), plainPathFix)
		}
		routes = append(routes, &route.Route{Path: route.Exact(path), Methods: readMethods(), Yields: true, Access: route.Probe})
	}

	protected := []route.Pattern{route.Prefix("/")}
	if len(c.AllowPaths) > 0 {
		protected = c.globs("--allow-paths", c.AllowPaths)
	}
	for _, pattern := range protected {
		r := &route.Route{Path: pattern, AnyMethod: true, Rules: file.rules, Resource: file.resource}
		if readOnly {
			r.AnyMethod, r.Methods = false, readMethods()
		}
		routes = append(routes, r)
	}
	return routes
}

func (c *compiler) globs(key string, texts []string) []route.Pattern {
	var patterns []route.Pattern
	for _, text := range texts {
		c.flag(key).warnOfParameter(text)
		pattern, err := route.Glob(text)
		switch {
		case err != nil:
			c.problems.Add(key, text, "malformed pattern", `close each [ and escape a literal one as \[`)
		case !strings.HasPrefix(text, "/"):
			// Not an error: kube-rbac-proxy starts with these, and they open nothing.
			c.problems.Warn(key, text, "does not start with a slash, so it may match no path")
		case strings.Contains(text, "**"):
			c.problems.Warn(key, text, "here ** is the same as *, and stops at a slash; a config file has prefixes")
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

const plainPathFix = "write a plain path, such as /metrics"

// checkRoutePath refuses a path that no accepted request could have.
func checkRoutePath(path string) error { return route.CheckPath(&url.URL{Path: path}) }
