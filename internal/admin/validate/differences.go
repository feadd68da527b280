package validate

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/authz"
	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/route"
)

// difference is a row of docs/configuration.md.
type difference struct {
	name    string
	touches bool
	note    string
}

// general are the differences that depend on callers and the upstream, which no manifest shows.
func general() []string {
	return []string{
		"head-is-get", "undecided-is-503", "refusal-text", "ambiguous-path", "trusted-headers-removed", "upgrades",
		"forwarded-proto", "no-added-gzip", "header-size", "header-timeout", "quiet-handshakes", "streams-end",
	}
}

// Red Hat's builds: OpenShift's own, and Open Data Hub's, which is a fork of that.
var redHatImage = regexp.MustCompile(`openshift|opendatahub|/(ose|odh)-`)

// flagListener returns the listener that kube-rbac-proxy's flags made, or nil.
func (v *verdict) flagListener() *route.Listener {
	if v.flags.Value("secure-listen-address")+v.flags.Value("insecure-listen-address") == "" {
		return nil
	}
	listeners := v.listeners()
	if i := slices.IndexFunc(listeners, func(l *route.Listener) bool { return l.Name == "default" || l.Name == "insecure" }); i >= 0 {
		return listeners[i]
	}
	return nil
}

// reliesOnGrantsToAll reports whether the route asks RBAC about a path that every account may get.
func reliesOnGrantsToAll(r *route.Route) bool {
	if r.Access != route.Authorized || r.Resource != nil || r.AuthorizeAs != "" {
		return false
	}
	// Those paths are told apart by their first segment, so only a wildcard there needs trying.
	text := r.Path.String()
	first, _, _ := strings.Cut(strings.TrimPrefix(text, "/"), "/")
	if !strings.ContainsAny(first, "*?[") {
		return authz.GrantedToAll(text)
	}
	return slices.ContainsFunc([]string{"api", "apis", "openapi", "version", "healthz", "livez", "readyz", ".well-known"}, func(segment string) bool {
		matched, _ := path.Match(first, segment)
		return matched && authz.GrantedToAll(strings.Replace(text, first, segment, 1))
	})
}

// differences returns those that depend on the flags and the config file.
func (v *verdict) differences(listener *route.Listener) []difference {
	anyRoute := func(is func(*route.Route) bool) bool { return slices.ContainsFunc(listener.Routes, is) }
	stoppedBy := func(is func(problem.Problem) bool) bool { return slices.ContainsFunc(v.problems, is) }
	given := func(flag string) bool { return v.flags.Value(flag) != "" }
	var (
		oidc     = given("oidc-issuer")
		identity = v.program.Table.IdentityHeaders.Enabled
		secure   = !listener.Plaintext
		image    = v.container.Image
	)
	var probes []string
	for _, r := range listener.Routes {
		if r.Access == route.Probe {
			probes = append(probes, r.Path.String())
		}
	}
	return []difference{
		{"strict-file", stoppedBy(func(p problem.Problem) bool { return p.File != "" }), "Mistakes in the config file stop the gate."},
		{"value-only-templates", stoppedBy(func(p problem.Problem) bool { return p.Code == problem.Template }), "A template may have only text and {{ .Value }}."},
		{"strict-flags", stoppedBy(func(p problem.Problem) bool { return strings.HasPrefix(p.Key, "--upstream") }), "An upstream that cannot work stops the gate."},
		{"allow-with-ignore", given("allow-paths") && given("ignore-paths"), "--allow-paths and --ignore-paths both apply."},
		{"granted-to-all", anyRoute(reliesOnGrantsToAll),
			"On paths that Kubernetes grants to every account, such as /api/* and /version, a caller needs a grant of its own."},
		{"open-probes", len(probes) > 0,
			"Anyone can get the status of " + strings.Join(probes, ", ") + ". No caller gets the body. --probe-paths= turns that off."},
		{"static-groups", anyRoute(func(r *route.Route) bool {
			return slices.ContainsFunc(r.Rules, func(rule authz.Rule) bool { return len(rule.Groups) > 0 })
		}), "A static rule with groups admits only their members."},
		{"cache-lifetimes", !given("token-cache-ttl") || !given("authorized-cache-ttl"),
			"Answers are cached for 1 minute, not up to 5, so the API server gets more reviews."},
		{"certificates-beside-oidc", oidc && given("client-ca-file"), "Client certificates are accepted beside ID tokens."},
		{"oidc-reserved-names", oidc, "An ID token that would name a user or group starting with system:, kubeadm: or rbacgate: gets 401."},
		{"no-distributed-claims", oidc, "An ID token that gives an address in place of its groups gets 401."},
		{"ambiguous-rewrite", anyRoute(func(r *route.Route) bool { return r.Resource.Rewrites() }), "An empty value, or a list in one value, gets 400."},
		{"rewrite-in-form", anyRoute(func(r *route.Route) bool { return r.Resource != nil && r.Resource.QueryParameter != "" }),
			"A form body may repeat only the values that were authorized."},
		{"ambiguous-identity", identity, "A caller with the separator in a group's name gets 400."},
		{"identity-survives-connection", identity, "The identity headers are sent even if the caller names them in Connection."},
		{"token-removed", given("ignore-paths") || given("client-ca-file"), "The upstream never gets the Authorization header."},
		{"no-http-proxy", v.container.sets("HTTP_PROXY") || v.container.sets("http_proxy") || v.container.sets("HTTPS_PROXY") || v.container.sets("https_proxy"),
			"The upstream is reached directly, not through the proxy in env."},
		{"write-timeout", given("write-timeout") || given("ignore-paths"),
			"A caller that stops reading its reply is cut off, though without --write-timeout only one that has no credential."},
		{"ecdsa-self-signed", secure && !given("tls-cert-file") && !given("service-name") && !v.flags.Bool("rotate-server-certificates"), "The self-signed certificate is ECDSA, not RSA."},
		{"aead-suites", secure && !given("tls-cipher-suites") && v.flags.Value("tls-min-version") != "VersionTLS13", "TLS 1.2 clients need a suite with ECDHE and an AEAD."},
		{"keeps-last-certificate", given("tls-cert-file"), "A new certificate that does not match its key is ignored, with a warning."},

		{"openshift-prometheus", redHatImage.MatchString(image) && anyRoute(func(r *route.Route) bool { return r.Access == route.Authorized && r.Resource == nil }),
			"This image always lets openshift-monitoring's prometheus-k8s get /metrics. rbacgate needs RBAC or a static rule for that."},
		{"openshift-user", redHatImage.MatchString(image), "Unless the pod sets a user, the gate runs as 65532, not 65534."},
		{"attribute-verb", anyRoute(func(r *route.Route) bool { return r.Resource != nil && r.Resource.Verb != "" }),
			"Callers need both resourceAttributes.verb and their method's verb. kube-rbac-proxy asks only for the method's, and Open Data Hub's fork only for the other."},
	}
}
