package install

import (
	"slices"

	"github.com/rbacgate/rbacgate/internal/config/preset"
)

const (
	schedulerName         = "kube-scheduler"
	controllerManagerName = "kube-controller-manager"
	etcdName              = "etcd"
	apiServerName         = "kube-apiserver"

	healthPort = preset.APIServerHealthPort
)

// component is one of kubeadm's static pods.
type component struct {
	name       string // of the manifest, the pod, its container and kubeadm's patch target
	preset     preset.Preset
	healthPath string // served by the component, and passed on by its preset
}

// allComponents is in the order of installation: the ones that the cluster
// misses least come first, so a bad image stops the run there.
func allComponents() []component {
	with := func(name, presetName, healthPath string) component {
		p, _ := preset.Named(presetName)
		return component{name, p, healthPath}
	}
	return []component{
		with(schedulerName, schedulerName, "/healthz"),
		with(controllerManagerName, controllerManagerName, "/healthz"),
		with(etcdName, etcdName, "/health"),
		with(apiServerName, preset.APIServerHealth, "/readyz"),
	}
}

func componentsNamed(names ...string) []component {
	return slices.DeleteFunc(allComponents(), func(c component) bool { return !slices.Contains(names, c.name) })
}

func (c component) isAPIServer() bool { return c.name == apiServerName }
