package issuer

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/admin/bootstrap"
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

// requesterOf returns false for a CSR that is not our business: one that needs
// nothing more, or is for another signer. The approver also leaves alone what no
// gate asked for, since it shares its signers with others.
func (s *Settings) requesterOf(csr *kube.CSR) (requester, bool) {
	who, signer := s.identify(&csr.Spec), csr.Spec.SignerName
	switch {
	// The API server does not limit a CSR's name, and a gate's is never this long.
	case csr.Refusal() != nil || len(csr.Metadata.Name) > validation.DNS1123SubdomainMaxLength:
		return who, false
	case s.role == roleSigner:
		return who, signer == names.OwnSigner && len(csr.Status.Certificate) == 0
	case csr.Status.Conditions.Find(kube.Approved) != nil || (signer != s.servingSigner && signer != s.clientSigner):
		return who, false
	case who.untrustedAccount():
		// The label proves nothing. It only earns a gate under the wrong account
		// an Event that says so; the first rule lets it go no further.
		return who, csr.Metadata.Labels[names.UsageLabel] != ""
	}
	return who, who.credential != 0
}

func (s *Settings) identify(spec *kube.CSRSpec) (who requester) {
	node, isGate := strings.CutPrefix(spec.Username, names.GateUserPrefix)
	switch {
	case isGate && slices.Contains(spec.Groups, names.GatesGroup):
		who = requester{credential: gateCertificate, node: node}
	case strings.HasPrefix(spec.Username, bootstrap.UserPrefix) && slices.Contains(spec.Groups, bootstrap.Group):
		who = requester{credential: bootstrapToken, node: bootstrap.NodeOf(spec.Groups)}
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
func accountRequester(spec *kube.CSRSpec, trusted bool) requester {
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

// owner is what a requester shares its turn in the queue with: its node, or else
// its namespace. So no other pod can crowd out the gate of the node it runs on.
func (who requester) owner() owner {
	if who.node != "" {
		return owner{node: who.node}
	}
	return owner{namespace: who.namespace}
}

// usageOf tells the two kinds of request apart by their signer, or by their
// usages where one signer issues both.
func (s *Settings) usageOf(spec *kube.CSRSpec) string {
	if spec.SignerName == s.servingSigner && (s.servingSigner != s.clientSigner || slices.Contains(spec.Usages, usageServerAuth)) {
		return names.UsageServing
	}
	return names.UsageClient
}
