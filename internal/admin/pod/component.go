package pod

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/rbacgate/rbacgate/internal/config/preset"
)

const (
	apiServer = "kube-apiserver"
	etcd      = "etcd"
)

// ErrNotShown is wrapped by the error about a component whose pod does not show where it listens.
var ErrNotShown = errors.New("its pod does not show where it listens")

// Component is the container of kube-apiserver, kube-scheduler, kube-controller-manager
// or etcd, which has that name.
type Component struct {
	*corev1.Container
	Flags Flags
}

// ComponentOf reports false if the pod has no container of that name.
func ComponentOf(p *corev1.Pod, name string) (c Component, ok bool) {
	container := Named(&p.Spec, name)
	if container == nil {
		return c, false
	}
	c = Component{container, RunningFlags(p, container)}
	if name != etcd {
		return c, true
	}
	// etcd takes a flag that is not given from its environment.
	env := EnvOf(p, container, nil)
	for variable, flag := range map[string]string{"ETCD_CONFIG_FILE": "config-file", "ETCD_LISTEN_METRICS_URLS": "listen-metrics-urls"} {
		if _, known := env.values[variable]; !c.Flags.Has(flag) && (known || env.hidden[variable]) {
			c.Flags[flag] = []string{env.Expand("$(" + variable + ")")}
		}
	}
	return c, true
}

// ListenAddress returns where the component serves its health and metrics.
// The address is unspecified if it binds a wildcard.
func (c Component) ListenAddress() (netip.AddrPort, error) {
	if c.Name == etcd && c.Flags.Value("config-file") != "" {
		return netip.AddrPort{}, fmt.Errorf("%w: etcd takes every setting from %s", ErrNotShown, c.Flags.Value("config-file"))
	}
	for _, flag := range []string{"listen-metrics-urls", "bind-address", "secure-port"} {
		if value := c.Flags.Value(flag); strings.Contains(value, "$") {
			return netip.AddrPort{}, fmt.Errorf("%w: --%s=%s has a variable", ErrNotShown, flag, value)
		}
	}
	if c.Name == etcd {
		return etcdMetricsAddress(c.Flags.Value("listen-metrics-urls"))
	}
	address, err := netip.ParseAddr(c.Flags.ValueOr("bind-address", "0.0.0.0"))
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("--bind-address: %w", err)
	}
	usual, _ := preset.Named(strings.Replace(c.Name, apiServer, preset.APIServerHealth, 1))
	port, err := strconv.ParseUint(c.Flags.ValueOr("secure-port", strconv.Itoa(usual.Port)), 10, 16)
	if err != nil || port == 0 {
		return netip.AddrPort{}, fmt.Errorf("--secure-port=%s is not a port", c.Flags.Value("secure-port"))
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

// Front returns where the component listens and, if no gate can safely stand in
// front of it, in a sidecar or a DaemonSet, why not and the fix.
func (c Component) Front() (listen netip.AddrPort, fix string, err error) {
	listen, err = c.ListenAddress()
	if errors.Is(err, ErrNotShown) {
		return listen, c.bindFix() + ", with nothing that overrides it", err
	}
	if err == nil && !c.canBeFronted(listen.Addr()) {
		err = fmt.Errorf("%s listens on %s, and the gate needs it on loopback", c.Name, listen)
	}
	const where = ", in its manifest and in what writes that, such as kubeadm's ClusterConfiguration"
	switch probes := strings.Join(c.probesThroughGate(listen.Port()), " and "); {
	case err != nil && probes != "":
		return listen, c.bindFix() + " and set host: 127.0.0.1 in its " + probes + where, err
	case err != nil:
		return listen, c.bindFix() + where, err
	case probes != "":
		return listen, "set host: " + listen.Addr().String() + " in its " + probes,
			fmt.Errorf("the kubelet would send its %s to the gate, so a failing gate would get %s restarted", probes, c.Name)
	}
	return listen, "", nil
}

// canBeFronted reports whether a preset can reach the component at address, and bind its own port beside it.
func (c Component) canBeFronted(address netip.Addr) bool {
	return address == netip.AddrFrom4([4]byte{127, 0, 0, 1}) || address == netip.IPv6Loopback() || c.Name == apiServer && address.IsUnspecified()
}

func (c Component) bindFix() string {
	switch c.Name {
	case etcd:
		return "set --listen-metrics-urls=http://127.0.0.1:2381"
	case apiServer:
		return "remove --bind-address"
	}
	return "set --bind-address=127.0.0.1"
}

// probesThroughGate lists the probes that can kill the component and go to its port
// on another address than loopback. One with no host goes to the node's.
func (c Component) probesThroughGate(port uint16) (found []string) {
	goesThere := func(host string, to intstr.IntOrString) bool {
		number := to.IntValue()
		if i := slices.IndexFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == to.String() }); i >= 0 {
			number = int(c.Ports[i].ContainerPort)
		}
		address, _ := netip.ParseAddr(host)
		return number == int(port) && !address.IsLoopback() && host != "localhost"
	}
	add := func(name string, p *corev1.Probe) {
		if p != nil && (p.HTTPGet != nil && goesThere(p.HTTPGet.Host, p.HTTPGet.Port) || p.TCPSocket != nil && goesThere(p.TCPSocket.Host, p.TCPSocket.Port)) {
			found = append(found, name)
		}
	}
	if c.Name != apiServer { // whose gate has a port of its own
		add("startupProbe", c.StartupProbe)
		add("livenessProbe", c.LivenessProbe)
	}
	return found
}
