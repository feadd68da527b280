// Package route is the gate's one model: an ordered table of listeners and
// routes. Flags, presets and both config formats compile to it, and the proxy
// knows nothing else. It touches neither files nor the network.
package route

import (
	"net/url"
	"time"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/authz"
)

// Access is what a route asks of a caller. The zero value asks the most.
type Access int

const (
	// Authorized needs a credential and permission.
	Authorized Access = iota
	// Probe needs nothing, and reveals only the upstream's status.
	Probe
	// Public needs nothing.
	Public
)

func (a Access) String() string { return [...]string{"authorized", "probe", "public"}[a] }

// Target is what answers a route.
type Target int

const (
	// ToUpstream is the listener's upstream.
	ToUpstream Target = iota
	// ToMetrics is the gate's own metrics.
	ToMetrics
	// ToLiveness says that the gate runs.
	ToLiveness
	// ToReadiness says whether the gate has its credentials.
	ToReadiness
)

// Listener is a set of addresses that serve the same routes.
type Listener struct {
	Name string
	// Addresses are host:port.
	Addresses []string
	// Plaintext serves HTTP without TLS.
	Plaintext bool
	// SharesPort means that the port is the upstream's own, so it is held only
	// while the upstream accepts on loopback.
	SharesPort bool
	// Upstream is nil if every route is answered in this process.
	Upstream *Upstream
	// Routes are tried in order.
	Routes []*Route
}

// Upstream is where a listener forwards to.
type Upstream struct {
	// URL is http or https. Its path is put before each request's.
	URL *url.URL
	// Network is "tcp" or "unix"; Addresses are dialled in order until one accepts.
	Network   string
	Addresses []string
	H2C       bool
	// Timeout bounds the wait for a reply's headers; 0 does not.
	Timeout time.Duration

	// CAFile verifies an https upstream; without it the system's CAs do.
	CAFile string
	// Unverified skips that check. Only set for a literal loopback address.
	Unverified bool

	// CertFile and KeyFile are a client certificate for all but probe routes.
	CertFile, KeyFile string
	// APIServerHealth marks the one upstream whose probes carry that
	// certificate, and whose 403 means "still starting".
	APIServerHealth bool
	// OwnCredential presents the gate's credential on authorized routes.
	OwnCredential bool
}

// Route says who may reach some paths, and what answers them.
type Route struct {
	Path Pattern
	// Methods lists what the route takes, unless AnyMethod is set.
	Methods   []string
	AnyMethod bool
	// Yields lets other methods try the later routes. Without it a route keeps
	// its paths from them, so that POST cannot reach a protected path through a
	// wider public route.
	Yields bool

	Access Access
	Target Target

	// Rules grant access with no API call.
	Rules authz.Rules
	// AdmitsScraper grants it, likewise, to a certificate on the signer's list.
	AdmitsScraper bool
	// Resource, if set, is what needs permission. Otherwise the path does:
	// AuthorizeAs if set, else the request's own.
	Resource    *Resource
	AuthorizeAs string
	// Verb, if set, is needed in place of the one that follows from the method.
	Verb string
}

// Resource is the object that a caller needs permission on.
type Resource struct {
	Namespace, APIGroup, APIVersion, Resource, Subresource, Name Template
	// Verb, if set, is needed as well as the method's. It is never a template.
	Verb string

	// QueryParameter and Header name where a caller gives the values that fill
	// the templates. Every value needs permission.
	QueryParameter, Header string
}

// Rewrites reports whether callers supply values.
func (r *Resource) Rewrites() bool { return r != nil && (r.QueryParameter != "" || r.Header != "") }

// Attributes returns the resource with value filled in, and no user or verb.
func (r *Resource) Attributes(value string) *authorizer.AttributesRecord {
	return &authorizer.AttributesRecord{
		ResourceRequest: true,
		Namespace:       r.Namespace.Fill(value),
		APIGroup:        r.APIGroup.Fill(value),
		APIVersion:      r.APIVersion.Fill(value),
		Resource:        r.Resource.Fill(value),
		Subresource:     r.Subresource.Fill(value),
		Name:            r.Name.Fill(value),
	}
}

// HealthPaths are the probes of a listener that is not told otherwise.
func HealthPaths() []string { return []string{"/healthz", "/livez", "/readyz"} }
