package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
	"github.com/rbacgate/rbacgate/internal/config/preset"
	"github.com/rbacgate/rbacgate/internal/names"
)

// maxListeners bounds what one pod's arguments can cost.
const maxListeners = 64

// targets finds the gates of our DaemonSets, in any namespace, and those in static pods.
func (c *cluster) targets(ctx context.Context) ([]target, error) {
	var found []target
	for _, path := range []string{
		withLabels("/api/v1/namespaces/kube-system/pods", "tier=control-plane"),
		withLabels("/api/v1/pods", "app.kubernetes.io/name=rbacgate,app.kubernetes.io/component=gate"),
	} {
		if err := each(ctx, c, path, func(p *corev1.Pod) { found = append(found, targetsOf(p)...) }); err != nil {
			return nil, err
		}
	}
	found = c.dropExternal(ctx, found)
	slices.SortStableFunc(found, func(a, b target) int { return cmp.Compare(a.gate.node, b.gate.node) })
	return found, nil
}

// dropExternal leaves out the addresses that gates with --internal-ips-only do not
// listen on. If the Nodes cannot be read, all stay.
func (c *cluster) dropExternal(ctx context.Context, targets []target) []target {
	isExternal := func(t target) bool {
		if !t.internalOnly || t.url == nil {
			return false
		}
		ip, _ := netip.ParseAddr(t.url.Hostname())
		return c.addresses(ctx).onlyExternal[nodeIP{t.gate.node, ip}]
	}
	// A gate with no other address has exited, which must be reported.
	serves := map[*gatePod]bool{}
	for _, t := range targets {
		serves[t.gate] = serves[t.gate] || !isExternal(t)
	}
	for i, t := range targets {
		if !serves[t.gate] {
			targets[i].url = nil
		}
	}
	return slices.DeleteFunc(targets, isExternal)
}

// targetsOf returns the metrics of each preset of the pod's gate, on each of its IPs.
func targetsOf(p *corev1.Pod) []target {
	// Anyone who may create a pod may give it our labels; few may give it the host's network.
	if !p.Spec.HostNetwork || p.DeletionTimestamp != nil {
		return nil
	}
	flags := pod.RunningFlags(p, pod.Named(&p.Spec, pod.GateName))
	var dnsName string
	if sans := flags.List("serving-sans"); len(sans) > 0 && !slices.ContainsFunc(sans, isIP) {
		dnsName = clip(sans[0])
	}
	rotateServing, rotateClient := flags.Bool("rotate-server-certificates"), flags.Bool("rotate-certificates")
	base := target{gate: gatePodOf(p, pod.GateName, flags), own: rotateServing && flags.Value("serving-signer-name") == names.OwnSigner}
	base.internalOnly, base.identity = flags.Bool("internal-ips-only"), accountIdentity(base.gate.account)
	base.needsApprover = rotateClient || rotateServing && !base.own
	if rotateClient || flags.Value("kubeconfig") != "" {
		base.identity = nodeIdentity(p.Spec.NodeName)
	}
	// Only an administrator's static pod is believed about an address that the kubelet does not report.
	hosts := slices.DeleteFunc(flags.List("node-ip"), func(ip string) bool {
		return !isIP(ip) || !base.gate.static && !slices.Contains(p.Status.HostIPs, corev1.HostIP{IP: ip})
	})
	presets := flags.List("preset")
	if base.tooMany = len(presets)*max(len(hosts), 1) > maxListeners; base.tooMany {
		base.preset = "every preset"
		return []target{base}
	}
	var targets []target
	for _, text := range presets {
		served, err := preset.Parse(clip(text))
		if err != nil || len(served.Metrics) == 0 {
			continue
		}
		t := base
		if t.preset, t.metricsPath = served.Name, served.Metrics[0]; len(hosts) == 0 {
			targets = append(targets, t)
		}
		for _, host := range hosts {
			t.url = &url.URL{Scheme: "https", Host: net.JoinHostPort(host, strconv.Itoa(served.Port)), Path: t.metricsPath}
			t.serverName = cmp.Or(dnsName, host)
			targets = append(targets, t)
		}
	}
	return targets
}

func isIP(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

func (c *Checker) targets(ctx context.Context, left *gaps) ([]target, error) {
	var found []target
	var err error
	if c.cluster != nil {
		found, err = c.cluster.targets(ctx)
	}
	if c.url != nil {
		// Knowing the pod only sharpens the advice, so a URL is checked without it too.
		given := target{metricsPath: "/metrics"}
		for _, t := range found {
			if t.url != nil && t.url.Host == c.url.Host {
				given = t
			}
		}
		given.url, given.serverName = new(*c.url), c.url.Hostname()
		given.url.Path = cmp.Or(c.url.Path, given.metricsPath)
		return []target{given}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("looking for gates: %w; give a URL to check one without listing pods", err)
	}
	if found = append(found, c.cluster.sidecars(ctx, left)...); len(found) == 0 && *left == (gaps{}) {
		return nil, errors.New("found no gate in a DaemonSet or a static pod, and none with --service-name; give the URL of any other, " +
			"or install them with: kubectl apply -f deploy/own-ca.yaml")
	}
	return found, nil
}
