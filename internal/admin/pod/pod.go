// Package pod reads a Pod as the kubelet would: which container is a gate, which
// flags it gets, where its files come from, and where a component listens.
// It only looks at the values that it is given, and touches no file and no network.
package pod

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// GateName is what the chart and `install` call the gate's container.
const GateName = "rbacgate"

// Containers returns the init containers and then the others. They point into spec.
func Containers(spec *corev1.PodSpec) []*corev1.Container {
	var all []*corev1.Container
	for _, list := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

// Named returns the container of that name, or nil.
func Named(spec *corev1.PodSpec, name string) *corev1.Container {
	all := Containers(spec)
	if i := slices.IndexFunc(all, func(c *corev1.Container) bool { return c.Name == name }); i >= 0 {
		return all[i]
	}
	return nil
}

// IsGate reports whether the container runs rbacgate or kube-rbac-proxy. It also
// knows one by its flags, since an image may be only a digest.
func IsGate(c *corev1.Container) bool {
	repository, _, _ := strings.Cut(path.Base(c.Image), ":")
	for _, name := range []string{"kube-rbac-proxy", GateName} {
		if strings.Contains(repository, name) || c.Name == name || len(c.Command) > 0 && path.Base(c.Command[0]) == name {
			return true
		}
	}
	flags := FlagsOf(c)
	return flags.Has("secure-listen-address") && (flags.Has("upstream") || strings.Contains(c.Name, "kube-rbac-proxy"))
}
