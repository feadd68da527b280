package check

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/names"
)

// role is a controller's label, and its key in the chart's values.
type role string

const (
	signer   role = "signer"
	approver role = "approver"
)

func (r role) String() string { return string(r) }

// controller is the signer or the approver, as the cluster has it.
type controller struct {
	role role
	// name is that of its Deployment and its ClusterRoleBinding.
	name       string
	namespace  string             // "" if it has no binding
	deployment *appsv1.Deployment // nil if there is none
	err        error              // why those are unknown
}

// absent reports whether it is known not to be installed.
func (k *controller) absent() bool { return k.deployment == nil && k.err == nil }

// controller goes by the binding. Anyone with a namespace can give a Deployment or a
// ConfigMap our name, so only the namespace that holds the controller's rights counts.
func (c *cluster) controller(ctx context.Context, r role) *controller {
	k, _ := once(c, r.String(), func() (*controller, error) {
		k := &controller{role: r, name: map[role]string{signer: names.Signer, approver: names.Approver}[r]}
		namespaces, err := c.boundNamespaces(ctx, k.name)
		for _, k.namespace = range namespaces {
			var found appsv1.Deployment
			if err = c.get(ctx, "/apis/apps/v1/namespaces/"+k.namespace+"/deployments/"+k.name, &found); err == nil {
				k.deployment = &found
				break
			}
		}
		if !apierrors.IsNotFound(err) {
			k.err = err
		}
		return k, nil
	})
	return k
}

// down explains a controller that is known not to run, or returns nil.
func (c *Checker) down(k *controller) *failure {
	switch {
	case k.err != nil:
		return nil
	case k.deployment == nil && k.role == signer:
		return &failure{cause: "no signer is installed", advice: "install it; the chart and deploy/own-ca.yaml have it beside the DaemonSets, and this has it alone",
			commands: []string{c.kubectl("apply", "--filename=deploy/signer.yaml")}}
	case k.deployment == nil:
		return &failure{cause: "no approver is installed", advice: "install it (docs/cluster-ca.md), or read each request and, if it is right, pass it to `kubectl certificate approve`",
			commands: []string{c.kubectl("get", "csr", "--selector="+names.UsageLabel)}}
	case k.deployment.Spec.Replicas != nil && *k.deployment.Spec.Replicas == 0:
		return &failure{cause: "the " + k.role.String() + " is scaled to zero", advice: "start the " + k.role.String(), commands: []string{c.on(k, "scale", "--replicas=1")}}
	case k.deployment.Status.ReadyReplicas == 0:
		return &failure{cause: "the " + k.role.String() + " is not ready", advice: "see why; if its pod runs, `" + c.on(k, "logs") + "` says what it lacks",
			commands: []string{c.kubectl("describe", "pods", "--namespace="+k.namespace, "--selector=app.kubernetes.io/component="+k.role.String())}}
	}
	return nil
}

// checkControllers looks at those that the targets depend on. While one is down,
// gates pass every step until they restart or their certificates expire.
func (c *Checker) checkControllers(ctx context.Context, reports []report) []finding {
	var findings []finding
	for _, r := range []role{signer, approver} {
		if c.cluster == nil || !slices.ContainsFunc(reports, func(found report) bool { return found.target.dependsOn(r) }) {
			continue
		}
		k := c.cluster.controller(ctx, r)
		verdict, f := statusFail, c.down(k)
		switch {
		case k.err != nil:
			verdict, f = statusUnknown, &failure{cause: "not checked: " + k.err.Error(), advice: "run this as someone who may read its Deployment and its ClusterRoleBinding"}
		case f == nil:
			continue
		case r == approver && k.absent():
			verdict = statusWarn // people may approve by hand
			fallthrough
		default:
			f.cause += ", so a gate that restarts or is due for renewal gets no certificate"
		}
		findings = append(findings, finding{r.String(), "the " + r.String(), verdict, f})
	}
	return findings
}

// suggestSetting gives the command that sets the flag which a waiting request needs.
// The value stays a placeholder, for the administrator to choose.
func (c *Checker) suggestSetting(k *controller, rule string, f *failure) {
	var flag, key, placeholder, meaning string
	switch rule {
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
	if release := k.deployment.Annotations["meta.helm.sh/release-name"]; len(validation.IsDNS1123Subdomain(release)) == 0 {
		args := []string{"upgrade", "--namespace=" + k.namespace, "--reset-then-reuse-values", "--set=" + k.role.String() + "." + key + "={" + placeholder + "}"}
		if k.role == approver { // the chart's default is the signer
			args = append(args, "--set=certificates.authority=cluster")
		}
		f.commands = []string{c.clusterCommand("helm", append(args, release, "deploy/chart"))}
	}
}

// on is a kubectl command for the controller's Deployment.
func (c *Checker) on(k *controller, verb string, flags ...string) string {
	return c.kubectl(append([]string{verb, "deployment/" + k.name, "--namespace=" + k.namespace}, flags...)...)
}
