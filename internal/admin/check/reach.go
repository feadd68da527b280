package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
)

// refusedOnWindows is WSAECONNREFUSED, which Go does not match to ECONNREFUSED.
const refusedOnWindows = syscall.Errno(10061)

func isRefused(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, refusedOnWindows)
}

func (c *Checker) unreachable(ctx context.Context, t target, err error) *failure {
	if f := c.missingService(ctx, t.service); f != nil {
		return f.at(reach, err.Error())
	}
	var lookup *net.DNSError
	switch {
	case t.gate != nil && t.gate.notRunning != "":
		return c.gateNotRunning(t, err.Error())
	case errors.As(err, &lookup) && t.service.name != "":
		again := c.given
		again.URL, again.ServerName = "https://127.0.0.1:8443"+t.url.RequestURI(), t.serverName
		return &failure{reach, err.Error(), "a Service's name resolves only inside the cluster; from here, forward a port and check that", []string{
			c.kubectl("port-forward", "service/"+t.service.name, "--namespace="+t.service.namespace, "8443:"+cmp.Or(t.url.Port(), "443")), again.commandLine()}}
	case errors.As(err, &lookup):
		return &failure{reach, err.Error(), "use the node's IP", []string{c.kubectl("get", "nodes", "--output=wide")}}
	case !isRefused(err):
		return &failure{reach, err.Error(),
			"open that port in the firewalls on the way, or run this where your scraper runs", []string{c.given.commandLine()}}
	case t.isSidecar():
		return c.seeLog(t, reach, "connection refused: the gate runs, but does not listen on "+t.url.Host, "where it listens")
	case t.isLocal():
		return &failure{reach, "connection refused: the gate runs, but holds this port only while something listens on it on loopback",
			"start what serves " + t.preset + " on this node, bound to 127.0.0.1, or narrow that endpoint's nodes", []string{whoListens(t.url.Port()), c.logs(t)}}
	case t.gate != nil:
		return &failure{reach,
			fmt.Sprintf("connection refused: the gate runs, but holds this port only while %s listens on loopback", t.preset),
			"start " + t.preset + " on this node, or turn its preset off if the cluster has none",
			[]string{c.kubectl("get", "pods", "--namespace=kube-system", "--field-selector=spec.nodeName="+t.gate.node), c.logs(t)}}
	default:
		return &failure{reach, "connection refused: nothing listens on " + t.url.Host,
			"start the gate and its upstream, or correct the address; this lists the cluster's gates",
			[]string{Options{Program: c.given.Program, Kubeconfig: c.given.Kubeconfig, Context: c.given.Context, ServiceAccount: c.given.ServiceAccount}.commandLine()}}
	}
}

func (c *Checker) gateNotRunning(t target, symptom string) *failure {
	f := &failure{reach, symptom + "; the gate is not running: " + t.gate.notRunning, "see why the container does not run",
		[]string{c.describe(t.gate)}}
	if t.gate.restarted {
		f.commands = append(f.commands, c.logs(t, "--previous"))
	}
	return f
}

func (c *Checker) hangs(t target) *failure {
	return &failure{reach, fmt.Sprintf("the port accepts connections, but nothing answered within %s", c.given.Timeout),
		"the gate hangs or is starved, or a firewall drops its replies; see its log and its node", []string{c.logs(t)}}
}
