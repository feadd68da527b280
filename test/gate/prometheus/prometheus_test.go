// Package prometheus runs examples/prometheus: a real Prometheus scrapes the
// real scheduler, controller manager and etcd through one gate.
package prometheus

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/prom"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const (
	examples = "../../../examples/prometheus/"
	nodeIP   = "127.0.0.2"
)

func TestScrapeThroughOneGate(t *testing.T) {
	c := cluster.New(t, cluster.Options{ControllerManager: true, Scheduler: true})
	h := c.T(t)
	h.Kubectl("apply", "-f", examples+"rbac.yaml")
	account := h.ServiceAccount("monitoring", "metrics", cluster.TokenOptions{})
	// As the signer would publish the CA of this gate's certificate.
	h.Kubectl("create", "namespace", "rbacgate-system")
	h.Kubectl("create", "configmap", "rbacgate-ca", "--namespace=rbacgate-system", "--from-file=ca.crt="+c.CAFile)

	user, flags := gate.Credentials(t, c)
	h.Grant(cluster.User(user), cluster.GetPaths("/metrics"), cluster.WatchClientCA()) // also shows that rbac.yaml, applied before it, is in force
	g := gate.Start(t, append(flags, "--node-ip="+nodeIP,
		fmt.Sprint("--preset=kube-scheduler:", c.Ports.Scheduler),
		fmt.Sprint("--preset=kube-controller-manager:", c.Ports.ControllerManager),
		fmt.Sprint("--preset=etcd:", c.Ports.EtcdMetrics))...)
	g.Address("etcd")

	everywhere := []string{
		"scrape_interval: 30s", "scrape_interval: 3s",
		"192.0.2.10", nodeIP,
		":10259", fmt.Sprint(":", c.Ports.Scheduler),
		":10257", fmt.Sprint(":", c.Ports.ControllerManager),
		":2381", fmt.Sprint(":", c.Ports.EtcdMetrics),
	}
	withToken := func(t *testing.T, token, caFile string) string {
		return example(t, "token.yml", append(everywhere,
			"/etc/prometheus/metrics/token", pki.TempFile(t, "token", token),
			"/etc/prometheus/rbacgate-ca/ca.crt", caFile))
	}

	t.Run("token", func(t *testing.T) {
		t.Parallel()
		expectSeries(prom.Start(t, withToken(t, account.Token, c.CAFile)))
	})
	t.Run("client certificate", func(t *testing.T) {
		t.Parallel()
		expectSeries(prom.Start(t, example(t, "client-certificate.yml", append(everywhere,
			"/etc/prometheus/kubernetes", followReadme(t, c)))))
	})
	// These two show that the targets above are not up for lack of a check.
	t.Run("another CA", func(t *testing.T) {
		t.Parallel()
		other := pki.TempFile(t, "ca.crt", pki.NewCA("other").CertPEM)
		expectDown(t, prom.Start(t, withToken(t, account.Token, other)), "unknown authority")
	})
	t.Run("no permission", func(t *testing.T) {
		t.Parallel()
		expectDown(t, prom.Start(t, withToken(t, c.T(t).Caller().Token, c.CAFile)), "403")
	})
}

// example returns a file of the example, with each old text replaced by the new one after it.
func example(t *testing.T, name string, replacements []string) string {
	t.Helper()
	data, err := os.ReadFile(examples + name)
	must.Succeed(t, err)
	text := string(data)
	if strings.Contains(text, "insecure_skip_verify") {
		t.Fatalf("%s mentions insecure_skip_verify", name)
	}
	for i := 0; i < len(replacements); i += 2 {
		if !strings.Contains(text, replacements[i]) {
			t.Fatalf("%s no longer has %q", name, replacements[i])
		}
	}
	return strings.NewReplacer(replacements...).Replace(text)
}

// followReadme runs the README's commands for a client certificate, and returns the folder with the result.
func followReadme(t *testing.T, c *cluster.Cluster) string {
	t.Helper()
	_, script, _ := strings.Cut(example(t, "README.md", nil), "```sh\n")
	script, _, _ = strings.Cut(script, "```")
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"HOME=" + cmd.Dir, "KUBECONFIG=" + c.Kubeconfig, "PATH=" + filepath.Dir(tools.Must(t, "kubectl")) + ":" + os.Getenv("PATH")}
	if result := gate.RunCommand(t, cmd); result.ExitCode != 0 {
		t.Fatalf("the README's commands failed: %+v", result)
	}
	return cmd.Dir
}

func expectSeries(p *prom.Prometheus) {
	for job, series := range map[string]string{
		"kube-scheduler":          `scheduler_pending_pods{queue="active"}`,
		"kube-controller-manager": `workqueue_adds_total{name="serviceaccount"} > 0`,
		"etcd":                    `etcd_server_has_leader == 1`,
	} {
		p.Await(fmt.Sprintf(`%s and on (job) up{job=%q} == 1`, series, job))
	}
}

func expectDown(t *testing.T, p *prom.Prometheus, reason string) {
	t.Helper()
	gate.Eventually(t, func() error {
		targets, err := p.Targets()
		down := 0
		for _, target := range targets {
			if target.Health == "down" && strings.Contains(target.LastError, reason) {
				down++
			}
		}
		if down != 3 {
			return errors.Join(err, fmt.Errorf("want three targets down with %q, got %+v", reason, targets))
		}
		return nil
	})
}
