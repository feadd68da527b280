package approver

import (
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/rbacgate/rbacgate/internal/names"
)

type outcome string

const (
	approved outcome = "approved"
	denied   outcome = "denied"  // nothing could make the request right
	pending  outcome = "pending" // a setting or a Node's update could
)

// A rule's check returns what is wrong, in words for the CSR or its Event.
// Whatever it quotes from the request it cuts short.
type rule struct {
	name      string
	otherwise outcome
	check     func(*request) error
}

// otherNodesRule is the one rule that a change to any Node can satisfy.
const otherNodesRule = "other-nodes"

// rules must all pass for an approval. The first that fails decides, so those
// that deny come before those that wait, apart from what they depend on.
func rules() []rule {
	return []rule{
		{"trusted-account", pending, checkTrustedAccount},
		{"node-binding", denied, checkNodeBinding},
		{"serving-requester", denied, checkServingRequester},

		{"encoding", denied, checkEncoding},
		{"key", denied, checkKey},
		{"signature", denied, checkSignature},
		{"subject", denied, checkSubject},
		{"usages", denied, checkUsages},
		{"extensions", denied, checkExtensions},
		{"san-kinds", denied, checkSANKinds},
		{"san-values", denied, checkSANValues},
		{"expiry", denied, checkExpiry},

		{"node-exists", pending, checkNodeExists},
		{"node-uid", denied, checkNodeUID},
		{"max-lifetime", pending, checkMaxLifetime},

		{"workers", pending, checkWorkers},
		{"node-address", pending, checkNodeAddress},
		{"allowed-cidrs", pending, checkAllowedCIDRs},
		{"denied-cidrs", pending, checkDeniedCIDRs},
		{"loopback", pending, checkLoopback},
		{"dns-names", pending, checkDNSNames},
		{otherNodesRule, pending, checkOtherNodes},
		{"api-server", pending, checkAPIServer},
		{"services", pending, checkServices},
	}
}

// request is a CSR with all that the rules may know. They do no I/O.
type request struct {
	settings *Settings
	spec     *csrSpec
	who      requester
	usage    string

	x509        *x509.CertificateRequest // empty, not nil, if there is an encodingErr
	encodingErr error

	node    node // the requester's; the zero value if there is none
	nodes   *nodeIndex
	cluster *clusterAddresses // read only if servesFromWorker
}

func newRequest(settings *Settings, spec *csrSpec, who requester) *request {
	r := &request{settings: settings, spec: spec, who: who, usage: settings.usageOf(spec)}
	r.x509, r.encodingErr = parseRequest(spec.Request)
	return r
}

func (r *request) serving() bool { return r.usage == names.UsageServing }

func (r *request) servesFromWorker() bool { return r.serving() && !r.node.controlPlane }

type verdict struct {
	outcome outcome
	rule    string // the one that failed
	message string
}

func judge(r *request, rules []rule) verdict {
	for _, rule := range rules {
		if err := rule.check(r); err != nil {
			return verdict{rule.otherwise, rule.name, "rule " + rule.name + ": " + err.Error()}
		}
	}
	return verdict{outcome: approved, message: fmt.Sprintf("the %s certificate of the gates on node %s", r.usage, r.who.node)}
}

func checkTrustedAccount(r *request) error {
	if r.settings.distrusts(r.who, r.spec) {
		return fmt.Errorf("%.400q is not among the approver's --trusted-service-accounts", r.spec.Username)
	}
	return nil
}

func checkNodeBinding(r *request) error {
	if r.who.node == "" {
		return errors.New("the requester's credential is not tied to one node; " +
			"use a pod's own token, or one from `rbacgate bootstrap-kubeconfig`")
	}
	return nil
}

func checkServingRequester(r *request) error {
	if r.serving() && r.who.credential != gateCertificate {
		return errors.New("a token can obtain only a client certificate; run the gate with --rotate-certificates, so that it asks with that")
	}
	return nil
}

func checkExpiry(r *request) error {
	if r.spec.ExpirationSeconds <= 0 {
		return errors.New("spec.expirationSeconds is not set, which would leave the lifetime to the signer")
	}
	return nil
}

func checkMaxLifetime(r *request) error {
	if asked := time.Duration(r.spec.ExpirationSeconds) * time.Second; asked > r.settings.maxLifetime {
		return fmt.Errorf("%s is more than the approver's --max-lifetime of %s; raise that, or lower the gate's --certificate-lifetime",
			asked, r.settings.maxLifetime)
	}
	return nil
}

func checkNodeExists(r *request) error {
	if r.node.uid == "" || r.node.deleting {
		return fmt.Errorf("there is no Node %s, or it is being deleted; the gate's --node-name must be its Node's name", r.who.node)
	}
	return nil
}

// The API server accepts a pod's token as long as the pod exists, whatever has
// become of its Node.
func checkNodeUID(r *request) error {
	if r.who.credential == serviceAccountToken && r.who.nodeUID != r.node.uid {
		return fmt.Errorf("the token is from an earlier Node named %s; delete the pod, so that its successor gets a new one", r.who.node)
	}
	return nil
}
