package check

import (
	"context"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

// controller is the approver or the signer, as the cluster has it.
type controller struct {
	// role is "approver" or "signer": its label, and its key in the chart's values.
	role string
	// name is that of its Deployment and its ClusterRoleBinding.
	name string

	once       sync.Once
	namespace  string      // "" if it has no binding
	deployment *deployment // nil if there is none
	err        error       // why those are unknown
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

// controllerFor returns the one that decides requests for a signer name, or for a gate that uses it.
func (c *cluster) controllerFor(ctx context.Context, own bool) *controller {
	k := &c.approver
	if own {
		k = &c.signer
	}
	k.once.Do(func() { k.err = k.find(ctx, c) })
	return k
}

// find goes by the binding. Anyone with a namespace can give a Deployment or a
// ConfigMap our name, so only the namespace that holds the controller's rights counts.
func (k *controller) find(ctx context.Context, c *cluster) error {
	var binding struct {
		Subjects []struct{ Kind, Name, Namespace string } `json:"subjects"`
	}
	err := c.get(ctx, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/"+k.name, &binding)
	for _, subject := range binding.Subjects {
		if subject.Kind != "ServiceAccount" || !isLabel(subject.Namespace) {
			continue
		}
		k.namespace = subject.Namespace
		var found deployment
		if err = c.get(ctx, "/apis/apps/v1/namespaces/"+k.namespace+"/deployments/"+k.name, &found); err == nil {
			k.deployment = &found
			break
		}
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func isLabel(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

// down explains a controller that is known not to run, or returns nil.
func (c *Checker) down(k *controller) *failure {
	switch {
	case k.err != nil:
		return nil
	case k.deployment == nil && k.name == names.Signer:
		return &failure{cause: "no signer is installed", advice: "install it; the chart and deploy/own-ca.yaml have it beside the DaemonSets, and this has it alone",
			commands: []string{c.kubectl("apply", "--filename=deploy/signer.yaml")}}
	case k.deployment == nil:
		return &failure{cause: "no approver is installed", advice: "install it (docs/cluster-ca.md), or read each request and, if it is right, pass it to `kubectl certificate approve`",
			commands: []string{c.kubectl("get", "csr", "--selector="+names.UsageLabel)}}
	case k.deployment.Spec.Replicas == 0:
		return &failure{cause: "the " + k.role + " is scaled to zero", advice: "start the " + k.role, commands: []string{c.on(k, "scale", "--replicas=1")}}
	case k.deployment.Status.ReadyReplicas == 0:
		return &failure{cause: "the " + k.role + " is not ready", advice: "see why; if its pod runs, `" + c.on(k, "logs") + "` says what it lacks",
			commands: []string{c.kubectl("describe", "pods", "--namespace="+k.namespace, "--selector=app.kubernetes.io/component="+k.role)}}
	}
	return nil
}

// checkControllers looks at those that the targets depend on. While one is down,
// gates pass every step until they restart or their certificates expire.
func (c *Checker) checkControllers(ctx context.Context, reports []report) []finding {
	var findings []finding
	for _, own := range []bool{true, false} {
		if c.cluster == nil || !slices.ContainsFunc(reports, func(r report) bool { return r.target.dependsOn(own) }) {
			continue
		}
		k := c.cluster.controllerFor(ctx, own)
		if k.err != nil {
			findings = append(findings, finding{k.role, "the " + k.role, statusUnknown, &failure{
				cause: "not checked: " + k.err.Error(), advice: "run this as someone who may read its Deployment and its ClusterRoleBinding"}})
		} else if f := c.down(k); f != nil {
			f.cause += ", so a gate that restarts or is due for renewal gets no certificate"
			verdict := statusFail
			if !own && k.deployment == nil {
				verdict = statusWarn // people may approve by hand
			}
			findings = append(findings, finding{k.role, "the " + k.role, verdict, f})
		}
	}
	return findings
}

// suggestSetting gives the command that sets the flag which a waiting request needs.
// The value stays a placeholder, for the administrator to choose.
func (c *Checker) suggestSetting(k *controller, event kube.Event, f *failure) {
	var flag, key, placeholder, meaning string
	switch event.Reason {
	case names.RuleWorkers, names.RuleAllowedCIDRs, names.RuleLoopback:
		flag, key, placeholder, meaning = "--allowed-cidrs", "allowedCIDRs", "CIDRS", "the networks of all your nodes"
	case names.RuleDNSNames:
		flag, key, placeholder, meaning = "--allowed-dns-names", "allowedDNSNames", "NAMES", "the names that gates may have"
	default:
		return
	}
	f.advice = fmt.Sprintf("run this, with %s for %s, separated by commas", meaning, placeholder)
	patch := `[{"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"` + flag + "=" + placeholder + `"}]`
	f.commands = []string{c.on(k, "patch", "--type=json", "--patch="+patch)}
	if release := k.deployment.Metadata.Annotations["meta.helm.sh/release-name"]; len(validation.IsDNS1123Subdomain(release)) == 0 {
		args := []string{"upgrade", "--namespace=" + k.namespace, "--reset-then-reuse-values", "--set=" + k.role + "." + key + "={" + placeholder + "}"}
		if k.name == names.Approver { // the chart's default is the signer
			args = append(args, "--set=certificates.authority=cluster")
		}
		f.commands = []string{c.clusterCommand("helm", append(args, release, "deploy/chart"))}
	}
}

// on is a kubectl command for the controller's Deployment.
func (c *Checker) on(k *controller, verb string, flags ...string) string {
	return c.kubectl(append([]string{verb, "deployment/" + k.name, "--namespace=" + k.namespace}, flags...)...)
}
