package upgrade_test

import (
	"crypto/tls"
	"net/http"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

func TestUpgradeKeepsWhatTheLastReleaseWasGiven(t *testing.T) {
	released, current := tools.ReleaseBinary(t), tools.Must(t, "rbacgate")
	if !onANode(t, "etcd", "kube-apiserver", "kubectl") {
		return
	}
	c := newNode(t, released, current)
	c.T(t).Apply(must.Read(t, chart.Path(t, "static-pods.yaml")))
	caller := c.T(t).Caller("/metrics")
	// The sidecar is verified with the cluster's CA, so each answer also shows that the authority is the same.
	awaitScrape := func(want int) {
		t.Helper()
		gate.Eventually(t, func() error { return scrape(t.Context(), &tls.Config{RootCAs: c.CA.Pool()}, caller.Token, want) })
	}
	const (
		narrowed = "--sidecar-arg=--authorize-presets-by=component" // the caller's right on /metrics is then not enough
		serving  = "/var/lib/rbacgate/kube-scheduler/serving.pem"
		patch    = "/var/lib/patches/kube-scheduler-rbacgate.yaml"
	)

	run(t, released, "install", "--image=rbacgate:released", "--components=kube-scheduler", "--node-name=cp1", "--node-ip="+nodeIP, "--patches-dir=/var/lib/patches", narrowed)
	awaitScrape(http.StatusForbidden)

	definitions, certificate := must.Read(t, manifestPath)+must.Read(t, patch), must.Read(t, serving)
	run(t, current, "install")
	if now := must.Read(t, manifestPath) + must.Read(t, patch); now != definitions || must.Read(t, serving) == certificate {
		t.Fatalf("install alone must change the certificates and nothing else; the manifest and its patch are now:\n%s", now)
	}

	run(t, current, "install", narrowed, "--sidecar-arg=--log-format=json") // the released image must take every argument
	run(t, current, "install", "--image=rbacgate:current")
	run(t, current, "install", "--check", "--image=rbacgate:current", "--authority=cluster")
	awaitScrape(http.StatusForbidden)

	run(t, current, "install", "--sidecar-arg=")
	awaitScrape(http.StatusOK)

	run(t, released, "install", "--check") // a downgrade can read what was written
	run(t, current, "uninstall")
	if now := must.Read(t, manifestPath); now != stockManifest {
		t.Errorf("uninstall left:\n%s", now)
	}
}
