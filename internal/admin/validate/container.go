package validate

import (
	"cmp"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/json"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
)

// Container is a gate in a manifest.
type Container struct {
	*corev1.Container
	// Malformed is why the API server would refuse its pod.
	Malformed error
	// Strange are fields of its pod that this release does not know, and a newer cluster may.
	Strange error

	set   *Set
	owner *workload
	spec  *corev1.PodSpec
}

func (s *Set) containersOf(w *workload) (found []*Container) {
	shared := Container{set: s, owner: w, spec: &corev1.PodSpec{}}
	unknown, err := json.UnmarshalStrict(w.spec, shared.spec, json.DisallowUnknownFields)
	// A patch has directives, such as $patch.
	unknown = slices.DeleteFunc(unknown, func(err error) bool { return strings.Contains(err.Error(), "$") })
	switch {
	case err != nil:
		shared.Malformed = err
	case len(unknown) > 0 && differsOnlyInCase(w.spec, shared.spec):
		shared.Malformed = fmt.Errorf("%s; the case of a key matters", joined(unknown))
	case len(unknown) > 0 && w.isWhole():
		shared.Strange = errors.New(joined(unknown))
	}

	gates := slices.DeleteFunc(pod.Containers(shared.spec), func(c *corev1.Container) bool { return !pod.IsGate(c) })
	if err != nil { // decoding may have stopped short of them
		var spec map[string]any
		_ = stdjson.Unmarshal(w.spec, &spec) // what encode wrote
		gates = gatesIn(spec)
	}
	for _, gate := range gates {
		c := shared
		c.Container = gate
		found = append(found, &c)
	}
	return found
}

// differsOnlyInCase reports whether a decoder that ignores case would find more than exact has.
func differsOnlyInCase(data []byte, exact *corev1.PodSpec) bool {
	lenient := &corev1.PodSpec{}
	return stdjson.Unmarshal(data, lenient) != nil || !reflect.DeepEqual(lenient, exact)
}

func joined(errs []error) string { return strings.ReplaceAll(errors.Join(errs...).Error(), "\n", ", ") }

func (c *Container) String() string {
	name := strings.Trim(c.owner.namespace+"/"+c.owner.name, "/")
	return fmt.Sprintf("%s: %s, container %s", c.owner.source, strings.TrimSpace(cmp.Or(c.owner.kind, "patch")+" "+name), c.Name)
}

// Missing says why more may be added to the container before it runs, or "" if it is whole.
func (c *Container) Missing() string {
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

// Partial reports whether something is Missing.
func (c *Container) Partial() bool { return c.Missing() != "" }

// Family is the addresses that a cluster gives its pods and nodes.
type Family struct {
	Name string
	ips  []string
}

// Families lists all that a cluster can have.
func Families() []Family {
	const v4, v6 = "192.0.2.1", "2001:db8::1"
	return []Family{{"IPv4", []string{v4}}, {"IPv6", []string{v6}}, {"dual-stack", []string{v4, v6}}}
}

// environment has sample values for what only a running pod has.
func (c *Container) environment(family Family) *pod.Env {
	const sample = "sample"
	p := &corev1.Pod{Spec: corev1.PodSpec{NodeName: sample, ServiceAccountName: sample}}
	p.Name, p.UID, p.Namespace = sample, sample, cmp.Or(c.owner.namespace, sample)
	p.Status.HostIP, p.Status.PodIP = family.ips[0], family.ips[0]
	for _, ip := range family.ips {
		p.Status.HostIPs, p.Status.PodIPs = append(p.Status.HostIPs, corev1.HostIP{IP: ip}), append(p.Status.PodIPs, corev1.PodIP{IP: ip})
	}
	return pod.EnvOf(p, c.Container, func(name string) (map[string]string, bool) {
		if found := c.set.store(objectName{"ConfigMap", c.owner.namespace, name}); found != nil {
			return found.Data, true
		}
		return nil, false
	})
}

// Words returns the command and arguments as the kubelet expands them, and the
// $(NAME) left in them that the cluster may define.
func (c *Container) Words(family Family) (words, unknown []string, err error) {
	env := c.environment(family)
	words, err = env.Words(c.Container)
	for _, name := range pod.Variables(words) {
		if c.Partial() || env.MayDefine(name) {
			unknown = append(unknown, "$("+name+")")
		}
	}
	return words, unknown, err
}

// Sets reports whether the container's env has the variable.
func (c *Container) Sets(name string) bool {
	return slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == name })
}

// Hook is a program that the kubelet runs in the container, apart from its command.
type Hook struct{ Field, Program string }

// Hooks returns those of the probes and of lifecycle.
func (c *Container) Hooks() (hooks []Hook) {
	add := func(field string, exec *corev1.ExecAction) {
		if exec != nil && len(exec.Command) > 0 {
			hooks = append(hooks, Hook{field, exec.Command[0]})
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
