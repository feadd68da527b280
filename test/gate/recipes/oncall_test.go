package recipes

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/example"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

const onCallPage = "docs/operations.md"

// onCall does the kubelet's part in the page's commands. test/cluster/oncall runs them with a real one.
func onCall(t *testing.T) {
	h, app := shared.T(t), gate.NewUpstream(t, gate.UpstreamOptions{})
	account := h.ServiceAccount("monitoring", "prometheus", cluster.TokenOptions{})
	h.Kubectl("create", "clusterrole", "metrics", "--verb=get", "--non-resource-url=/metrics,/metrics/other")
	h.Kubectl("create", "clusterrolebinding", "prometheus-metrics", "--clusterrole=metrics", "--serviceaccount=monitoring:prometheus")
	must.Succeed(t, shared.AwaitAllowed(cluster.User(account.User), "/metrics"))
	stranger, colleague := h.Caller(), h.Caller("/metrics")
	as := func(a cluster.Account) *gate.Client {
		return gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Token: a.Token})
	}
	pod := example.Base(t, shared, "127.0.0.1:8080", app.Address)
	g := pod.StartGate("--audit-log-path=-", "--authorized-cache-ttl=1s")
	metrics := g.URL("default") + "/metrics"

	as(account).Expect(metrics, http.StatusOK)
	as(account).Expect(metrics+"?name=up", http.StatusOK, "X-Forwarded-For", "192.0.2.1")
	as(account).Expect(metrics+"/other", http.StatusOK)
	as(stranger).Expect(metrics, http.StatusForbidden)
	as(cluster.Account{}).Expect(metrics, http.StatusUnauthorized)
	g.WaitLog(`"kind":"Event"`, `"code":401`)
	const logs = "kubectl --namespace=web logs --selector=app=app --container=rbacgate --tail=-1"
	who := func(decision string) string {
		output := follow(t, "", onCallPage, logs, logs, "cat "+pki.TempFile(t, "log", g.Logs()), `"allow"`, decision)
		return strings.Join(strings.Fields(output), " ")
	}
	expect.Equal(t, "who read", who(`"allow"`), "2 "+account.User+" 127.0.0.1 /metrics 1 "+account.User+" 127.0.0.1 /metrics/other")
	expect.Equal(t, "who was denied", who(`"forbid"`), "1 "+stranger.User+" 127.0.0.1 /metrics")

	bindings := follow(t, "", onCallPage, "kubectl get rolebindings")
	expect.Equal(t, "binding", strings.Fields(bindings)[0], "clusterrolebinding.rbac.authorization.k8s.io/prometheus-metrics")
	expect.Equal(t, "before", try(t, "", onCallPage, "kubectl auth can-i").Stdout, "yes\n")
	follow(t, "", onCallPage, "kubectl delete clusterrolebinding")
	gate.Eventually(t, func() error {
		if result := try(t, "", onCallPage, "kubectl auth can-i"); result.Stdout != "no\n" {
			return fmt.Errorf("can-i: %+v", result)
		}
		return nil
	})
	caller := as(account)
	caller.Await(metrics, http.StatusForbidden)
	as(colleague).Expect(metrics, http.StatusOK)
}
