package install

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/rbacgate/rbacgate/internal/preset"
)

const (
	apiServerName = "kube-apiserver"
	etcdName      = "etcd"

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
		with("kube-scheduler", "kube-scheduler", "/healthz"),
		with("kube-controller-manager", "kube-controller-manager", "/healthz"),
		with(etcdName, "etcd", "/health"),
		with(apiServerName, preset.APIServerHealth, "/readyz"),
	}
}

func componentsNamed(names []string) []component {
	return slices.DeleteFunc(allComponents(), func(c component) bool { return !slices.Contains(names, c.name) })
}

func (c component) isAPIServer() bool { return c.name == apiServerName }

// gatePort is the port that the sidecar opens on the node's addresses.
func (c component) gatePort(componentPort uint16) uint16 {
	if c.isAPIServer() {
		return healthPort
	}
	return componentPort
}

// listenAddress returns where the component serves its health and metrics,
// going by its flags. The address is unspecified if it binds a wildcard.
func (c component) listenAddress(p pod) (netip.AddrPort, error) {
	if c.name == etcdName {
		return etcdMetricsAddress(p.flag("listen-metrics-urls", ""))
	}
	address, err := netip.ParseAddr(p.flag("bind-address", "0.0.0.0"))
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("--bind-address: %w", err)
	}
	port, err := strconv.ParseUint(p.flag("secure-port", strconv.Itoa(c.preset.Port)), 10, 16)
	if err != nil || port == 0 {
		return netip.AddrPort{}, fmt.Errorf("--secure-port=%s is not a port", p.flag("secure-port", ""))
	}
	return netip.AddrPortFrom(address, uint16(port)), nil
}

// etcdMetricsAddress picks the first plain HTTP address on loopback. If etcd
// holds that port on another address too, it returns that one, as the obstacle.
func etcdMetricsAddress(urls string) (netip.AddrPort, error) {
	var plain, all []netip.AddrPort
	for raw := range strings.SplitSeq(urls, ",") {
		parsed, err := url.Parse(strings.TrimSpace(raw))
		if err != nil {
			continue
		}
		address, err := netip.ParseAddrPort(strings.Replace(parsed.Host, "localhost:", "127.0.0.1:", 1))
		if err != nil {
			continue
		}
		if all = append(all, address); parsed.Scheme == "http" {
			plain = append(plain, address)
		}
	}
	if len(plain) == 0 {
		return netip.AddrPort{}, fmt.Errorf("--listen-metrics-urls=%s has no http:// address", urls)
	}
	chosen := plain[max(0, slices.IndexFunc(plain, func(a netip.AddrPort) bool { return a.Addr().IsLoopback() }))]
	for _, other := range all {
		if other.Port() == chosen.Port() && !other.Addr().IsLoopback() {
			return other, nil
		}
	}
	return chosen, nil
}

// canBeFronted reports whether a preset can reach a component at address, and
// bind its own port beside it.
func (c component) canBeFronted(address netip.Addr) bool {
	return address == ipv4Loopback() || address == netip.IPv6Loopback() || c.isAPIServer() && address.IsUnspecified()
}

// bindFix is the setting that lets a preset front the component.
func (c component) bindFix() string {
	switch c.name {
	case etcdName:
		return "set --listen-metrics-urls=http://127.0.0.1:2381"
	case apiServerName:
		return "remove --bind-address"
	}
	return "set --bind-address=127.0.0.1"
}

func ipv4Loopback() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }
