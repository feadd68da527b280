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

	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

func commonName(r *kube.CSR) string {
	block, _ := pem.Decode(r.Spec.Request)
	if block == nil {
		return ""
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return ""
	}
	return request.Subject.CommonName
}

// isObjectName is false of a request's name that would read as a flag.
func isObjectName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// planted reports whether the request cannot be that of the target's gate on node. Any
// node, and any pod with a sidecar, can make one under another's subject.
func planted(r *kube.CSR, t target, node string) bool {
	maker, isGate := strings.CutPrefix(r.Spec.Username, names.GateUserPrefix)
	podNodes, account := r.Spec.Extra[kube.ExtraNodeName], kube.AccountOfUser(r.Spec.Username)
	return !isObjectName(r.Metadata.Name) || strings.HasPrefix(r.Spec.Username, "system:node:") ||
		(isGate && maker != node) || (len(podNodes) > 0 && podNodes[0] != node) ||
		(t.gate != nil && account.Name != "" && account != t.gate.account)
}

// newestStuck returns the latest request for one of the common names that has
// no certificate. A node's gates share these names, so a later certificate may
// be another gate's: it excuses an earlier refusal, but not a request that waits.
func newestStuck(requests []kube.CSR, commonNames ...string) *kube.CSR {
	requests = slices.Clone(requests)
	slices.SortStableFunc(requests, func(a, b kube.CSR) int {
		return b.Metadata.CreationTimestamp.Compare(a.Metadata.CreationTimestamp.Time)
	})
	issuedSince := map[string]bool{}
	for _, r := range requests {
		switch name := commonName(&r); {
		case !slices.Contains(commonNames, name):
		case len(r.Status.Certificate) > 0:
			issuedSince[name] = true
		case r.Refusal() == nil || !issuedSince[name]:
			return &r
		}
	}
	return nil
}

// requestsFor returns the gates' requests that have one of the common names.
func (c *cluster) requestsFor(ctx context.Context, commonNames []string) (found []kube.CSR, err error) {
	all, err := c.requests.get(ctx, c, withLabels(kube.CSRsPath, names.UsageLabel))
	c.indexed.Do(func() {
		c.bySubject = map[string][]kube.CSR{}
		for _, r := range all {
			name := commonName(&r)
			c.bySubject[name] = append(c.bySubject[name], r)
		}
	})
	for _, name := range commonNames {
		found = append(found, c.bySubject[name]...)
	}
	return found, err
}

// stuckRequest explains a failure by a certificate request of the target's
// node, or returns nil if it finds none that is stuck.
func (c *Checker) stuckRequest(ctx context.Context, t target, s step, symptom string) *failure {
	if c.cluster == nil {
		return nil
	}
	node := c.cluster.nodeOf(ctx, t)
	if node == "" {
		return nil
	}
	// Everything needs the client certificate, and only trust the serving one.
	commonNames := []string{names.ClientSubject(node).CommonName}
	if s == trust {
		commonNames = append(commonNames, names.ServingSubject(node).CommonName)
	}
	requests, err := c.cluster.requestsFor(ctx, commonNames)
	if err != nil {
		return c.seeLog(t, s, symptom+"; its certificate requests could not be read: "+err.Error(), "what it waits for")
	}
	requests = slices.DeleteFunc(requests, func(r kube.CSR) bool {
		// What is left from before a move between the authorities explains nothing.
		return planted(&r, t, node) || t.gate != nil && !t.dependsOn(r.Spec.SignerName == names.OwnSigner)
	})
	r := newestStuck(requests, commonNames...)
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
func (c *Checker) explainRequest(ctx context.Context, r *kube.CSR, s service) *failure {
	own := r.Spec.SignerName == names.OwnSigner
	f := &failure{cause: "its request " + r.Metadata.Name + " is ", commands: []string{c.kubectl("describe", "csr", r.Metadata.Name)}}
	if refusal := r.Refusal(); refusal != nil {
		f.cause += fmt.Sprintf("%s: %s: %s", refusal.Type, refusal.Reason, refusal.Message)
		f.advice = "remove that cause, and the gate asks again by itself"
		return f
	}
	if r.Status.Conditions.Find(kube.Approved) != nil && !own {
		f.cause += "Approved, but " + r.Spec.SignerName + " has not signed it"
		f.advice = "start that signer; the built-in ones are in kube-controller-manager, and need the CA's key (docs/cluster-ca.md)"
		f.commands = []string{c.kubectl("logs", "--namespace=kube-system", "--selector=component=kube-controller-manager", "--tail=20")}
		return f
	}

	f.cause += "Pending: "
	k := c.cluster.controllerFor(ctx, own)
	event, down := c.cluster.lastEvent(ctx, r, k), c.down(k)
	switch {
	// An Event outlives its author, but a signer without its CA is not ready either.
	case down != nil && event.Reason != names.RuleCA:
		f.cause, f.advice, f.commands = f.cause+down.cause, down.advice, down.commands
	case event.Reason == names.RuleCA && k.namespace != "" && c.cluster.lacksCA(ctx, k.namespace):
		missing := c.missingRecord(k)
		f.cause, f.advice, f.commands = f.cause+missing.cause, missing.advice, missing.commands
	case event.Reason == names.RuleServiceEndpoints && s.name != "":
		f.cause += event.Message
		f.advice = "make the Service's selector match the pod's labels; the signer looks again within a minute"
		f.commands = []string{c.kubectl("get", "service", s.name, "--namespace="+s.namespace, "--output=wide"), c.kubectl("get", "pods", "--namespace="+s.namespace, "--show-labels")}
	case event.Message != "":
		f.cause += event.Message
		f.advice = "supply what the " + k.role + " misses, and it decides again by itself"
		if k.deployment != nil {
			c.suggestSetting(k, event, f)
		}
	case k.err != nil:
		f.cause += "no " + k.role + " has answered"
		f.advice = "see that the " + k.role + " runs"
	default:
		f.cause += "the " + k.role + " runs, but has not answered"
		f.advice = "see that it trusts this requester and watches the signer " + r.Spec.SignerName
		f.commands = append(f.commands, c.on(k, "logs", "--tail=20"))
	}
	return f
}

// lastEvent returns what the controller last said that a request lacks, or the zero value.
func (c *cluster) lastEvent(ctx context.Context, r *kube.CSR, k *controller) (last kube.Event) {
	events, _ := c.events.get(ctx, c, kube.EventsPath+"?fieldSelector="+url.QueryEscape("involvedObject.kind=CertificateSigningRequest,type=Warning"))
	for i := range events {
		e := &events[i]
		if e.InvolvedObject.UID != r.Metadata.UID || e.Source.Component != k.name {
			continue
		}
		// Timestamps have whole seconds, and the list is in the order of names.
		written, _ := resourceversion.CompareResourceVersion(e.Metadata.ResourceVersion, last.Metadata.ResourceVersion)
		if cmp.Or(strings.Compare(e.LastTimestamp, last.LastTimestamp), written) >= 0 {
			last = *e
		}
	}
	return last
}
