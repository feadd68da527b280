package compat

import (
	"strings"
)

// setup is a command line and file of a kind that is common in the field.
// Flags that name a file or an address of the test are added by TestDifferential.
type setup struct {
	name, flags, file string
	// upstreamPath ends the upstream's URL.
	upstreamPath string

	clientCA, oidc, plaintext, tlsUpstream bool
}

func setups() []setup {
	return []setup{
		{name: "kubebuilder", flags: "--logtostderr=true --v=0"},
		{
			name: "kube-prometheus exporter", upstreamPath: "/",
			flags: "--tls-cipher-suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
		},
		{
			name: "exporter chart", upstreamPath: "/", flags: "--ignore-paths=/livez,/readyz,/api/*",
			file: "authorization: {resourceAttributes: {namespace: a, apiVersion: v1, resource: services, subresource: exporter, name: exporter}}",
		},
		{
			name: "platform monitoring", clientCA: true, flags: "--allow-paths=/metrics,/metrics/* --http2-disable --tls-min-version=VersionTLS12",
			file: `{"authorization": {"static": [{"path": "/metrics", "resourceRequest": false, "user": {"name": "scraper"}, "verb": "get"}]}}`,
		},
		{
			name: "tenancy by query", flags: "--allow-paths=/api/*,/metrics",
			file: `authorization: {rewrites: {byQueryParameter: {name: namespace}}, resourceAttributes: {apiGroup: metrics.k8s.io, resource: pods, namespace: "{{ .Value }}", verb: get}}`,
		},
		{
			name: "tenancy by header", clientCA: true,
			file: `authorization: {rewrites: {byHttpHeader: {name: X-Namespace}}, resourceAttributes: {resource: pods, namespace: "{{ .Value }}"},
  static: [{user: {name: scraper}, resourceRequest: true, resource: pods, namespace: b, verb: get}]}`,
		},
		{name: "dashboard with identity", clientCA: true, flags: "--auth-header-fields-enabled --ignore-paths=/healthz,/api/*"},
		{
			name: "team rules", clientCA: true, flags: "--auth-header-fields-enabled --auth-header-user-field-name=X-Who --auth-header-groups-field-name=X-Teams --auth-header-groups-field-separator=,",
			file: "Authorization: {Static: [{User: {Groups: [ops]}, Path: /metrics}, {Path: /, Verb: get}]}",
		},
		{name: "verb in the attributes", file: "authorization: {resourceAttributes: {resource: pods, namespace: a, verb: delete}}"},
		{name: "own audience", flags: "--auth-token-audiences=other,app"},
		{name: "single sign-on", oidc: true, clientCA: true, flags: "--auth-header-fields-enabled --oidc-username-prefix=sso: --oidc-groups-prefix=sso:"},
		{name: "h2c upstream without TLS", plaintext: true, flags: "--upstream-force-h2c"},
		{name: "mutual TLS upstream under a prefix", tlsUpstream: true, upstreamPath: "/base", flags: "--tls-min-version=VersionTLS13"},
	}
}

// flag returns the value of a flag that is given as name=value.
func (s setup) flag(name, otherwise string) string {
	for flag := range strings.FieldsSeq(s.flags) {
		if value, found := strings.CutPrefix(flag, name+"="); found {
			return value
		}
	}
	return otherwise
}
