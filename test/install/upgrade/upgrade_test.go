package upgrade_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os/exec"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

func TestUpgradeKeepsWhatTheLastReleaseWasGiven(t *testing.T) {
	released, current := tools.ReleaseBinary(t), tools.Must(t, "rbacgate")
	if !onANode(t, "etcd", "kube-apiserver", "kubectl") {
		return
	}
	c := cluster.New(t, cluster.Options{})
	c.T(t).Apply(must.Read(t, chart.Path(t, "static-pods.yaml")))
	caller := c.T(t).Caller("/metrics")
	must.Write(t, "/etc/kubernetes/pki/ca.crt", must.Read(t, c.CAFile))
	must.Write(t, "/etc/kubernetes/pki/ca.key", must.Read(t, c.CAKeyFile))
	must.Write(t, "/etc/kubernetes/scheduler.conf", string(c.KubeconfigFor(cluster.Credential{})))
	must.Write(t, manifestPath, stockManifest)
	playKubelet(t, map[string]string{"rbacgate:released": released, "rbacgate:current": current})

	run := func(binary string, args ...string) {
		t.Helper()
		output, err := exec.Command(binary, append(args, "--timeout=1m")...).CombinedOutput()
		t.Logf("%q:\n%s", args, output)
		must.Succeed(t, err)
	}
	// The sidecar is verified with the cluster's CA, so each answer also shows that the authority is the same.
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: c.CA.Pool()}}}
	awaitScrape := func(want int) {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+nodeIP+":10259/metrics", nil)
		must.Succeed(t, err)
		request.Header.Set("Authorization", "Bearer "+caller.Token)
		must.Succeed(t, proc.Poll(proc.Timeout, func() error {
			response, err := client.Do(request)
			if err != nil {
				return err
			}
			if response.StatusCode != want {
				err = fmt.Errorf("a scrape got %d, not %d", response.StatusCode, want)
			}
			_ = response.Body.Close()
			return err
		}))
	}
	const (
		narrowed = "--sidecar-arg=--authorize-presets-by=component" // the caller's right on /metrics is then not enough
		serving  = "/var/lib/rbacgate/kube-scheduler/serving.pem"
		patch    = "/var/lib/patches/kube-scheduler-rbacgate.yaml"
	)

	run(released, "install", "--image=rbacgate:released", "--components=kube-scheduler", "--node-name=cp1", "--node-ip="+nodeIP, "--patches-dir=/var/lib/patches", narrowed)
	awaitScrape(http.StatusForbidden)

	definitions, certificate := must.Read(t, manifestPath)+must.Read(t, patch), must.Read(t, serving)
	run(current, "install")
	if now := must.Read(t, manifestPath) + must.Read(t, patch); now != definitions || must.Read(t, serving) == certificate {
		t.Fatalf("install alone must change the certificates and nothing else; the manifest and its patch are now:\n%s", now)
	}

	run(current, "install", narrowed, "--sidecar-arg=--log-format=json") // the released image must take every argument
	run(current, "install", "--image=rbacgate:current")
	run(current, "install", "--check", "--image=rbacgate:current", "--authority=cluster")
	awaitScrape(http.StatusForbidden)

	run(current, "install", "--sidecar-arg=")
	awaitScrape(http.StatusOK)

	run(released, "install", "--check") // a downgrade can read what was written
	run(current, "uninstall")
	if now := must.Read(t, manifestPath); now != stockManifest {
		t.Errorf("uninstall left:\n%s", now)
	}
}
