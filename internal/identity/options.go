package identity

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
)

// Options say who the gate is.
type Options struct {
	// CertFile and KeyFile are a serving certificate that someone else renews.
	CertFile, KeyFile string

	// Kubeconfig has the API server and the gate's credential. Without it those come
	// from BootstrapKubeconfig, or else from the pod's account in ServiceAccountDir.
	Kubeconfig, BootstrapKubeconfig, ServiceAccountDir string

	// RotateServing and RotateClient request that certificate from its signer.
	RotateServing, RotateClient bool
	ServingSigner, ClientSigner string
	Lifetime                    time.Duration
	// CertDir keeps requested certificates, and what a start during an outage needs, across restarts. Without it they are only in memory.
	CertDir string

	// Node is whom certificates are for, and SANs what scrapers verify in place of its addresses.
	Node string
	SANs []string
	// Service, or HOST.SERVICE, takes the place of both. It needs RotateServing, from names.OwnSigner.
	Service string

	// SignerNamespace, unless empty, has the ConfigMap that a Signer follows.
	SignerNamespace string

	// InternalIPsOnly makes ServedIPs read the Node.
	InternalIPsOnly bool
}

// Needs is what the rest of the configuration asks of the identity.
type Needs struct {
	NodeIPs []netip.Addr
	// API is false if no route is authorized, so that no review is ever made.
	API bool
	// Plaintext is true if no listener serves TLS.
	Plaintext bool
	// Offline is for `rbacgate validate`, where not being in a pod is no error.
	Offline bool
	// Elsewhere is for the flags of a container in a manifest, whose files are not on this machine.
	Elsewhere bool
}

func (o *Options) rotates() bool { return o.RotateServing || o.RotateClient }

func (o *Options) usesAPI(needs Needs) bool {
	return needs.API || o.rotates() || o.InternalIPsOnly || o.Kubeconfig != ""
}

// dir returns nil if there is none.
func (o *Options) dir() *certdir.Store {
	if o.CertDir == "" {
		return nil
	}
	return certdir.Open(o.CertDir, nil)
}

// bootstrapFix is the cure for a gate that has no client certificate, and no credential to ask with.
func (o *Options) bootstrapFix() string {
	return "in a static pod, run rbacgate install again; else write the output of rbacgate bootstrap-kubeconfig --node-name=" + o.Node +
		" to " + cmp.Or(o.BootstrapKubeconfig, o.Kubeconfig) + "; neither needs a restart"
}
