package verdict

import (
	"regexp"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/authz"
	"github.com/rbacgate/rbacgate/internal/route"
)

// difference is a row of docs/migrating.md.
type difference struct {
	name    string
	touches bool
	note    string
}

// general are the differences that depend on callers and the upstream, which no manifest shows.
func general() []string {
	return []string{
		"head-is-get", "undecided-is-503", "refusal-text", "ambiguous-path", "trusted-headers-removed", "upgrades",
		"forwarded-proto", "no-added-gzip", "header-size", "header-timeout", "quiet-handshakes",
	}
}

// Red Hat's builds: OpenShift's own, and Open Data Hub's, which is a fork of that.
var redHatImage = regexp.MustCompile(`openshift|opendatahub|/(ose|odh)-`)

// flagListener returns the listener that kube-rbac-proxy's flags made, or nil.
func (v *Verdict) flagListener() *route.Listener {
	if v.gate.Table == nil || v.flag("secure-listen-address")+v.flag("insecure-listen-address") == "" {
		return nil
	}
	listeners := v.gate.Table.Listeners
	if i := slices.IndexFunc(listeners, func(l *route.Listener) bool { return l.Name == "default" || l.Name == "insecure" }); i >= 0 {
		return listeners[i]
	}
	return nil
}

// differences returns those that depend on the flags and the config file.
func (v *Verdict) differences(listener *route.Listener) []difference {
	anyRoute := func(is func(*route.Route) bool) bool { return slices.ContainsFunc(listener.Routes, is) }
	mentions := func(texts []string, part string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, part) })
	}
	set := func(flag string) bool { return v.flag(flag) != "" }
	var (
		inFile   = v.flag("config-file") + ":"
		oidc     = set("oidc-issuer")
		identity = v.gate.Table.IdentityHeaders.Enabled
		secure   = !listener.Plaintext
		image    = v.container.Image
	)
	return []difference{
		{"strict-file", set("config-file") && mentions(v.problems, inFile), "Mistakes in the config file stop the gate."},
		{"value-only-templates", mentions(v.problems, "use only text and {{ .Value }}"), "A template may have only text and {{ .Value }}."},
		{"strict-flags", mentions(v.problems, "--upstream"), "An upstream that cannot work stops the gate."},
		{"allow-with-ignore", set("allow-paths") && set("ignore-paths"), "--allow-paths and --ignore-paths both apply."},
		{"open-probes", anyRoute(func(r *route.Route) bool { return r.Access == route.Probe }),
			"Anyone can get the status of " + strings.ReplaceAll(strings.Trim(v.flag("probe-paths"), "[]"), ",", ", ") + ". No caller gets the body. --probe-paths= turns that off."},
		{"static-groups", anyRoute(func(r *route.Route) bool {
			return slices.ContainsFunc(r.Rules, func(rule authz.Rule) bool { return len(rule.Groups) > 0 })
		}), "A static rule with groups admits only their members."},
		{"cache-lifetimes", !v.gate.Flags.Changed("token-cache-ttl") || !v.gate.Flags.Changed("authorized-cache-ttl"),
			"Answers are cached for 1 minute, not up to 5, so the API server gets more reviews."},
		{"certificates-beside-oidc", oidc && set("client-ca-file"), "Client certificates are accepted beside ID tokens."},
		{"no-distributed-claims", oidc, "An ID token that gives an address in place of its groups gets 401."},
		{"ambiguous-rewrite", anyRoute(func(r *route.Route) bool { return r.Resource.Rewrites() }), "An empty value, or a list in one value, gets 400."},
		{"rewrite-in-form", anyRoute(func(r *route.Route) bool { return r.Resource != nil && r.Resource.QueryParameter != "" }),
			"A form body may repeat only the values that were authorized."},
		{"ambiguous-identity", identity, "A caller with the separator in a group's name gets 400."},
		{"identity-survives-connection", identity, "The identity headers are sent even if the caller names them in Connection."},
		{"token-removed", set("ignore-paths") || set("client-ca-file"), "The upstream never gets the Authorization header."},
		{"no-http-proxy", v.container.Sets("HTTP_PROXY") || v.container.Sets("http_proxy") || v.container.Sets("HTTPS_PROXY") || v.container.Sets("https_proxy"),
			"The upstream is reached directly, not through the proxy in env."},
		{"ecdsa-self-signed", secure && !set("tls-cert-file") && !set("service-name") && v.flag("rotate-server-certificates") == "false", "The self-signed certificate is ECDSA, not RSA."},
		{"aead-suites", secure && !set("tls-cipher-suites") && v.flag("tls-min-version") != "VersionTLS13", "TLS 1.2 clients need a suite with ECDHE and an AEAD."},
		{"keeps-last-certificate", set("tls-cert-file"), "A new certificate that does not match its key is ignored, with a warning."},

		{"openshift-prometheus", redHatImage.MatchString(image) && anyRoute(func(r *route.Route) bool { return r.Access == route.Authorized && r.Resource == nil }),
			"This image always lets openshift-monitoring's prometheus-k8s get /metrics. rbacgate needs RBAC or a static rule for that."},
		{"openshift-user", redHatImage.MatchString(image), "Unless the pod sets a user, the gate runs as 65532, not 65534."},
		{"fork-verb", anyRoute(func(r *route.Route) bool { return r.Resource != nil && r.Resource.Verb != "" }),
			"Callers need both resourceAttributes.verb and their method's verb. kube-rbac-proxy asks only for the method's, and Open Data Hub's fork only for the other."},
	}
}
