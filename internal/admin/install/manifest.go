package install

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
)

// manifest is the file of a component's static pod, with what the kubelet makes of it.
type manifest struct {
	component
	text []byte
	pod  *corev1.Pod
	main pod.Component // the component's own container
}

func parseManifest(c component, text []byte) (manifest, error) {
	p := &corev1.Pod{}
	if err := decode(text, p); err != nil {
		return manifest{}, err
	}
	main, ok := pod.ComponentOf(p, c.name)
	if !ok || p.Kind != "Pod" {
		return manifest{}, fmt.Errorf("it is not a Pod with a container named %s", c.name)
	}
	return manifest{c, text, p, main}, nil
}

// sidecar returns the gate's container, or nil.
func (m manifest) sidecar() *corev1.Container { return pod.Named(&m.pod.Spec, pod.GateName) }

// samePod reports whether the kubelet would take two manifests for one pod.
func (m manifest) samePod(other manifest) bool { return equality.Semantic.DeepEqual(m.pod, other.pod) }

// hostPath returns where a file of the component's container is on the node.
func (m manifest) hostPath(file string) (string, bool) {
	return pod.HostPath(&m.pod.Spec, m.main.Container, file)
}

// changedTo rewrites the text to give p, and reads it again. So a layout that
// rewrite misjudges gives an error, and never another pod.
func (m manifest) changedTo(p *corev1.Pod) (manifest, error) {
	if m.samePod(manifest{pod: p}) {
		return m, nil
	}
	text, err := rewrite(m.text, m.pod, p)
	if err != nil {
		return manifest{}, err
	}
	changed, err := parseManifest(m.component, text)
	if err != nil || !changed.samePod(manifest{pod: p}) {
		return manifest{}, errLayout
	}
	return changed, nil
}

func isOurVolume(v corev1.Volume) bool { return v.Name == configVolume || v.Name == certsVolume }

// withSidecar gives the result that kubeadm gets from the sidecar's patch.
// A sidecar that is already there is replaced where it stands.
func (m manifest) withSidecar(s sidecar) (manifest, error) {
	p := m.pod.DeepCopy()
	if old := pod.Named(&p.Spec, pod.GateName); old != nil {
		*old = s.container()
	} else {
		p.Spec.Containers = append(p.Spec.Containers, s.container())
	}
	at := max(0, slices.IndexFunc(p.Spec.Volumes, isOurVolume)) // a strategic merge puts new items first
	p.Spec.Volumes = slices.Insert(slices.DeleteFunc(p.Spec.Volumes, isOurVolume), at, s.volumes()...)
	if m.isAPIServer() {
		if err := mergePatch(pod.Named(&p.Spec, m.name), s.apiServerPatch()); err != nil {
			return manifest{}, err
		}
	}
	return m.changedTo(p)
}

// mergePatch applies a JSON merge patch to a container.
func mergePatch(c *corev1.Container, patch object) error {
	var merge func(target any, patch object) object
	merge = func(target any, patch object) object {
		merged, _ := target.(object)
		if merged == nil {
			merged = object{}
		}
		for key, value := range patch {
			if nested, ok := value.(object); ok {
				value = merge(merged[key], nested)
			}
			merged[key] = value
		}
		return merged
	}
	fields, err := untyped(c)
	if err != nil {
		return err
	}
	data, err := json.Marshal(merge(fields, patch))
	if err != nil {
		return err
	}
	*c = corev1.Container{}
	return json.Unmarshal(data, c)
}

// withoutSidecar returns the manifest as it would be without us. The backup,
// which may be nil or out of date, is the manifest from before the install; if
// no value or comment has changed since, its very bytes are the result.
func (m manifest) withoutSidecar(backup []byte) (manifest, error) {
	if m.sidecar() == nil {
		return m, nil
	}
	before, err := parseManifest(m.component, backup)
	if err != nil || !m.sameServer(before) {
		return m.stripped(m.kubeadmProbes())
	}
	result, err := m.stripped(before.main.Container)
	if err == nil && saysTheSame(backup, result.text) {
		return before, nil
	}
	return result, err
}

// stripped undoes withSidecar. The API server's probes go back to those of before.
func (m manifest) stripped(before *corev1.Container) (manifest, error) {
	p := m.pod.DeepCopy()
	p.Spec.Containers = slices.DeleteFunc(p.Spec.Containers, func(c corev1.Container) bool { return c.Name == pod.GateName })
	p.Spec.Volumes = slices.DeleteFunc(p.Spec.Volumes, isOurVolume)
	if main := pod.Named(&p.Spec, m.name); m.isAPIServer() {
		main.Args = slices.DeleteFunc(main.Args, func(arg string) bool { return arg == noAnonymousFlag })
		main.StartupProbe = restoredProbe(main.StartupProbe, before.StartupProbe)
		main.LivenessProbe = restoredProbe(main.LivenessProbe, before.LivenessProbe)
		if ready := main.ReadinessProbe; ready != nil && ready.HTTPGet != nil {
			main.ReadinessProbe = restoredProbe(ready, before.ReadinessProbe)
		}
	}
	return m.changedTo(p)
}

// restoredProbe leaves the timings, the readiness path and a handler that someone
// has since made their own as they are now.
func restoredProbe(probe, before *corev1.Probe) *corev1.Probe {
	switch {
	case probe == nil || probe.TCPSocket == nil && (probe.HTTPGet == nil || probe.HTTPGet.Port != intstr.FromInt32(healthPort)):
	case before == nil:
		return nil
	case probe.HTTPGet != nil && before.HTTPGet != nil:
		probe.HTTPGet.Host, probe.HTTPGet.Port = before.HTTPGet.Host, before.HTTPGet.Port
	default:
		probe.ProbeHandler = before.ProbeHandler
	}
	return probe
}

// sameServer reports whether other's probes would fit m: kubeadm makes them from
// the release, the address and the port.
func (m manifest) sameServer(other manifest) bool {
	same := func(flag string) bool { return m.main.Flags.Value(flag) == other.main.Flags.Value(flag) }
	return m.main.Image == other.main.Image && same("advertise-address") && same("secure-port")
}

// kubeadmProbes returns the handlers that kubeadm writes for this API server.
func (m manifest) kubeadmProbes() *corev1.Container {
	port := intstr.FromString("probe-port")
	if !slices.ContainsFunc(m.main.Ports, func(p corev1.ContainerPort) bool { return p.Name == port.StrVal }) {
		port = intstr.Parse(m.main.Flags.ValueOr("secure-port", strconv.Itoa(m.preset.Port)))
	}
	probe := func(path string) *corev1.Probe {
		return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{
			Host: m.main.Flags.ValueOr("advertise-address", "127.0.0.1"), Path: path, Port: port, Scheme: corev1.URISchemeHTTPS,
		}}}
	}
	return &corev1.Container{StartupProbe: probe("/livez"), LivenessProbe: probe("/livez"), ReadinessProbe: probe("/readyz")}
}
