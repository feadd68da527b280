package policy

import (
	"errors"
	"fmt"

	"github.com/rbacgate/rbacgate/internal/names"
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
	otherwise Outcome
	check     func(*Request) error
}

// rules must all pass for an approval. The first that fails decides, so those
// that deny come before those that wait, apart from what they depend on.
// To add one, give it a line here, a reason in package names, a wrong request in
// the tests, and a row in the manual.
func rules() []rule {
	return []rule{
		{"requester", names.RuleRequester, forOwn, Denied, checkRequester},
		{"trusted-account", names.RuleTrustedAccount, forCluster, Pending, checkTrustedAccount},
		{"node-binding", names.RuleNodeBinding, forNodes, Denied, checkNodeBinding},
		{"pod-binding", names.RulePodBinding, forOwnPod, Denied, checkPodBinding},
		{"serving-requester", names.RuleServingRequester, forCluster, Denied, checkServingRequester},

		{"encoding", names.RuleEncoding, forAll, Denied, checkEncoding},
		{"key", names.RuleKey, forAll, Denied, checkKey},
		{"signature", names.RuleSignature, forAll, Denied, checkSignature},
		{"subject", names.RuleSubject, forCluster, Denied, checkSubject},
		{"usages", names.RuleUsages, forAll, Denied, checkUsages},
		{"extensions", names.RuleExtensions, forAll, Denied, checkExtensions},
		{"san-kinds", names.RuleSANKinds, forAll, Denied, checkSANKinds},
		{"san-values", names.RuleSANValues, forAll, Denied, checkSANValues},
		{"expiry", names.RuleExpiry, forCluster, Denied, checkExpiry},

		{"node-exists", names.RuleNodeExists, forNodes, Pending, checkNodeExists},
		{"node-uid", names.RuleNodeUID, forNodes, Denied, checkNodeUID},
		{"max-lifetime", names.RuleMaxLifetime, forCluster, Pending, checkMaxLifetime},

		{"workers", names.RuleWorkers, forCluster, Pending, checkWorkers},
		{"node-address", names.RuleNodeAddress, forNodes, Pending, checkNodeAddress},
		{"allowed-cidrs", names.RuleAllowedCIDRs, forNodes, Pending, checkAllowedCIDRs},
		{"denied-cidrs", names.RuleDeniedCIDRs, forNodes, Pending, checkDeniedCIDRs},
		{"loopback", names.RuleLoopback, forNodes, Pending, checkLoopback},
		{"dns-names", names.RuleDNSNames, forNodes, Pending, checkDNSNames},
		{"other-nodes", names.RuleOtherNodes, forNodes, Pending, checkOtherNodes},
		{"api-server", names.RuleAPIServer, forNodes, Pending, checkAPIServer},
		{"services", names.RuleServices, forNodes, Pending, checkServices},

		{"no-addresses", names.RuleNoAddresses, forOwnPod, Denied, checkNoAddresses},
		{"service-names", names.RuleServiceNames, forOwnPod, Denied, checkServiceNames},
		{"service-endpoints", names.RuleServiceEndpoints, forOwnPod, Pending, checkServiceEndpoints},

		{"ca", names.RuleCA, forOwn, Pending, checkCA},
	}
}

func checkRequester(r *Request) error {
	if r.who.credential != gateCertificate && r.who.credential != serviceAccountToken {
		return fmt.Errorf("%.400q is not a gate; ask with a pod's token, or with a client certificate from `rbacgate install`", r.spec.Username)
	}
	return nil
}

func checkCA(r *Request) error { return r.CAErr }

func checkTrustedAccount(r *Request) error {
	if r.who.untrustedAccount() {
		return fmt.Errorf("%.400q is not among the approver's --trusted-service-accounts", r.spec.Username)
	}
	return nil
}

func checkNodeBinding(r *Request) error {
	if r.who.node == "" {
		return errors.New("the requester's credential is not tied to one node; " +
			"use a pod's own token, or one from `rbacgate bootstrap-kubeconfig`")
	}
	return nil
}

func checkServingRequester(r *Request) error {
	if r.serving() && r.who.credential != gateCertificate {
		return errors.New("a token can obtain only a client certificate; run the gate with --rotate-certificates, so that it asks with that")
	}
	return nil
}

func checkExpiry(r *Request) error {
	if r.lifetime() <= 0 {
		return errors.New("spec.expirationSeconds is not set, which would leave the lifetime to the signer")
	}
	return nil
}

func checkMaxLifetime(r *Request) error {
	if asked := r.lifetime(); asked > r.policy.maxLifetime {
		return fmt.Errorf("%s is more than the approver's --max-lifetime of %s; raise that, or lower the gate's --certificate-lifetime",
			asked, r.policy.maxLifetime)
	}
	return nil
}

func checkNodeExists(r *Request) error {
	if r.Node.uid == "" || r.Node.deleting {
		return fmt.Errorf("there is no Node %s, or it is being deleted; the gate's --node-name must be its Node's name", r.who.node)
	}
	return nil
}

// The API server accepts a pod's token as long as the pod exists, whatever has
// become of its Node.
func checkNodeUID(r *Request) error {
	if r.who.credential == serviceAccountToken && r.who.nodeUID != r.Node.uid {
		return fmt.Errorf("the token is from an earlier Node named %s; delete the pod, so that its successor gets a new one", r.who.node)
	}
	return nil
}
