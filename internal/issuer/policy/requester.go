package policy

import (
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

type credential int

const (
	gateCertificate credential = iota + 1
	bootstrapToken
	serviceAccountToken
)

// requester is who made a CSR, from what the API server recorded of them.
type requester struct {
	credential credential // zero for one that no gate has
	node       string     // "" if the credential names no node, or is not trusted with it

	// Only a service account's token has these.
	trusted                    bool // it is among --trusted-service-accounts
	namespace, podUID, nodeUID string
}

func (s *settings) identify(spec *certificatesv1.CertificateSigningRequestSpec) (who requester) {
	node, isGate := strings.CutPrefix(spec.Username, names.GateUserPrefix)
	switch {
	case isGate && slices.Contains(spec.Groups, names.GatesGroup):
		who = requester{credential: gateCertificate, node: node}
	case strings.HasPrefix(spec.Username, names.BootstrapUserPrefix) && slices.Contains(spec.Groups, names.BootstrapGroup):
		who = requester{credential: bootstrapToken, node: names.BootstrapNode(spec.Groups)}
	case kube.AccountOfUser(spec.Username) != kube.Account{}:
		who = accountRequester(spec, slices.Contains(s.trustedUsers, spec.Username))
	}
	if !isDNSName(who.node) {
		who.node = ""
	}
	return who
}

// accountRequester takes the node only from a token that is bound to a pod. One
// that is bound to a Node has the same extras, but says nothing of where it runs.
func accountRequester(spec *certificatesv1.CertificateSigningRequestSpec, trusted bool) requester {
	extra := func(key string) string {
		if values := spec.Extra[key]; len(values) == 1 {
			return values[0]
		}
		return ""
	}
	who := requester{credential: serviceAccountToken, trusted: trusted, podUID: extra(kube.ExtraPodUID), nodeUID: extra(kube.ExtraNodeUID)}
	if namespace := kube.AccountOfUser(spec.Username).Namespace; isDNSLabel(namespace) {
		who.namespace = namespace
	}
	if trusted && who.podUID != "" && who.nodeUID != "" {
		who.node = extra(kube.ExtraNodeName)
	}
	return who
}

func (who requester) untrustedAccount() bool {
	return who.credential == serviceAccountToken && !who.trusted
}

// Owner is what requesters share their turn in the queue with: their node, or else
// their namespace. So no other pod can crowd out the gate of the node it runs on.
type Owner struct{ Node, Namespace string }

func (who requester) owner() Owner {
	if who.node != "" {
		return Owner{Node: who.node}
	}
	return Owner{Namespace: who.namespace}
}
