package policy

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/rbacgate/rbacgate/internal/names"
)

// Request is a certificate request with all that the rules may know.
type Request struct {
	Facts

	policy *Policy
	spec   *certificatesv1.CertificateSigningRequestSpec
	who    requester
	usage  string
	scope  scope

	x509        *x509.CertificateRequest // empty, not nil, if there is an encodingErr
	encodingErr error

	proven map[claim]bool // what the EndpointSlices bear out
}

// Facts are what the caller has read of the cluster. A Node or addresses that it
// leaves out fail the rules that need them.
type Facts struct {
	Node    Node              // the one that Owner names; the zero value if there is none
	Nodes   *Nodes            // all of them; required
	Cluster *ClusterAddresses // if NeedsCluster
	CAErr   error             // why the signer cannot sign, with the cure
}

// Owner is the node or the namespace that the request counts against.
func (r *Request) Owner() Owner { return r.who.owner() }

// Usage is names.UsageServing or names.UsageClient.
func (r *Request) Usage() string { return r.usage }

// NeedsCluster reports, once Node is set, whether a verdict could depend on Cluster and on the other Nodes.
func (r *Request) NeedsCluster() bool {
	return r.Node.name != "" && r.servesFromWorker() && (r.scope != forCluster || checkWorkers(r) == nil)
}

func (r *Request) serving() bool { return r.usage == names.UsageServing }

func (r *Request) servesFromWorker() bool { return r.serving() && !r.Node.controlPlane }

// lifetime is zero if the request names none.
func (r *Request) lifetime() time.Duration {
	if r.spec.ExpirationSeconds == nil {
		return 0
	}
	return time.Duration(*r.spec.ExpirationSeconds) * time.Second
}

// Outcome is what becomes of a request.
type Outcome string

// The outcomes, which are also a metric's labels.
const (
	Approved Outcome = "approved"
	Denied   Outcome = "denied"  // nothing could make the request right
	Pending  Outcome = "pending" // a setting or a change to the cluster could
)

// Verdict is an outcome with its cause.
type Verdict struct {
	Outcome      Outcome
	Rule, Reason string // of the rule that failed
	Message      string // one short line, for people
	OtherNode    string // that the request conflicts with
}

// Judge runs the rules. The same request and facts always get the same verdict.
func (r *Request) Judge() Verdict { return judge(r, rules()) }

func judge(r *Request, rules []rule) Verdict {
	for _, rule := range rules {
		if rule.scope&r.scope == 0 {
			continue
		}
		if err := rule.check(r); err != nil {
			with, _ := errors.AsType[conflict](err)
			return Verdict{rule.otherwise, rule.name, rule.reason, "rule " + rule.name + ": " + err.Error(), with.node}
		}
	}
	holder := "the gates on node " + r.who.node
	if r.scope == forOwnPod {
		holder = "a gate in namespace " + r.who.namespace
	}
	return Verdict{Outcome: Approved, Reason: names.RulesPassed, Message: fmt.Sprintf("the %s certificate of %s", r.usage, holder)}
}

// Grant is what the rules have allowed, and all of a request that reaches the CA.
type Grant struct {
	// Holder says, for people, whose certificate it is: "node NAME" or "namespace NAME".
	Holder      string
	PublicKey   crypto.PublicKey
	DNSNames    []string
	IPAddresses []net.IP
	Lifetime    time.Duration
}

// Grant means something only for a request that Judge approved.
func (r *Request) Grant() Grant {
	g := Grant{
		Holder: "node " + r.who.node, PublicKey: r.x509.PublicKey, Lifetime: r.policy.maxLifetime,
		DNSNames: slices.Compact(slices.Sorted(slices.Values(r.x509.DNSNames))), IPAddresses: r.x509.IPAddresses,
	}
	if r.scope == forOwnPod {
		g.Holder = "namespace " + r.who.namespace
	}
	if asked := r.lifetime(); asked > 0 {
		g.Lifetime = min(g.Lifetime, asked)
	}
	return g
}
