package check

import (
	"strings"

	"github.com/rbacgate/rbacgate/internal/admin/shell"
)

// commandLine is the `rbacgate check` command that has these options.
func (o Options) commandLine() string {
	words := strings.Fields(o.Program + " check")
	for _, flag := range [][2]string{
		{"--kubeconfig=", o.Kubeconfig}, {"--context=", o.Context}, {"--service-account=", o.ServiceAccount}, {"--token-file=", o.TokenFile},
		{"--ca-file=", o.CAFile}, {"--server-name=", o.ServerName}, {"", o.URL},
	} {
		if flag[1] != "" {
			words = append(words, flag[0]+flag[1])
		}
	}
	return shell.Join(words...)
}

// kubectl is a kubectl command for the cluster that was checked.
func (c *Checker) kubectl(args ...string) string { return c.clusterCommand("kubectl", args) }

func (c *Checker) clusterCommand(program string, args []string) string {
	words := append([]string{program}, args...)
	if c.given.Kubeconfig != "" {
		words = append(words, "--kubeconfig="+c.given.Kubeconfig)
	}
	if c.given.Context != "" {
		words = append(words, map[string]string{"kubectl": "--context=", "helm": "--kube-context="}[program]+c.given.Context)
	}
	return shell.Join(words...)
}

// logs is the command that shows the gate's log, with placeholders if its pod is unknown.
func (c *Checker) logs(t target, flags ...string) string {
	name, namespace, container := "POD", "NAMESPACE", "CONTAINER"
	if t.gate != nil {
		name, namespace, container = t.gate.name, t.gate.namespace, t.gate.container
	}
	return c.kubectl(append([]string{"logs", name, "--namespace=" + namespace, "--container=" + container, "--tail=20"}, flags...)...)
}

func (c *Checker) describe(p *gatePod) string {
	return c.kubectl("describe", "pod", p.name, "--namespace="+p.namespace)
}

func (c *Checker) upstreamLogs(t target) string {
	if t.preset == "" || t.isLocal() {
		return c.logs(t)
	}
	selector := "component=" + t.preset
	if t.preset == kubeProxy {
		selector = "k8s-app=kube-proxy"
	}
	return c.kubectl("logs", "--namespace=kube-system", "--selector="+selector, "--prefix", "--tail=20")
}

// whoListens is a command for a node.
func whoListens(port string) string { return shell.Join("sudo", "ss", "-ltnp", "sport = :"+port) }
