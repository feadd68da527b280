package policy

import (
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/problem"
)

// Policy says which requests are the approver's or the signer's, and which rules apply to them.
type Policy struct {
	settings
	name                        string // of the command, for messages
	servingSigner, clientSigner string

	// wants picks among the requests to those signers that nobody has refused.
	wants   func(*certificatesv1.CertificateSigningRequest, requester) bool
	scopeOf func(requester) scope
}

// ForApprover returns the policy for two of the cluster's signers. It is good only if it added no problem.
func ForApprover(options Options, servingSigner, clientSigner string, problems *problem.List) *Policy {
	return &Policy{
		settings: options.parse(problems), name: "approver",
		servingSigner: parseSigner("--serving-signer-name", servingSigner, names.ServingSigner, problems),
		clientSigner:  parseSigner("--client-signer-name", clientSigner, names.ClientSigner, problems),
		// Others use those signers too, so what no gate asked for is left alone.
		wants: func(csr *certificatesv1.CertificateSigningRequest, who requester) bool {
			// The label proves nothing. It only earns a gate under the wrong account
			// an Event that says so; the first rule lets it go no further.
			fromGate := who.credential != 0 && (!who.untrustedAccount() || csr.Labels[names.UsageLabel] != "")
			return fromGate && kube.Condition(csr, certificatesv1.CertificateApproved) == nil
		},
		scopeOf: func(requester) scope { return forCluster },
	}
}

// ForSigner returns the policy for names.OwnSigner. It is good only if it added no problem.
func ForSigner(options Options, problems *problem.List) *Policy {
	return &Policy{
		settings: options.parse(problems), name: "signer", servingSigner: names.OwnSigner,
		// An Approved condition is not believed, so a request is judged until it has its certificate.
		wants: func(csr *certificatesv1.CertificateSigningRequest, _ requester) bool {
			return len(csr.Status.Certificate) == 0
		},
		scopeOf: func(who requester) scope {
			if who.untrustedAccount() {
				return forOwnPod
			}
			return forOwnNode
		},
	}
}

// Signers are the signer names whose requests may be wanted.
func (p *Policy) Signers() []string {
	if p.clientSigner == "" {
		return []string{p.servingSigner}
	}
	return []string{p.servingSigner, p.clientSigner}
}

// Wants reports whether the request awaits this policy's verdict, and returns its
// owner either way. It is cheap: the request's own bytes are not parsed.
func (p *Policy) Wants(csr *certificatesv1.CertificateSigningRequest) (Owner, bool) {
	who := p.identify(&csr.Spec)
	// The API server does not limit a request's name, and a gate's is never this long.
	return who.owner(), len(csr.Name) <= validation.DNS1123SubdomainMaxLength &&
		slices.Contains(p.Signers(), csr.Spec.SignerName) && kube.Refusal(csr) == nil && p.wants(csr, who)
}

// Parse returns the request to add facts to and judge, or nil if it is not wanted.
func (p *Policy) Parse(csr *certificatesv1.CertificateSigningRequest) *Request {
	if _, wanted := p.Wants(csr); !wanted {
		return nil
	}
	who := p.identify(&csr.Spec)
	r := &Request{policy: p, spec: &csr.Spec, who: who, usage: p.usageOf(&csr.Spec), scope: p.scopeOf(who), proven: map[claim]bool{}}
	r.x509, r.encodingErr = parseRequest(csr.Spec.Request)
	return r
}

// usageOf tells the two kinds of request apart by their signer, or by their
// usages where one signer issues both.
func (p *Policy) usageOf(spec *certificatesv1.CertificateSigningRequestSpec) string {
	if spec.SignerName == p.servingSigner && (p.servingSigner != p.clientSigner || slices.Contains(spec.Usages, certificatesv1.UsageServerAuth)) {
		return names.UsageServing
	}
	return names.UsageClient
}
