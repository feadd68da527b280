package flags

import (
	"time"

	"github.com/rbacgate/rbacgate/internal/config"
	"github.com/rbacgate/rbacgate/internal/config/preset"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
)

// Gate declares the flags that say what a gate serves, and how. Parse fills o.
func Gate(set *Set, o *config.Options) {
	routes(set, o)
	callers(set, o)
	connections(set, o)

	// Each of these flags does more if it is given than by its default.
	set.parsed = func() {
		if !set.Changed("probe-paths") && (len(o.AllowPaths) > 0 || o.Upstream.URL == "") {
			o.ProbePaths = nil
		}
		if set.Changed("http2-max-size") {
			o.HTTP2Frame = o.HTTP2Buffer
		}
		if set.Changed("write-timeout") {
			o.Settings.AllowedWriteTimeout = o.Settings.WriteTimeout
		}
		o.KeyIsGiven = set.Changed("tls-cert-file")
	}
}

func routes(set *Set, o *config.Options) {
	fs := set.Group("Listeners and routes")
	fs.StringVar(&o.SecureAddress, "secure-listen-address", "", "Address to serve --upstream on, over HTTPS. With no host: each --node-ip, or else every interface.")
	fs.StringVar(&o.InsecureAddress, "insecure-listen-address", "", "Address to serve --upstream on, over plain HTTP. Tokens cross the network readable.")
	fs.StringSliceVar(&o.AllowPaths, "allow-paths", nil, "Patterns (path.Match) of the only paths that can be authorized. Others get 404. Default: every path.")
	fs.StringSliceVar(&o.IgnorePaths, "ignore-paths", nil, "Patterns (path.Match) of paths that anyone may use, with no credential.")
	fs.StringSliceVar(&o.ProbePaths, "probe-paths", route.HealthPaths(), "Paths whose status, and nothing more, anyone may get. With --allow-paths, none by default.")
	fs.StringSliceVar(&o.Presets, "preset", nil, "Component to front on the node IPs, as NAME or NAME:PORT; repeatable: "+preset.Names()+
		". local:PORT or local:PORT/PATH fronts any plain-HTTP metrics on loopback.")
	fs.StringVar(&o.PresetsBy, "authorize-presets-by", config.ByPath,
		"What a preset's metrics and the gate's own need: \"path\" is get on the path, such as /metrics; \"component\" is get on components/metrics in the API group rbacgate.internal, under the preset's name, local-PORT or rbacgate.")
	fs.StringSliceVar(&o.NodeAddresses, "node-ip", nil, "This node's addresses, IPv4 and IPv6.")
	fs.StringVar(&o.File, "config-file", "", "File of listeners and routes (apiVersion: rbacgate/v1), or kube-rbac-proxy's authorization file.")
	fs.BoolVar(&o.ReloadFile, "reload-config", false, "Apply changes to --config-file with no restart, except those to listeners' names and addresses. It is checked every --tls-reload-interval.")
	fs.IntVar(&o.EndpointsPort, "proxy-endpoints-port", 0, "HTTPS port for the gate's own /healthz, /livez, /readyz and authorized /metrics, on the host of --secure-listen-address.")

	fs = set.Group("Upstream")
	fs.StringVar(&o.Upstream.URL, "upstream", "", "Where to forward to: an http://, https:// or unix:// URL.")
	fs.StringVar(&o.Upstream.CAFile, "upstream-ca-file", "", "CAs that verify an https upstream. Default: the system's.")
	fs.BoolVar(&o.Upstream.InsecureSkipVerify, "upstream-insecure-skip-verify", false, "Do not verify the upstream. Only for a literal loopback address.")
	fs.StringVar(&o.Upstream.ClientCertFile, "upstream-client-cert-file", "", "Client certificate to present to the upstream, except on probes. Also that of the kube-apiserver-health preset.")
	fs.StringVar(&o.Upstream.ClientKeyFile, "upstream-client-key-file", "", "Key of --upstream-client-cert-file. May be the same file.")
	fs.StringVar(&o.Upstream.Credential, "upstream-credential", "", "\"self\" presents the gate's own credential on authorized GET and HEAD requests. Needs --allow-paths.")
	fs.BoolVar(&o.Upstream.H2C, "upstream-force-h2c", false, "Speak HTTP/2 without TLS to the upstream, as gRPC servers expect.")
	fs.DurationVar(&o.UpstreamTimeout, "upstream-timeout", 0, "How long an upstream may take to start its reply. Default: for as long as the caller waits.")
}

func callers(set *Set, o *config.Options) {
	fs := set.Group("Callers")
	fs.StringVar(&o.ClientCAFile, "client-ca-file", "", "CAs whose client certificates are accepted. Default: the API server's with a --preset, else none.")
	fs.StringVar(&o.SignerNamespace, "signer-namespace", "", "Namespace of rbacgate signer, whose ConfigMap rbacgate-ca the gate then watches. It accepts the scraper's certificates listed there, and renews its own if its CA is dropped. Whoever can write that ConfigMap can read the metrics.")
	fs.StringSliceVar(&o.Audiences, "auth-token-audiences", nil, "Accept only tokens meant for one of these. Default: those meant for the API server.")
	headers := &o.Settings.IdentityHeaders
	fs.BoolVar(&headers.Enabled, "auth-header-fields-enabled", false, "Tell the upstream the authorized caller's name and groups, in headers.")
	fs.StringVar(&headers.User, "auth-header-user-field-name", "x-remote-user", "Header for the caller's name.")
	fs.StringVar(&headers.Groups, "auth-header-groups-field-name", "x-remote-groups", "Header for the caller's groups.")
	fs.StringVar(&headers.Separator, "auth-header-groups-field-separator", "|", "Text between the groups in that header.")
	fs.StringSliceVar(&o.Settings.PassHeaders, "pass-headers", nil, "Headers that reach the upstream though the gate would remove them, such as X-Forwarded-Access-Token. Any caller can then set them.")
	fs.StringVar(&o.AuditLogPath, "audit-log-path", "", "File that gets an audit.k8s.io/v1 Event for each decision on an authorized route; - is standard output. Default: no audit log.")

	fs = set.Group("Reviews")
	fs.DurationVar(&o.Reviews.TokenTTL, "token-cache-ttl", review.DefaultTokenTTL, "How long an accepted token is remembered, and never past its expiry. With OIDC, how long the issuer's keys are.")
	fs.DurationVar(&o.Reviews.AllowTTL, "authorized-cache-ttl", review.DefaultAllowTTL, "How long a granted permission is remembered.")
	fs.DurationVar(&o.Reviews.DenyTTL, "unauthorized-cache-ttl", review.DefaultDenyTTL, "How long a rejected token or a denial is remembered.")
	fs.DurationVar(&o.Reviews.Grace, "outage-grace", 0, "While the API server cannot answer, how long after their last review a token and a permission stay good.")
	fs.Float32Var(&o.Reviews.QPS, "kube-api-qps", 0, "Most reviews a second of new tokens and permissions. Those that renew an allowed answer do not count. Default: only the built-in limits.")
	fs.IntVar(&o.Reviews.Burst, "kube-api-burst", 0, "Burst for --kube-api-qps. Default: 10.")
}

func connections(set *Set, o *config.Options) {
	fs := set.Group("TLS and HTTP/2")
	fs.StringVar(&o.TLSMinVersion, "tls-min-version", "VersionTLS12", "Oldest TLS version to accept: VersionTLS12 or VersionTLS13.")
	fs.StringSliceVar(&o.TLSCipherSuites, "tls-cipher-suites", nil, "Suites for TLS 1.2, by their IANA names. Default: those with ECDHE and an AEAD.")
	fs.Int32SliceVar(&o.TLSCurves, "tls-curve-preferences", nil, "Key exchanges to accept, by IANA number and in any order, such as 4588 (X25519MLKEM768), 29 (X25519) and 23 (P-256). With none: all that Go has.")
	fs.DurationVar(&o.ReloadInterval, "tls-reload-interval", 10*time.Second, "How often certificates, CAs, kubeconfigs and tokens are checked for changes.")
	fs.BoolVar(&o.Settings.HTTP2.Disable, "http2-disable", false, "Serve only HTTP/1.1.")
	fs.Uint32Var(&o.HTTP2Streams, "http2-max-concurrent-streams", 100, "Most requests at once on an HTTP/2 connection.")
	fs.Uint32Var(&o.HTTP2Buffer, "http2-max-size", 128<<10, "Bytes buffered of each HTTP/2 upload. If given, also the largest frame, which is otherwise 16 KiB.")

	fs = set.Group("Limits")
	fs.IntVar(&o.Settings.MaxConnections, "max-connections", 1024, "Most connections from callers. Past it, the oldest that was never allowed a request is closed, else the longest idle, else the new one.")
	fs.IntVar(&o.Settings.MaxHeaderBytes, "max-header-bytes", 64<<10, "Largest request line and headers.")
	fs.DurationVar(&o.Settings.WriteTimeout, "write-timeout", 30*time.Second, "How long a caller may take none of its reply before it is cut off. Unless this is given, a caller who was allowed has no limit.")
	fs.DurationVar(&o.Settings.ShutdownTimeout, "shutdown-timeout", 25*time.Second, "How long requests and streams in flight get to finish after SIGTERM.")
}

// OIDC declares the flags that make bearer tokens an issuer's ID tokens.
func OIDC(set *Set, o *config.OIDC) {
	fs := set.Group("OIDC")
	fs.StringVar(&o.Issuer, "oidc-issuer", "", "The https URL of an OpenID Connect issuer. Its ID tokens are then the only bearer tokens accepted.")
	fs.StringVar(&o.ClientID, "oidc-clientID", "", "Audience that an ID token must have.")
	fs.StringVar(&o.CAFile, "oidc-ca-file", "", "CAs that verify the issuer. Default: the system's.")
	fs.StringVar(&o.UsernameClaim, "oidc-username-claim", "email", "Claim with the user's name.")
	fs.StringVar(&o.UsernamePrefix, "oidc-username-prefix", "", "Text put before that name, such as \"oidc:\", so that the issuer cannot name your other users.")
	fs.StringVar(&o.GroupsClaim, "oidc-groups-claim", "groups", "Claim with the user's groups.")
	fs.StringVar(&o.GroupsPrefix, "oidc-groups-prefix", "", "Text put before each group, so that the issuer cannot name your other groups.")
	fs.StringArrayVar(&o.Algorithms, "oidc-sign-alg", []string{"RS256"}, "Signature algorithm to accept; repeatable: RS, PS or ES with 256, 384 or 512.")
}

// Klog accepts the log flags that kube-rbac-proxy's manifests carry. They are left out
// of the help, and do nothing.
func Klog(set *Set) {
	fs := set.Group("Logging")
	for _, name := range []string{"logtostderr", "alsologtostderr", "add-dir-header", "one-output", "skip-headers", "skip-log-headers"} {
		fs.Bool(name, false, "")
		fs.Lookup(name).Hidden = true
	}
	for _, name := range []string{"log-backtrace-at", "log-dir", "log-file", "log-file-max-size", "log-flush-frequency", "stderrthreshold", "vmodule"} {
		fs.String(name, "", "")
		fs.Lookup(name).Hidden = true
	}
}
