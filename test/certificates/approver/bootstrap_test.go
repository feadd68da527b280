package approver

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rbacgate/rbacgate/internal/admin/bootstrap"
	"github.com/rbacgate/rbacgate/internal/kube/kubeconf"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

func TestBootstrapTokenIsForOneNode(t *testing.T) {
	t.Parallel()
	base := cluster.UniqueName("twin")
	dotted, dashed := absentNode(t, shared, base+".a").register(), absentNode(t, shared, base+"-a").register()
	token := dotted.bootstrap()
	submit(t, shared, token, dashed.client()).expect("Denied: rule subject")
	submit(t, shared, token, dotted.client()).issued()

	longest := absentNode(t, shared, base+strings.Repeat("x", bootstrap.MaxNodeName-len(base))).register()
	submit(t, shared, longest.bootstrap(), longest.client()).issued()
}

func TestBootstrapTokenExpires(t *testing.T) {
	t.Parallel()
	result := gate.Run(t, "bootstrap-kubeconfig", "--kubeconfig="+shared.Kubeconfig, "--node-name=brief", "--ttl=1s")
	kubeconfig, err := clientcmd.Load([]byte(result.Stdout))
	must.Succeed(t, err)
	if result.Stderr != "" || len(kubeconfig.AuthInfos) != 1 || strings.Contains(result.Stdout, "client-") {
		t.Fatalf("want a token, and nothing of the administrator's: %+v", result)
	}
	config, err := kubeconf.FindConfig(pki.TempFile(t, "bootstrap.conf", result.Stdout))
	must.Succeed(t, err)
	absentNode(t, shared, "later").bootstrap() // so the API server has seen the first token too
	client := connect(t, config)
	gate.Eventually(t, func() error {
		if err := client.Get(t.Context(), "/api", nil); !apierrors.IsUnauthorized(err) {
			return fmt.Errorf("the token is not refused: %w", err)
		}
		return nil
	})
}

// This changes the rights of all bootstrap tokens, so no other test may run meanwhile.
func TestBootstrapRefusesWhereTokensGetAKubeletsIdentity(t *testing.T) {
	h := shared.T(t)
	h.Kubectl("create", "clusterrolebinding", "any-token-joins", "--group=system:bootstrappers",
		"--clusterrole=system:certificates.k8s.io:certificatesigningrequests:nodeclient")
	h.AwaitRBAC()
	defer h.AwaitRBAC()
	defer h.Kubectl("delete", "clusterrolebinding", "any-token-joins")

	before := h.Kubectl("get", "secrets", "--namespace=kube-system", "--output=name")
	result := gate.Run(t, "bootstrap-kubeconfig", "--kubeconfig="+shared.Kubeconfig, "--node-name=a")
	if result.ExitCode != 1 || result.Stdout != "" || !strings.Contains(result.Stderr, `ClusterRoleBinding "any-token-joins"`) {
		t.Errorf("%+v", result)
	}
	if after := h.Kubectl("get", "secrets", "--namespace=kube-system", "--output=name"); after != before {
		t.Errorf("a token was created all the same: %s", after)
	}
}
