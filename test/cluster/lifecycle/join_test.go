package lifecycle_test

import (
	"fmt"
	"strings"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/node"
)

const apiServerURL = "https://" + node.IPv4 + ":6443"

func joinWithAnonymousConditions(c *cluster) {
	const file = "/etc/kubernetes/pki/authentication.yaml"
	c.Write(file, chart.Documented(c.t, "static-pods.md", "apiVersion: apiserver.config.k8s.io"))
	c.edit(apiServer, "    - kube-apiserver\n", "    - kube-apiserver\n    - --authentication-config="+file+"\n")
	for path, status := range map[string]string{"/livez": "200", "/readyz": "200", "/version": "401"} {
		c.awaitStatus(status, "6443", path)
	}
	c.must(c.join("60", c.tokenDiscovery()...))

	_, err := c.Try("rbacgate", "install", "--image="+node.GateImage, "--components="+apiServer)
	c.wantText(fmt.Sprint(err), "configures anonymous requests")
}

func joinWithDiscoveryFile(c *cluster) {
	c.wantText(fmt.Sprint(c.join("4", c.tokenDiscovery()...)), "Unauthorized")

	c.Write("/run/discovery.conf", fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: u, user: {token: %q}}]`,
		apiServerURL, node.CAFile, strings.TrimSpace(c.Run("kubeadm", "token", "create"))))
	c.must(c.join("60", "--discovery-file=/run/discovery.conf"))
}

func (c *cluster) tokenDiscovery() []string {
	return strings.Fields(strings.TrimPrefix(c.Await("kubeadm", "token", "create", "--print-join-command"), "kubeadm join"))
}

// join runs the phase of `kubeadm join` that finds the cluster and reads its
// configuration. The checks that it ignores are those that this node is not yet part of one.
func (c *cluster) join(seconds string, discovery ...string) error {
	_, err := c.Try(append([]string{"timeout", seconds, "kubeadm", "join", "phase", "preflight", "--v=1", "--node-name=worker", "--ignore-preflight-errors=all"}, discovery...)...)
	return err
}
