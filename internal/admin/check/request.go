package check

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

// request is what is kept of a gate's certificate request. Whoever may file one can make it over a megabyte.
type request struct {
	name, uid, signer, commonName string
	created                       time.Time
	// user made it, and podUID and podNode are from that user's token if it is a pod's.
	user, podUID, podNode string
	approved, issued      bool
	// refusal is "" unless it is Denied or Failed.
	refusal string
}

func requestOf(csr *certificatesv1.CertificateSigningRequest) *request {
	r := &request{
		name: csr.Name, uid: string(csr.UID), signer: csr.Spec.SignerName, created: csr.CreationTimestamp.Time, user: csr.Spec.Username,
		podUID: strings.Join(csr.Spec.Extra[kube.ExtraPodUID], ","), podNode: strings.Join(csr.Spec.Extra[kube.ExtraNodeName], ","),
		approved: kube.Condition(csr, certificatesv1.CertificateApproved) != nil, issued: len(csr.Status.Certificate) > 0,
	}
	if refusal := kube.Refusal(csr); refusal != nil {
		r.refusal = clip(fmt.Sprintf("%s: %s: %s", refusal.Type, refusal.Reason, refusal.Message))
	}
	if block, _ := pem.Decode(csr.Spec.Request); block != nil {
		if parsed, err := x509.ParseCertificateRequest(block.Bytes); err == nil {
			r.commonName = clip(parsed.Subject.CommonName)
		}
	}
	return r
}

// decider is the controller that answers the request.
func (r *request) decider() role {
	if r.signer == names.OwnSigner {
		return signer
	}
	return approver
}

// clip copies the start of a text that someone else chose, and lets go of the rest.
func clip(text string) string { return strings.Clone(text[:min(len(text), maxMessage)]) }

// requestsFor returns the gates' requests that have one of the common names.
func (c *cluster) requestsFor(ctx context.Context, commonNames ...string) (found []*request, err error) {
	byName, err := once(c, "requests", func() (map[string][]*request, error) {
		byName := map[string][]*request{}
		return byName, each(ctx, c, withLabels(kube.CSRsPath, names.UsageLabel), func(csr *certificatesv1.CertificateSigningRequest) {
			if isObjectName(csr.Name) {
				r := requestOf(csr)
				byName[r.commonName] = append(byName[r.commonName], r)
			}
		})
	})
	for _, name := range commonNames {
		found = append(found, byName[name]...)
	}
	return found, err
}

// planted reports whether the request cannot be that of the target's gate on node. Any
// node, and any pod with a sidecar, can make one under another's subject.
func (r *request) planted(t target, node string) bool {
	maker, isGate := strings.CutPrefix(r.user, names.GateUserPrefix)
	account := kube.AccountOfUser(r.user)
	return strings.HasPrefix(r.user, "system:node:") || isGate && maker != node || r.podNode != "" && r.podNode != node ||
		t.gate != nil && account.Name != "" && account != t.gate.account
}

// newestStuck returns the latest request that has no certificate. A node's gates share
// their common names, so a later certificate may be another gate's: it excuses an earlier
// refusal, but not a request that waits.
func newestStuck(requests []*request) *request {
	issuedSince := map[string]bool{}
	for _, r := range slices.SortedStableFunc(slices.Values(requests), func(a, b *request) int { return b.created.Compare(a.created) }) {
		if r.issued {
			issuedSince[r.commonName] = true
		} else if r.refusal == "" || !issuedSince[r.commonName] {
			return r
		}
	}
	return nil
}

// stuckRequest explains a failure by a certificate request of the target's
// node, or returns nil if it finds none that is stuck.
func (c *Checker) stuckRequest(ctx context.Context, t target, s step, symptom string) *failure {
	if c.cluster == nil || t.isSidecar() {
		return nil
	}
	var node string
	if t.gate != nil {
		node = t.gate.node
	} else if node = c.cluster.addresses(ctx).nodeOf[t.url.Hostname()]; node == "" {
		return nil
	}
	// Everything needs the client certificate, and only trust the serving one.
	commonNames := []string{names.ClientSubject(node).CommonName}
	if s == trust {
		commonNames = append(commonNames, names.ServingSubject(node).CommonName)
	}
	requests, err := c.cluster.requestsFor(ctx, commonNames...)
	if err != nil {
		return c.seeLog(t, s, symptom+"; its certificate requests could not be read: "+err.Error(), "what it waits for")
	}
	requests = slices.DeleteFunc(requests, func(r *request) bool {
		// What is left from before a move between the authorities explains nothing.
		return r.planted(t, node) || t.gate != nil && !t.dependsOn(r.decider())
	})
	r := newestStuck(requests)
	if r == nil {
		return nil
	}
	f := c.explainRequest(ctx, r, service{}).at(s, symptom)
	if s != trust {
		// The request may only be a renewal, and the cause another.
		f.commands = append(f.commands, c.logs(t))
	}
	return f
}

// explainRequest explains one that has no certificate, by the reasons that are meant for programs.
func (c *Checker) explainRequest(ctx context.Context, r *request, s service) *failure {
	f := &failure{cause: "its request " + r.name + " is ", commands: []string{c.kubectl("describe", "csr", r.name)}}
	if r.refusal != "" {
		f.cause += r.refusal
		f.advice = "remove that cause, and the gate asks again by itself"
		return f
	}
	if r.approved && r.decider() == approver {
		f.cause += "Approved, but " + r.signer + " has not signed it"
		f.advice = "start that signer; the built-in ones are in kube-controller-manager, and need the CA's key (docs/cluster-ca.md)"
		f.commands = []string{c.kubectl("logs", "--namespace=kube-system", "--selector=component=kube-controller-manager", "--tail=20")}
		return f
	}

	f.cause += "Pending: "
	k := c.cluster.controller(ctx, r.decider())
	event, down := c.cluster.lastEvent(ctx, r, k), c.down(k)
	switch {
	// An Event outlives its author, but a signer without its CA is not ready either.
	case down != nil && event.reason != names.RuleCA:
		return down.after(f.cause)
	case event.reason == names.RuleCA && k.namespace != "" && c.cluster.lacksCA(ctx, k.namespace):
		return c.missingRecord(k).after(f.cause)
	case event.reason == names.RuleServiceEndpoints && s.name != "":
		f.cause += event.message
		f.advice = "make the Service's selector match the pod's labels; the signer looks again within a minute"
		f.commands = []string{c.kubectl("get", "service", s.name, "--namespace="+s.namespace, "--output=wide"), c.kubectl("get", "pods", "--namespace="+s.namespace, "--show-labels")}
	case event.message != "":
		f.cause += event.message
		f.advice = "supply what the " + k.role.String() + " misses, and it decides again by itself"
		if k.deployment != nil {
			c.suggestSetting(k, event.reason, f)
		}
	case k.err != nil:
		f.cause += "no " + k.role.String() + " has answered"
		f.advice = "see that the " + k.role.String() + " runs"
	default:
		f.cause += "the " + k.role.String() + " runs, but has not answered"
		f.advice = "see that it trusts this requester and watches the signer " + r.signer
		f.commands = append(f.commands, c.on(k, "logs", "--tail=20"))
	}
	return f
}

// event is what a controller said that a request lacks.
type event struct {
	reason, message string
	at              time.Time
	version         string
}

// lastEvent returns the zero value if the controller has said nothing, or its Events cannot be read.
func (c *cluster) lastEvent(ctx context.Context, r *request, k *controller) event {
	type about struct{ uid, source string }
	latest, _ := once(c, "events", func() (map[about]event, error) {
		latest := map[about]event{}
		path := kube.EventsPath + "?fieldSelector=" + url.QueryEscape("involvedObject.kind=CertificateSigningRequest,type=Warning")
		return latest, each(ctx, c, path, func(e *corev1.Event) {
			key := about{clip(string(e.InvolvedObject.UID)), clip(e.Source.Component)}
			// Timestamps have whole seconds, and the list is in the order of names.
			written, _ := resourceversion.CompareResourceVersion(e.ResourceVersion, latest[key].version)
			if cmp.Or(e.LastTimestamp.Compare(latest[key].at), written) >= 0 {
				latest[key] = event{clip(e.Reason), clip(e.Message), e.LastTimestamp.Time, e.ResourceVersion}
			}
		})
	})
	return latest[about{r.uid, k.name}]
}
