package check

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

type certificateRequest struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Request    []byte              `json:"request"`
		SignerName string              `json:"signerName"`
		Username   string              `json:"username"`
		Extra      map[string][]string `json:"extra"`
	} `json:"spec"`
	Status struct {
		Certificate []byte             `json:"certificate"`
		Conditions  kube.CSRConditions `json:"conditions"`
	} `json:"status"`
}

type event struct {
	InvolvedObject struct {
		UID string `json:"uid"`
	} `json:"involvedObject"`
	Message       string      `json:"message"`
	LastTimestamp metav1.Time `json:"lastTimestamp"`
}

type deployment struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Replicas int `json:"replicas"`
	} `json:"spec"`
	Status struct {
		ReadyReplicas int `json:"readyReplicas"`
	} `json:"status"`
}

type roleBinding struct {
	Subjects []bindingSubject `json:"subjects"`
}

type bindingSubject struct {
	Namespace string `json:"namespace"`
}

// state returns the condition that decides the request, or one of type Pending.
func (r *certificateRequest) state() kube.CSRCondition {
	// A signer adds Failed to a request that is Approved.
	for _, kind := range []string{"Denied", "Failed", "Approved"} {
		if c := r.Status.Conditions.Find(kind); c != nil {
			return *c
		}
	}
	return kube.CSRCondition{Type: "Pending"}
}

func (r *certificateRequest) commonName() string {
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

// planted reports whether the request cannot be that of a gate on node. Any node
// can make one under another's subject, and with a name that reads as a flag.
func (r *certificateRequest) planted(node string) bool {
	maker, isGate := strings.CutPrefix(r.Spec.Username, names.GateUserPrefix)
	podNodes := r.Spec.Extra["authentication.kubernetes.io/node-name"]
	return len(validation.IsDNS1123Subdomain(r.Metadata.Name)) > 0 || strings.HasPrefix(r.Spec.Username, "system:node:") ||
		(isGate && maker != node) || (len(podNodes) > 0 && podNodes[0] != node)
}

// newestStuck returns the latest request for one of the common names that has
// no certificate. A node's gates share these names, so a later certificate may
// be another gate's: it excuses an earlier refusal, but not a request that waits.
func newestStuck(requests []certificateRequest, commonNames ...string) *certificateRequest {
	requests = slices.Clone(requests)
	slices.SortStableFunc(requests, func(a, b certificateRequest) int {
		return b.Metadata.CreationTimestamp.Compare(a.Metadata.CreationTimestamp.Time)
	})
	issuedSince := map[string]bool{}
	for _, r := range requests {
		name, state := r.commonName(), r.state().Type
		switch {
		case !slices.Contains(commonNames, name):
		case len(r.Status.Certificate) > 0:
			issuedSince[name] = true
		case state == "Pending" || state == "Approved" || !issuedSince[name]:
			return &r
		}
	}
	return nil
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
	requests, err := c.cluster.requests.get(ctx, c.cluster, withLabels(kube.CSRsPath, names.UsageLabel))
	if err != nil {
		return c.seeLog(t, s, symptom+"; its certificate requests could not be read: "+err.Error())
	}
	// Everything needs the client certificate, and only trust the serving one.
	commonNames := []string{names.ClientSubject(node).CommonName}
	if s == trust {
		commonNames = append(commonNames, names.ServingSubject(node).CommonName)
	}
	requests = slices.DeleteFunc(slices.Clone(requests), func(r certificateRequest) bool { return r.planted(node) })
	r := newestStuck(requests, commonNames...)
	if r == nil {
		return nil
	}

	f := &failure{step: s, cause: symptom + "; its request " + r.Metadata.Name + " is "}
	switch state := r.state(); state.Type {
	case "Pending":
		c.explainPending(ctx, r, f)
	case "Approved":
		f.cause += "Approved, but " + r.Spec.SignerName + " has not signed it"
		f.advice = "start that signer; the built-in ones are in kube-controller-manager, and need the CA's key (docs/certificates.md)"
		f.commands = []string{c.kubectl("logs", "--namespace=kube-system", "--selector=component=kube-controller-manager", "--tail=20")}
	default:
		f.cause += fmt.Sprintf("%s: %s: %s", state.Type, state.Reason, state.Message)
		f.advice = "remove that cause, and the gate asks again by itself"
		f.commands = []string{c.kubectl("describe", "csr", r.Metadata.Name)}
	}
	if s != trust {
		// The request may only be a renewal, and the cause another.
		f.commands = append(f.commands, c.logs(t))
	}
	return f
}

func (c *Checker) explainPending(ctx context.Context, r *certificateRequest, f *failure) {
	reason := c.cluster.pendingReason(ctx, r)
	approver, err := c.cluster.approver(ctx)

	f.cause += "Pending: "
	f.commands = []string{c.kubectl("describe", "csr", r.Metadata.Name)}
	switch {
	case reason != "":
		f.cause += reason
		f.advice = "supply what the approver misses, and it decides again by itself"
		if approver != nil {
			c.suggestSetting(approver, reason, f)
		}
	case err != nil:
		f.cause += "no approver has answered"
		f.advice = "see that an approver runs"
	case approver == nil:
		f.cause += "no approver is installed"
		f.advice = "install it (docs/install.md), or read the request and, if it is right, pass it to `kubectl certificate approve`"
	case approver.Spec.Replicas == 0:
		f.cause += "the approver is scaled to zero"
		f.advice = "start the approver"
		f.commands = []string{c.onApprover(approver, "scale", "--replicas=1")}
	case approver.Status.ReadyReplicas == 0:
		f.cause += "the approver is not ready"
		f.advice = "see why it does not run"
		f.commands = []string{c.kubectl("describe", "pods", "--namespace="+approver.Metadata.Namespace, "--selector=app.kubernetes.io/component=approver")}
	default:
		f.cause += "the approver runs, but has not answered"
		f.advice = "see that it trusts this requester and watches the signer " + r.Spec.SignerName
		f.commands = append(f.commands, c.onApprover(approver, "logs", "--tail=20"))
	}
}

// approver returns the approver's Deployment, or nil. Anyone with a namespace can
// give one that name, so only the namespace that holds the approver's rights counts.
func (c *cluster) approver(ctx context.Context) (*deployment, error) {
	const named = "?fieldSelector=metadata.name%3Drbacgate-approver"
	bindings, errBindings := c.bindings.get(ctx, c, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"+named)
	deployments, err := c.approvers.get(ctx, c, "/apis/apps/v1/deployments"+named)
	for i, candidate := range deployments {
		if len(bindings) > 0 && slices.Contains(bindings[0].Subjects, bindingSubject{candidate.Metadata.Namespace}) {
			return &deployments[i], nil
		}
	}
	return nil, errors.Join(errBindings, err)
}

// pendingReason returns what the approver last said it misses, or "".
func (c *cluster) pendingReason(ctx context.Context, r *certificateRequest) string {
	// Events about objects in no namespace are kept in "default".
	events, _ := c.events.get(ctx, c, "/api/v1/namespaces/default/events?fieldSelector="+
		url.QueryEscape("involvedObject.kind=CertificateSigningRequest,reason=Pending"))
	var last event
	for _, e := range events {
		if e.InvolvedObject.UID == string(r.Metadata.UID) && !e.LastTimestamp.Before(&last.LastTimestamp) {
			last = e
		}
	}
	return last.Message
}

// suggestSetting gives the command that sets the approver's flag which reason
// names. The value stays a placeholder, for the administrator to choose.
func (c *Checker) suggestSetting(approver *deployment, reason string, f *failure) {
	for _, setting := range []struct{ flag, key, placeholder, meaning string }{
		{"--allowed-cidrs", "approver.allowedCIDRs", "CIDRS", "the networks of all your nodes"},
		{"--allowed-dns-names", "approver.allowedDNSNames", "NAMES", "the names that gates may have"},
	} {
		// Other reasons name these flags too, as being too wide.
		if !strings.Contains(reason, "approver "+setting.flag) && !strings.Contains(reason, "approver's "+setting.flag) {
			continue
		}
		f.advice = fmt.Sprintf("run this, with %s for %s, separated by commas", setting.meaning, setting.placeholder)
		patch := `[{"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"` + setting.flag + "=" + setting.placeholder + `"}]`
		f.commands = []string{c.onApprover(approver, "patch", "--type=json", "--patch="+patch)}
		if release := approver.Metadata.Annotations["meta.helm.sh/release-name"]; len(validation.IsDNS1123Subdomain(release)) == 0 {
			f.commands = []string{c.clusterCommand("helm", []string{"upgrade", "--namespace=" + approver.Metadata.Namespace,
				"--reset-then-reuse-values", "--set=" + setting.key + "={" + setting.placeholder + "}", release, "deploy/chart"})}
		}
		return
	}
}

func (c *Checker) onApprover(approver *deployment, verb string, flags ...string) string {
	return c.kubectl(append([]string{verb, "deployment/" + approver.Metadata.Name, "--namespace=" + approver.Metadata.Namespace}, flags...)...)
}
