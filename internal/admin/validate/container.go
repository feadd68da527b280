package validate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
)

// container is a gate in a manifest.
type container struct {
	*corev1.Container
	spec  *corev1.PodSpec
	owner *workload
	set   *set
}

func (c *container) String() string {
	name := strings.Trim(c.owner.namespace+"/"+c.owner.name, "/")
	return fmt.Sprintf("%s: %s, container %s", c.owner.source, strings.TrimSpace(cmp.Or(c.owner.kind, "patch")+" "+name), c.Name)
}

// missing says why more may be added to the container before it runs, or "" if it is whole.
func (c *container) missing() string {
	switch {
	case c.owner.kind == "":
		return "this is a patch, so check the workload that comes of it"
	case !c.owner.isWhole():
		return "this is a custom resource, so check the workload that comes of it"
	case c.Image == "":
		return "the container has no image; give it one or, if this is a patch, check the workload that comes of it"
	}
	return ""
}

// partial reports whether something is missing.
func (c *container) partial() bool { return c.missing() != "" }

// family is the addresses that a cluster gives its pods and nodes.
type family struct {
	name string
	ips  []string
}

// families lists all that a cluster can have.
func families() []family {
	const v4, v6 = "192.0.2.1", "2001:db8::1"
	return []family{{"IPv4", []string{v4}}, {"IPv6", []string{v6}}, {"dual-stack", []string{v4, v6}}}
}

// environment has sample values for what only a running pod has.
func (c *container) environment(f family) *pod.Env {
	const sample = "sample"
	p := &corev1.Pod{Spec: corev1.PodSpec{NodeName: sample, ServiceAccountName: sample}}
	p.Name, p.UID, p.Namespace = sample, sample, cmp.Or(c.owner.namespace, sample)
	p.Status.HostIP, p.Status.PodIP = f.ips[0], f.ips[0]
	for _, ip := range f.ips {
		p.Status.HostIPs, p.Status.PodIPs = append(p.Status.HostIPs, corev1.HostIP{IP: ip}), append(p.Status.PodIPs, corev1.PodIP{IP: ip})
	}
	return pod.EnvOf(p, c.Container, func(name string) (map[string]string, bool) {
		if found := c.set.store(objectName{"ConfigMap", c.owner.namespace, name}); found != nil {
			return found.Data, true
		}
		return nil, false
	})
}

// words returns the command and arguments as the kubelet expands them, and the
// $(NAME) left in them that the cluster may define.
func (c *container) words(f family) (words, unknown []string, err error) {
	env := c.environment(f)
	words, err = env.Words(c.Container)
	for _, name := range pod.Variables(words) {
		if c.partial() || env.MayDefine(name) {
			unknown = append(unknown, "$("+name+")")
		}
	}
	return words, unknown, err
}

// sets reports whether the container's env has the variable.
func (c *container) sets(name string) bool {
	return slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == name })
}

// hook is a program that the kubelet runs in the container, apart from its command.
type hook struct{ field, program string }

// hooks returns those of the probes and of lifecycle.
func (c *container) hooks() (hooks []hook) {
	add := func(field string, exec *corev1.ExecAction) {
		if exec != nil && len(exec.Command) > 0 {
			hooks = append(hooks, hook{field, exec.Command[0]})
		}
	}
	add("startupProbe", orZero(c.StartupProbe).Exec)
	add("livenessProbe", orZero(c.LivenessProbe).Exec)
	add("readinessProbe", orZero(c.ReadinessProbe).Exec)
	add("postStart", orZero(orZero(c.Lifecycle).PostStart).Exec)
	add("preStop", orZero(orZero(c.Lifecycle).PreStop).Exec)
	return hooks
}

func orZero[T any](optional *T) *T { return cmp.Or(optional, new(T)) }
