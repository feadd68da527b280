package publish

import (
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/node"
)

func TestNodeInstallsTheRelease(t *testing.T) {
	n := node.New(t, node.IPv4)
	n.Link("", "helm")
	p := newPublisher(t, commitCheckout(t), n.Network())
	p.run(release, linux) // before the kubelet starts, which a build would starve
	image := p.image()
	n.Init("")

	n.Run("sh", "-c", documented(t, "helm install")+" --plain-http")
	n.Await("kubectl", "rollout", "status", "--namespace=rbacgate-system", "--timeout=10s", "daemonset/rbacgate-control-plane")

	// The node was given no image of that name, so it pulled this one.
	_, digest, _ := strings.Cut(image, "@")
	running := strings.Fields(n.Run("kubectl", "get", "pods", "--namespace=rbacgate-system", "--output=jsonpath={..containerStatuses[*].imageID}"))
	if len(running) < 2 {
		t.Errorf("want a gate and a signer, got %q", running)
	}
	for _, id := range running {
		if want := registry + "/rbacgate@" + digest; id != want {
			t.Errorf("a container runs %s, want %s", id, want)
		}
	}

	// The released plugin takes a scrape through each of the released gates.
	plugins := t.TempDir()
	p.run(`tar -xzf `+files+`*_linux_"$(go env GOARCH)".tar.gz -C "$1"`, plugins)
	n.Run("kubectl", "create", "serviceaccount", "prometheus")
	n.Run("kubectl", "create", "clusterrolebinding", "prometheus", "--clusterrole=rbacgate-metrics-reader", "--serviceaccount=default:prometheus")
	t.Log(n.Await("sh", "-c", `PATH=$0:$PATH kubectl rbacgate check --service-account=default/prometheus`, plugins))
}
