package signer

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
)

// A tenant chooses how long its EndpointSlices take to list.
func TestSlowRequestsHoldUpNoOtherNamespace(t *testing.T) {
	install(t)
	node, noisy, quiet := addNode(t, "10.9.1.1"), cluster.UniqueName("noisy"), cluster.UniqueName("quiet")
	slow, prompt := runPod(t, noisy, bindSidecar(t, noisy).Name, node, "web"), runPod(t, quiet, bindSidecar(t, quiet).Name, node, "web")
	addService(t, noisy, "web")
	addService(t, quiet, "web")
	var held atomic.Int32
	release := make(chan struct{})
	launch(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, noisy+"/endpointslices") {
			held.Add(1)
			select {
			case <-release:
			case <-r.Context().Done():
			}
			held.Add(-1)
		}
		next.ServeHTTP(w, r)
	}).await("ready")

	var waiting []*request
	for range 12 {
		waiting = append(waiting, ask(t, slow, "web."+noisy+".svc"))
	}
	ask(t, prompt, "web."+quiet+".svc").issued()
	if n := held.Load(); n > 4 { // two, and two that have just timed out
		t.Errorf("one namespace holds %d workers", n)
	}
	close(release)
	for _, r := range waiting {
		r.issued()
	}
}

// Its predecessor's request is tied to a pod that no Service will ever list.
func TestNewPodDoesNotResumeAnEarlierPodsRequest(t *testing.T) {
	install(t)
	start(t)
	node, team := addNode(t, "10.9.2.1"), cluster.UniqueName("team")
	account, dir, h := bindSidecar(t, team), t.TempDir(), shared.T(t)
	run := func(app string) *gate.Gate {
		runPod(t, team, account.Name, node, app)
		pod := h.Kubectl("get", "pods", "-n", team, "-l", "app="+app, "-o", "jsonpath={.items[0].metadata.name}")
		token := h.ServiceAccount(team, account.Name, cluster.TokenOptions{Pod: strings.TrimSpace(pod)}).Token
		return gate.Start(t, "--secure-listen-address=127.0.0.1:0", "--upstream=http://127.0.0.1:1", "--service-name=web", "--cert-dir="+dir,
			"--kubeconfig="+h.Kubeconfig(cluster.Credential{Token: token}))
	}
	earlier := run("old")
	earlier.WaitLog("certificate requested")
	earlier.Kill()
	addService(t, team, "web")
	run("web").WaitLog("certificate issued")
}
