package check

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
	"github.com/rbacgate/rbacgate/internal/names"
)

// These bound what tenants' pods can cost. One namespace alone cannot crowd out the others.
const (
	maxInPod       = 8
	maxInNamespace = 5_000
	maxSidecars    = 20_000
)

// gaps are the sidecars of which nothing can be said.
type gaps struct {
	count   int
	example string
	err     error // why there may be more
}

func (g *gaps) add(p *gatePod, why string) {
	if g.count++; g.count == 1 {
		g.example = "pod " + p.String() + ": " + why
	}
}

// sidecars finds the running gates that have --service-name, in every namespace. They have no
// label, so it reads every pod, one at a time.
func (c *cluster) sidecars(ctx context.Context, left *gaps) (found []target) {
	inNamespace := map[string]int{}
	left.err = each(ctx, c, "/api/v1/pods?fieldSelector="+url.QueryEscape("status.phase=Running"), func(p *corev1.Pod) {
		sidecars, more := sidecarsIn(p)
		if more {
			left.add(&gatePod{namespace: p.Namespace, name: p.Name}, fmt.Sprintf("it has over %d gates", maxInPod))
		}
		for _, t := range sidecars {
			switch {
			case t.url == nil:
				left.add(t.gate, "its spec does not show the Service's name, or a port on the pod's address")
			case len(found) == maxSidecars || inNamespace[p.Namespace] == maxInNamespace:
				left.add(t.gate, fmt.Sprintf("only %d are checked, and %d in a namespace", maxSidecars, maxInNamespace))
			default:
				inNamespace[p.Namespace]++
				found = append(found, t)
			}
		}
	})
	return found
}

// sidecarsIn returns a target for each of the pod's first gates that has --service-name.
func sidecarsIn(p *corev1.Pod) (found []target, more bool) {
	gates := 0
	for _, container := range pod.Containers(&p.Spec) {
		if p.DeletionTimestamp != nil || !pod.IsGate(container) {
			continue
		}
		if gates++; gates > maxInPod {
			return found, true
		}
		flags := pod.RunningFlags(p, container)
		name := clip(flags.Value("service-name"))
		if name == "" {
			continue
		}
		t := target{gate: gatePodOf(p, container.Name, flags), own: true}
		// With a value that the pod does not show, there is no name to verify.
		if host, s := names.SplitServiceName(name); isLabel(s) && (host == "" || isLabel(host)) {
			t.service, t.serverName = service{s, p.Namespace}, names.ServiceDNSNames(name, p.Namespace)[0]
			t.url = sidecarURL(p, container, flags.Value("secure-listen-address"))
		}
		found = append(found, t)
	}
	return found, false
}

// sidecarURL takes only the port from the spec, which the tenant writes. The address is the kubelet's word.
func sidecarURL(p *corev1.Pod, container *corev1.Container, listen string) *url.URL {
	host, text, _ := net.SplitHostPort(listen)
	if listen == "" && len(container.Ports) > 0 { // its listeners are in a file
		text = strconv.Itoa(int(container.Ports[0].ContainerPort))
	}
	port, err := strconv.ParseUint(text, 10, 16)
	ip, _ := netip.ParseAddr(p.Status.PodIP)
	if err != nil || port == 0 || host == "localhost" || net.ParseIP(host).IsLoopback() || !ip.IsGlobalUnicast() && !ip.IsLoopback() {
		return nil
	}
	return &url.URL{Scheme: "https", Host: netip.AddrPortFrom(ip, uint16(port)).String(), Path: "/metrics"}
}

// uncheckedSidecars is no failure: few machines can reach every pod.
func (c *Checker) uncheckedSidecars(left gaps) []finding {
	if left == (gaps{}) {
		return nil
	}
	cause := fmt.Sprintf("%d not checked, such as %s", left.count, left.example)
	if left.err != nil {
		cause = "not all could be listed: " + left.err.Error()
	}
	again := c.given
	again.URL, again.ServerName = "https://127.0.0.1:8443", "SERVICE.NAMESPACE.svc"
	return []finding{{"sidecars", "the sidecars", statusUnknown, &failure{
		cause: cause, advice: "run this where pods' addresses can be reached, such as on a node; or forward a port, and check one",
		commands: []string{c.kubectl("port-forward", "POD", "--namespace=NAMESPACE", "8443:PORT"), again.commandLine()},
	}}}
}
