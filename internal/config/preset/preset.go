// Package preset lists the Kubernetes components that the gate knows, as kubeadm
// runs them, and reads the values of --preset. It touches nothing.
package preset

import (
	"slices"
	"strings"
)

const (
	// APIServerHealth is the one preset that has a port of its own, APIServerHealthPort.
	APIServerHealth = "kube-apiserver-health"
	// APIServerHealthPort is where that preset listens.
	APIServerHealthPort = 6480
)

// Preset is one component.
type Preset struct {
	Name string
	// Port is the component's, unless its flags say otherwise.
	Port int
	// Secure components serve HTTPS with a throwaway certificate, and authorize again.
	Secure          bool
	Metrics, Health []string
}

func all() []Preset {
	return []Preset{
		{"kube-scheduler", 10259, true, []string{"/metrics", "/metrics/slis", "/metrics/resources"}, []string{"/healthz", "/livez", "/readyz"}},
		{"kube-controller-manager", 10257, true, []string{"/metrics", "/metrics/slis"}, []string{"/healthz"}},
		{"etcd", 2381, false, []string{"/metrics"}, []string{"/health", "/livez", "/readyz"}},
		{"kube-proxy", 10249, false, []string{"/metrics", "/metrics/slis"}, []string{"/healthz"}},
		{APIServerHealth, 6443, true, nil, []string{"/healthz", "/livez", "/readyz"}},
	}
}

// Named returns the preset of that name, if there is one.
func Named(name string) (Preset, bool) {
	presets := all()
	if i := slices.IndexFunc(presets, func(p Preset) bool { return p.Name == name }); i >= 0 {
		return presets[i], true
	}
	return Preset{}, false
}

// Names lists them for a message.
func Names() string {
	var names []string
	for _, p := range all() {
		names = append(names, p.Name)
	}
	return strings.Join(names, ", ")
}

// Scheme is the one that the component speaks.
func (p Preset) Scheme() string {
	if p.Secure {
		return "https"
	}
	return "http"
}
