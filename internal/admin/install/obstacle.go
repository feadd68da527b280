package install

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Obstacle says where a component's pod listens, and why no gate, in a sidecar or a DaemonSet,
// can safely front it. The pod is decoded JSON. One that is no component's has neither.
func Obstacle(name string, whole map[string]any) (listen netip.AddrPort, fix string, err error) {
	for _, c := range componentsNamed([]string{name}) {
		p := pod{whole: whole, spec: child(whole, "spec")}
		if p.main = named(p.spec, "containers", c.name); p.main != nil {
			listen, fix, err = c.front(p)
		}
	}
	return listen, fix, err
}

// front returns where the component listens, or why a gate cannot stand in front of it.
func (c component) front(p pod) (listen netip.AddrPort, fix string, err error) {
	listen, err = c.listenAddress(p)
	probes := c.probesThroughGate(p, listen.Port())
	probeFix := "set host: 127.0.0.1 in its " + strings.Join(probes, " and ")
	if err == nil && !c.canBeFronted(listen.Addr()) {
		err = fmt.Errorf("%s listens on %s, and the gate needs it on loopback", c.name, listen)
	}
	switch {
	case err != nil && len(probes) > 0:
		return listen, c.bindFix() + " and " + probeFix + ", in its manifest and in what writes that, such as kubeadm's ClusterConfiguration", err
	case err != nil:
		return listen, c.bindFix() + ", in its manifest and in kubeadm's ClusterConfiguration", err
	case len(probes) > 0:
		return listen, strings.Replace(probeFix, "127.0.0.1", listen.Addr().String(), 1),
			fmt.Errorf("the kubelet would send its %s to the gate, so a failing gate would get %s restarted", strings.Join(probes, " and "), c.name)
	}
	return listen, "", nil
}

// probesThroughGate lists the probes that can kill the component and go to its port
// on another address than loopback. One with no host goes to the node's.
func (c component) probesThroughGate(p pod, port uint16) (found []string) {
	if c.isAPIServer() { // its gate has a port of its own
		return nil
	}
	isPort := func(value any) bool {
		if declared := named(p.main, "ports", fmt.Sprint(value)); declared != nil {
			value = declared["containerPort"]
		}
		return fmt.Sprint(value) == fmt.Sprint(port)
	}
	for _, name := range []string{"startupProbe", "livenessProbe"} {
		if slices.ContainsFunc([]string{"httpGet", "tcpSocket"}, func(kind string) bool {
			handler := child(child(p.main, name), kind)
			host, _ := netip.ParseAddr(fmt.Sprint(handler["host"]))
			return isPort(handler["port"]) && !host.IsLoopback() && handler["host"] != "localhost"
		}) {
			found = append(found, name)
		}
	}
	return found
}
