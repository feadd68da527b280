package controlplane_test

import (
	"fmt"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
)

func TestNodesChange(t *testing.T) {
	forEachAuthority(t, cluster.Options{}, func(_ *testing.T, w world) {
		bystander := w.addNode(controlPlane, "cp", "127.0.0.2").scrape("etcd", "/metrics")
		w.remakeNode("remade", "127.0.0.3")
		w.changeAddress("moved", "127.0.0.4", "127.0.0.5")
		awaitScrapes(bystander)
	})
}

func (w world) remakeNode(node, ip string) {
	h := w.T(w.t)
	p := w.addNode(workers, node, ip)
	scraper := p.scrape("kube-proxy", "/metrics")

	// The pod outlives its Node, and a renewal falls due meanwhile.
	h.Kubectl("delete", "node", node)
	awaitRenewal := p.renew()
	p.WaitLog("WARN", "certificate request")
	awaitScrapes(scraper)

	// A kubelet registers when it starts, and then also gets new tokens for its pods.
	w.release.AddNode(node, ip, false)
	p.projectToken()
	awaitRenewal()
	awaitScrapes(scraper)
	scraper.stop()

	// A Node that stays away for longer loses its pods.
	h.Kubectl("delete", "node", node)
	h.Kubectl("delete", "pod", p.object.Name, "--namespace="+chart.Namespace, "--force")
	p.Stop()
	awaitScrapes(w.addNode(workers, node, ip).scrape("kube-proxy", "/metrics"))
}

func (w world) changeAddress(node, from, to string) {
	p := w.addNode(workers, node, from)

	// The liveness probe goes to the new address, so the kubelet restarts the container.
	// That exits until the Node shows the new address, and then finds the old one's certificate.
	p.Stop()
	p.start(to)
	p.WaitLog("is an InternalIP of Node " + node)
	p.Wait()
	w.T(w.t).Kubectl("patch", "node", node, "--subresource=status", "--type=merge",
		fmt.Sprintf(`--patch={"status":{"addresses":[{"type":"InternalIP","address":%q}]}}`, to))
	p.start(to)
	p.awaitServing()
	if ips := p.certificate().IPAddresses; len(ips) != 1 || ips[0].String() != to {
		w.t.Errorf("the certificate is for %v, not for %s alone", ips, to)
	}
	scraper := p.scrape("kube-proxy", "/metrics")

	// Another node takes over the old address.
	awaitScrapes(scraper, w.addNode(workers, "successor", from).scrape("kube-proxy", "/metrics"))
}
