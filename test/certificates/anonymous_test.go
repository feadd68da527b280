package certificates

import (
	"net/http"
	"os"
	"regexp"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// The docs offer this file in place of the API server's sidecar. It must keep what the kubelet and kubeadm ask for.
func TestAdviceOnAnonymousRequests(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(must.Repo(t, "docs/static-pods.md"))
	must.Succeed(t, err)
	config := regexp.MustCompile("apiVersion: apiserver.config.k8s.io[^`]+").Find(page)
	c := cluster.New(t, cluster.Options{APIServerArgs: []string{"--authentication-config=" + pki.TempFile(t, "authentication.yaml", config)}})
	h, public := c.T(t), "--namespace=kube-public"
	gate.Eventually(t, func() error { return c.Client.Get(t.Context(), "/api/v1/namespaces/kube-public", nil) })
	h.Kubectl("create", "configmap", "cluster-info", public) // as kubeadm init does
	h.Kubectl("create", "role", "cluster-info", public, "--verb=get", "--resource=configmaps")
	h.Kubectl("create", "rolebinding", "cluster-info", public, "--role=cluster-info", "--user=system:anonymous")

	anonymous := gate.NewClient(t, gate.ClientOptions{CA: c.CA})
	for _, path := range []string{"/healthz", "/livez", "/readyz", "/api/v1/namespaces/kube-public/configmaps/cluster-info"} {
		anonymous.Await(c.URL+path, http.StatusOK)
	}
	anonymous.Expect(c.URL+"/version", http.StatusUnauthorized)
}
