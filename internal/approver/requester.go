package approver

import (
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/bootstrap"
	"github.com/rbacgate/rbacgate/internal/names"
)

const (
	serviceAccountPrefix = "system:serviceaccount:"

	extraPodUID   = "authentication.kubernetes.io/pod-uid"
	extraNodeName = "authentication.kubernetes.io/node-name"
	extraNodeUID  = "authentication.kubernetes.io/node-uid"
)

type credential int

const (
	gateCertificate credential = iota + 1
	bootstrapToken
	serviceAccountToken
)

// requester is who made a CSR, from what the API server recorded of them.
type requester struct {
	credential credential
	node       string // "" if the credential names no node
	nodeUID    string // only a service account's token carries one
}

// requesterOf returns false for a CSR that is not the approver's business: one
// that is decided, is for another signer, or was not made by a gate.
func (s *Settings) requesterOf(csr *csrObject) (requester, bool) {
	spec := &csr.Spec
	if csr.decided() || (spec.SignerName != s.servingSigner && spec.SignerName != s.clientSigner) {
		return requester{}, false
	}
	var who requester
	switch node, isGate := strings.CutPrefix(spec.Username, names.GateUserPrefix); {
	case isGate && slices.Contains(spec.Groups, names.GatesGroup):
		who = requester{credential: gateCertificate, node: node}
	case strings.HasPrefix(spec.Username, bootstrap.UserPrefix) && slices.Contains(spec.Groups, bootstrap.Group):
		who = requester{credential: bootstrapToken, node: bootstrap.NodeOf(spec.Groups)}
	case slices.Contains(s.trustedUsers, spec.Username),
		// The label proves nothing. It only earns a gate under the wrong account
		// an Event that says so; the first rule lets it go no further.
		strings.HasPrefix(spec.Username, serviceAccountPrefix) && csr.Metadata.Labels[names.UsageLabel] != "":
		who = podRequester(spec.Extra)
	default:
		return requester{}, false
	}
	if !isDNSName(who.node) {
		who.node = ""
	}
	return who, true
}

func (s *Settings) distrusts(who requester, spec *csrSpec) bool {
	return who.credential == serviceAccountToken && !slices.Contains(s.trustedUsers, spec.Username)
}

// podRequester takes the node only from a token that is bound to a pod. One that
// is bound to a Node has the same extras, but says nothing of where it runs.
func podRequester(extra map[string][]string) requester {
	who := requester{credential: serviceAccountToken}
	if len(extra[extraPodUID]) == 1 && len(extra[extraNodeName]) == 1 && len(extra[extraNodeUID]) == 1 {
		who.node, who.nodeUID = extra[extraNodeName][0], extra[extraNodeUID][0]
	}
	return who
}

// usageOf tells the two kinds of request apart by their signer, or by their
// usages where one signer issues both.
func (s *Settings) usageOf(spec *csrSpec) string {
	if spec.SignerName == s.servingSigner && (s.servingSigner != s.clientSigner || slices.Contains(spec.Usages, usageServerAuth)) {
		return names.UsageServing
	}
	return names.UsageClient
}
