package issuer

import (
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

type outcome string

const (
	approved outcome = "approved"
	denied   outcome = "denied"  // nothing could make the request right
	pending  outcome = "pending" // a setting or a Node's update could
)

// scope is a set of the three kinds of request.
type scope int

const (
	forCluster scope = 1 << iota // to the approver, for one of the cluster's signers
	forOwnNode                   // to the signer, for a node's addresses
	forOwnPod                    // to the signer, for the names of a pod's Services

	forOwn   = forOwnNode | forOwnPod
	forNodes = forCluster | forOwnNode
	forAll   = forCluster | forOwn
)

// A rule's check returns what is wrong, in words for the CSR or its Event.
// Whatever it quotes from the request it cuts short.
type rule struct {
	name      string // for people and metrics
	reason    string // for programs
	scope     scope
	otherwise outcome
	check     func(*request) error
}

// rules must all pass for an approval. The first that fails decides, so those
// that deny come before those that wait, apart from what they depend on.
func rules() []rule {
	return []rule{
		{"requester", names.RuleRequester, forOwn, denied, checkRequester},
		{"trusted-account", names.RuleTrustedAccount, forCluster, pending, checkTrustedAccount},
		{"node-binding", names.RuleNodeBinding, forNodes, denied, checkNodeBinding},
		{"pod-binding", names.RulePodBinding, forOwnPod, denied, checkPodBinding},
		{"serving-requester", names.RuleServingRequester, forCluster, denied, checkServingRequester},

		{"encoding", names.RuleEncoding, forAll, denied, checkEncoding},
		{"key", names.RuleKey, forAll, denied, checkKey},
		{"signature", names.RuleSignature, forAll, denied, checkSignature},
		{"subject", names.RuleSubject, forCluster, denied, checkSubject},
		{"usages", names.RuleUsages, forAll, denied, checkUsages},
		{"extensions", names.RuleExtensions, forAll, denied, checkExtensions},
		{"san-kinds", names.RuleSANKinds, forAll, denied, checkSANKinds},
		{"san-values", names.RuleSANValues, forAll, denied, checkSANValues},
		{"expiry", names.RuleExpiry, forCluster, denied, checkExpiry},

		{"node-exists", names.RuleNodeExists, forNodes, pending, checkNodeExists},
		{"node-uid", names.RuleNodeUID, forNodes, denied, checkNodeUID},
		{"max-lifetime", names.RuleMaxLifetime, forCluster, pending, checkMaxLifetime},

		{"workers", names.RuleWorkers, forCluster, pending, checkWorkers},
		{"node-address", names.RuleNodeAddress, forNodes, pending, checkNodeAddress},
		{"allowed-cidrs", names.RuleAllowedCIDRs, forNodes, pending, checkAllowedCIDRs},
		{"denied-cidrs", names.RuleDeniedCIDRs, forNodes, pending, checkDeniedCIDRs},
		{"loopback", names.RuleLoopback, forNodes, pending, checkLoopback},
		{"dns-names", names.RuleDNSNames, forNodes, pending, checkDNSNames},
		{"other-nodes", names.RuleOtherNodes, forNodes, pending, checkOtherNodes},
		{"api-server", names.RuleAPIServer, forNodes, pending, checkAPIServer},
		{"services", names.RuleServices, forNodes, pending, checkServices},

		{"no-addresses", names.RuleNoAddresses, forOwnPod, denied, checkNoAddresses},
		{"service-names", names.RuleServiceNames, forOwnPod, denied, checkServiceNames},
		{"service-endpoints", names.RuleServiceEndpoints, forOwnPod, pending, checkServiceEndpoints},

		{"ca", names.RuleCA, forOwn, pending, checkCA},
	}
}

// request is a CSR with all that the rules may know. They do no I/O.
type request struct {
	settings *Settings
	spec     *kube.CSRSpec
	who      requester
	usage    string
	scope    scope

	x509        *x509.CertificateRequest // empty, not nil, if there is an encodingErr
	encodingErr error

	node    node // the requester's; the zero value if there is none
	nodes   *nodeIndex
	cluster *clusterAddresses // read only if servesFromWorker
	backs   []string          // those of the requested Services that have the requester's pod as an endpoint
	caErr   error             // why the signer cannot sign
}

func newRequest(settings *Settings, spec *kube.CSRSpec, who requester) *request {
	r := &request{settings: settings, spec: spec, who: who, usage: settings.usageOf(spec), scope: forCluster}
	if settings.role == roleSigner {
		if r.scope = forOwnNode; who.untrustedAccount() {
			r.scope = forOwnPod
		}
	}
	r.x509, r.encodingErr = parseRequest(spec.Request)
	return r
}

func (r *request) serving() bool { return r.usage == names.UsageServing }

func (r *request) servesFromWorker() bool { return r.serving() && !r.node.controlPlane }

type verdict struct {
	outcome      outcome
	rule, reason string // of the rule that failed
	message      string
	otherNode    string // that the request conflicts with
}

func judge(r *request, rules []rule) verdict {
	for _, rule := range rules {
		if rule.scope&r.scope == 0 {
			continue
		}
		if err := rule.check(r); err != nil {
			with, _ := errors.AsType[conflict](err)
			return verdict{rule.otherwise, rule.name, rule.reason, "rule " + rule.name + ": " + err.Error(), with.node}
		}
	}
	holder := "the gates on node " + r.who.node
	if r.scope == forOwnPod {
		holder = "a gate in namespace " + r.who.namespace
	}
	return verdict{outcome: approved, reason: names.RulesPassed, message: fmt.Sprintf("the %s certificate of %s", r.usage, holder)}
}

func checkRequester(r *request) error {
	if r.who.credential != gateCertificate && r.who.credential != serviceAccountToken {
		return fmt.Errorf("%.400q is not a gate; ask with a pod's token, or with a client certificate from `rbacgate install`", r.spec.Username)
	}
	return nil
}

func checkCA(r *request) error { return r.caErr }

func checkTrustedAccount(r *request) error {
	if r.who.untrustedAccount() {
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
