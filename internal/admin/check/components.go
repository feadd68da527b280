package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
	"github.com/rbacgate/rbacgate/internal/config/preset"
)

const (
	systemPods = "/api/v1/namespaces/kube-system/pods"
	kubeProxy  = "kube-proxy"
)

// componentLabels are those that name a component in kube-system.
func componentLabels() []string { return []string{"component", "k8s-app"} }

// componentPod is a pod of one of Kubernetes' components.
type componentPod struct {
	pod.Component
	whole *corev1.Pod
}

// componentIn reports false for a pod with no container of the component's name.
func componentIn(p *corev1.Pod, label string) (componentPod, bool) {
	c, ok := pod.ComponentOf(p, p.Labels[label])
	return componentPod{c, p}, ok
}

// signs reports whether a controller manager signs for both of the signers that gates ask.
func (p componentPod) signs() bool {
	hasKeys := p.Flags.Value("cluster-signing-key-file") != "" ||
		p.Flags.Value("cluster-signing-kubelet-serving-key-file") != "" && p.Flags.Value("cluster-signing-kube-apiserver-client-key-file") != ""
	// The first entry that names the controller decides, and otherwise a star.
	controllers := p.Flags.List("controllers")
	for _, entry := range controllers {
		if name, off := strings.CutPrefix(entry, "-"); name == "csrsigning" || name == "certificatesigningrequest-signing-controller" {
			return hasKeys && !off
		}
	}
	return hasKeys && (!p.Flags.Has("controllers") || slices.Contains(controllers, "*"))
}

func (s *survey) checkComponents(ctx context.Context) error {
	s.pods = map[string][]componentPod{}
	seen := map[string]bool{}
	for _, label := range componentLabels() {
		err := each(ctx, s.cluster, withLabels(systemPods, label+" in (kube-apiserver,kube-scheduler,kube-controller-manager,etcd)"), func(found *corev1.Pod) {
			if p, ok := componentIn(found, label); ok && !seen[found.Name] {
				seen[found.Name] = true
				s.pods[p.Name] = append(s.pods[p.Name], p)
			}
		})
		if err != nil {
			return fmt.Errorf("listing the control plane's pods: %w", err)
		}
	}
	served := false
	for _, name := range []string{"kube-scheduler", "kube-controller-manager", "etcd"} {
		served = s.checkComponent(name) || served
	}
	proxied, err := s.checkKubeProxy(ctx)
	if !served && !proxied {
		s.set("daemonSets.enabled", false)
	}
	return err
}

// checkComponent reports whether the DaemonSets should serve it.
func (s *survey) checkComponent(name string) bool {
	if len(s.pods[name]) == 0 {
		return s.noPods(name, s.controlPlaneNodes == 0 || name == "etcd" && len(s.pods["kube-apiserver"]) > 0 && !s.etcdIsLocal())
	}
	ports, sidecars := map[uint16]bool{}, 0
	for _, p := range s.pods[name] {
		listen, fix, err := p.Front()
		if listen.IsValid() {
			ports[listen.Port()] = true
		}
		switch hasSidecar := pod.Named(&p.whole.Spec, pod.GateName) != nil; {
		case errors.Is(err, pod.ErrNotShown):
			s.unknownAddress(name, p.whole.Name, err)
		case err != nil && listen.Addr().IsUnspecified():
			s.note(name, p.whole.Name, statusFail, err.Error()+"; its port is open on every address of the node", fix)
		case err != nil:
			s.note(name, p.whole.Name, statusFail, err.Error(), fix)
		case hasSidecar:
			sidecars++
			s.note(name, p.whole.Name, statusOK, "it has a gate as its sidecar")
		default:
			s.note(name, p.whole.Name, statusOK, "it listens on "+listen.String())
		}
	}
	if sidecars == len(s.pods[name]) {
		s.set("presets."+name+".enabled", false)
		return false
	}
	if sorted := slices.Sorted(maps.Keys(ports)); len(sorted) > 1 {
		s.note(name, name, statusFail, fmt.Sprint("its pods have the ports ", sorted, ", and a DaemonSet serves one"), "give them the same port")
	} else if len(sorted) == 1 {
		s.setPort(name, sorted[0])
	}
	return true
}

// etcdIsLocal reports whether an API server finds etcd on its own node, as a service of the host.
func (s *survey) etcdIsLocal() bool {
	return slices.ContainsFunc(s.pods["kube-apiserver"], func(p componentPod) bool {
		servers := p.Flags.Value("etcd-servers")
		return slices.ContainsFunc([]string{"//127.0.0.1:", "//localhost:", "//[::1]:", "//" + p.Flags.Value("advertise-address") + ":"},
			func(local string) bool { return strings.Contains(servers, local) })
	})
}

func (s *survey) setPort(name string, port uint16) {
	if p, _ := preset.Named(name); p.Port != int(port) {
		s.set("presets."+name+".port", port)
	}
}

// noPods is for a component that has none, and reports whether it may be on the nodes all the same.
func (s *survey) noPods(name string, absent bool) bool {
	if absent {
		s.note(name, name, statusOK, "it does not run on this cluster's nodes, so its preset goes off")
		s.set("presets."+name+".enabled", false)
		return false
	}
	p, _ := preset.Named(name)
	s.note(name, name, statusUnknown, "it has no pod that shows where it listens",
		"on a node, see that it listens on 127.0.0.1 alone; if it is not there, set presets."+name+".enabled=false",
		whoListens(fmt.Sprint(p.Port)))
	return true
}

func (s *survey) unknownAddress(name, title string, why error) {
	usual, _ := preset.Named(name)
	s.note(name, title, statusUnknown, why.Error(), "on a node, see that it listens on 127.0.0.1 alone", whoListens(fmt.Sprint(usual.Port)))
}

// checkKubeProxy goes by one pod of what may be thousands, and reports whether the DaemonSets should serve it.
func (s *survey) checkKubeProxy(ctx context.Context) (bool, error) {
	for _, label := range componentLabels() {
		var page corev1.PodList
		if err := s.cluster.get(ctx, withLabels(systemPods, label+"="+kubeProxy)+"&limit=1", &page); err != nil {
			return false, fmt.Errorf("listing kube-proxy's pods: %w", err)
		}
		if len(page.Items) > 0 {
			p, _ := componentIn(&page.Items[0], label)
			s.judgeKubeProxy(ctx, p)
			return true, nil
		}
	}
	// Where the control plane has no pods either, one process may hold them all.
	return s.noPods(kubeProxy, s.controlPlaneNodes == 0 || len(s.pods) > 0), nil
}

func (s *survey) judgeKubeProxy(ctx context.Context, p componentPod) {
	usual, _ := preset.Named(kubeProxy)
	text, fix, err := s.metricsBindAddress(ctx, p)
	text = cmp.Or(text, "127.0.0.1")
	listen, errParse := netip.ParseAddrPort(text)
	if host, err := netip.ParseAddr(text); err == nil {
		listen, errParse = netip.AddrPortFrom(host, uint16(usual.Port)), nil //nolint:gosec // a constant
	}
	switch err = cmp.Or(err, errParse); {
	case err != nil:
		s.unknownAddress(kubeProxy, p.whole.Name, fmt.Errorf("%w: %w", pod.ErrNotShown, err))
		return
	case listen.Addr().IsLoopback():
		s.note(kubeProxy, p.whole.Name, statusOK, "it listens on "+listen.String())
	default:
		s.note(kubeProxy, p.whole.Name, statusFail,
			fmt.Sprintf("kube-proxy listens on %s, open to anyone who reaches the node, and the gate needs it on loopback", listen),
			fmt.Sprintf("%s127.0.0.1:%d, and restart its pods", fix, listen.Port()))
	}
	s.setPort(kubeProxy, listen.Port())
}

// metricsBindAddress returns kube-proxy's, and the start of the advice to set it. A config file overrides the flag.
func (s *survey) metricsBindAddress(ctx context.Context, p componentPod) (address, setting string, err error) {
	file := p.Flags.Value("config")
	if p.Container == nil {
		return "", "", errors.New("it has no container named " + kubeProxy)
	}
	if file == "" {
		return p.Flags.Value("metrics-bind-address"), "set --metrics-bind-address=", nil
	}
	at, _ := pod.Locate(&p.whole.Spec, p.Container, file)
	if at.Volume == nil || at.Volume.ConfigMap == nil || !isObjectName(at.Volume.ConfigMap.Name) {
		return "", "", errors.New(file + " is in no ConfigMap")
	}
	name := at.Volume.ConfigMap.Name
	data, err := s.cluster.configMap(ctx, "kube-system", name)
	if err != nil {
		return "", "", err
	}
	text, ok := data[path.Join(at.Mount.SubPath, at.Below)]
	if !ok {
		return "", "", errors.New(file + " is no key of the ConfigMap " + name)
	}
	var config struct{ MetricsBindAddress string }
	err = yaml.Unmarshal([]byte(text), &config)
	return config.MetricsBindAddress, "in the ConfigMap kube-system/" + name + ", set metricsBindAddress: ", err
}
