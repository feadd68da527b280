// Package lifecycle_test takes real kubeadm nodes through upgrades and a change of
// CA, while a Prometheus on a second host scrapes them. The tests run one after
// the other, so that there is one kubelet at a time.
package lifecycle_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/node"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/prom"
)

const (
	scheduler         = "kube-scheduler"
	controllerManager = "kube-controller-manager"
	etcd              = "etcd"
	apiServer         = "kube-apiserver"
	kubeProxy         = "kube-proxy"

	namespace      = "--namespace=" + chart.Namespace
	scrapeInterval = 3 * time.Second
)

func ports() map[string]string {
	return map[string]string{scheduler: "10259", controllerManager: "10257", etcd: "2381", kubeProxy: "10249"}
}

// cluster is a node and its scraper.
type cluster struct {
	*node.Node
	t          *testing.T
	authority  string
	sidecars   string // the value of install's --components
	caFile     string // what the scraper trusts
	prometheus *prom.Prometheus
}

func newCluster(t *testing.T, version, authority string) *cluster {
	n := node.NewAt(t, version, node.IPv4)
	n.Init("")
	n.Await("kubectl", "create", "serviceaccount", "prometheus")
	n.Run("kubectl", "create", "clusterrolebinding", "prometheus", "--clusterrole=rbacgate-metrics-reader", "--serviceaccount=default:prometheus")
	c := &cluster{Node: n, t: t, authority: authority, caFile: pki.TempFile(t, "ca.crt", n.Read(node.CAFile))}
	token := strings.TrimSpace(n.Run("kubectl", "create", "token", "prometheus", "--duration=2h"))
	config := fmt.Appendf(nil, "global: {scrape_interval: %s}\nscrape_configs:\n", scrapeInterval)
	for component, port := range ports() {
		config = fmt.Appendf(config, "- {job_name: %s, scheme: https, tls_config: {ca_file: %q}, authorization: {credentials: %q}, static_configs: [{targets: ['%s:%s']}]}\n",
			component, c.caFile, token, node.IPv4, port)
	}
	c.prometheus = prom.Start(t, string(config), n.Peer()...)
	return c
}

// step runs one part of the story, and logs the scrapes that it cost. After a
// failure the story goes on, since a node takes minutes to get this far.
func (c *cluster) step(name string, part func(*cluster)) {
	c.t.Helper()
	c.t.Run(name, func(t *testing.T) {
		own := *c
		own.t, own.Node = t, c.T(t)
		defer func(start time.Time) {
			if t.Failed() {
				own.ShowLogs()
			}
			t.Logf("failed scrapes, at one in %s: %v", scrapeInterval, own.failedScrapes(start))
		}(time.Now())
		part(&own)
	})
}

// failedScrapes counts them for each component that was scraped since start.
func (c *cluster) failedScrapes(start time.Time) map[string]int {
	c.t.Helper()
	result, err := c.prometheus.Query(fmt.Sprintf("count_over_time(up[%[1]dms]) - sum_over_time(up[%[1]dms])", time.Since(start).Milliseconds()+1))
	c.must(err)
	failed := map[string]int{}
	for _, sample := range result {
		failed[string(sample.Metric["job"])] = int(sample.Value)
	}
	return failed
}

// losesNoScrape returns a function that fails the test if a scrape of these components has failed since this call.
func (c *cluster) losesNoScrape(components ...string) (check func()) {
	start := time.Now()
	return func() {
		c.t.Helper()
		failed := c.failedScrapes(start)
		for _, component := range components {
			if count, scraped := failed[component]; count > 0 || !scraped {
				c.t.Errorf("%s: %d scrapes failed; scraped at all: %t", component, count, scraped)
			}
		}
	}
}

// awaitScrapes waits for a good scrape of each component that starts after this
// call. That can rest on a cached review, so `rbacgate check` must pass too, which has a new token.
func (c *cluster) awaitScrapes() {
	c.t.Helper()
	query := fmt.Sprintf("count(up == 1 and timestamp(up) > %f) == %d", float64(time.Now().UnixMilli())/1000, len(ports()))
	c.Eventually(func() error {
		if result, err := c.prometheus.Query(query); err != nil || len(result) > 0 {
			return err
		}
		targets, err := c.prometheus.Targets()
		return errors.Join(fmt.Errorf("not all are up: %+v", targets), err)
	})
	c.Eventually(func() error {
		report, err := c.TryOnPeer("rbacgate", "check", "--kubeconfig="+c.Path("/etc/kubernetes/admin.conf"), "--service-account=default/prometheus")
		for _, port := range ports() {
			if err == nil && !strings.Contains(report, node.IPv4+":"+port) {
				err = fmt.Errorf("check did not find port %s:\n%s", port, report)
			}
		}
		return err
	})
}

// awaitStatus waits until curl, on the second host, gets that status. It verifies no certificate.
func (c *cluster) awaitStatus(want, port, path string, flags ...string) {
	c.t.Helper()
	c.Eventually(func() error {
		got, err := c.TryOnPeer(append([]string{
			"curl", "--silent", "--show-error", "--max-time", "20", "--insecure", "--output", "/dev/null", "--write-out", "%{http_code}",
			"https://" + node.IPv4 + ":" + port + path,
		}, flags...)...)
		if got != want {
			return errors.Join(fmt.Errorf("%s on port %s gave status %s, not %s", path, port, got, want), err)
		}
		return nil
	})
}

// trust replaces the scraper's CAs. Prometheus then opens new connections.
func (c *cluster) trust(bundle string) { c.must(pki.WriteFile(c.caFile, []byte(bundle))) }

// ownCA waits until the signer has published its CA.
func (c *cluster) ownCA() string {
	c.t.Helper()
	return c.Await("sh", "-c", `kubectl get "$0" configmap/rbacgate-ca --output='jsonpath={.data.ca\.crt}' | grep .`, namespace)
}

// install runs this build's install for the node's sidecars.
func (c *cluster) install(flags ...string) string {
	c.t.Helper()
	output := c.Run(append([]string{"rbacgate", "install", "--image=" + node.GateImage, "--components=" + c.sidecars}, flags...)...)
	c.t.Log(output)
	return output
}

// awaitRollout waits for the DaemonSets, and the approver or the signer.
func (c *cluster) awaitRollout() {
	c.t.Helper()
	c.Await("kubectl", "rollout", "status", namespace, "--timeout=20s", "daemonsets,deployments")
}

// keepsRunning returns a function that fails the test if a process of rbacgate,
// known by one of its arguments, has stopped or restarted since this call.
func (c *cluster) keepsRunning(args ...string) (check func()) {
	before := map[string]string{}
	for _, arg := range args {
		before[arg] = c.PID("rbacgate", arg)
	}
	return func() {
		c.t.Helper()
		for arg, pid := range before {
			if now := c.PID("rbacgate", arg); now != pid || now == "" {
				c.t.Errorf("rbacgate %s was process %q, and is now %q", arg, pid, now)
			}
		}
	}
}

// restart kills programs, and waits until the kubelet or the node has started them again.
func (c *cluster) restart(programs ...string) {
	c.t.Helper()
	c.awaitRestart(programs, func() {
		for _, program := range programs {
			c.Kill(program)
		}
	})
}

// edit replaces texts in a component's manifest, given as old and new in turn, and waits for its restart.
func (c *cluster) edit(component string, replacements ...string) {
	c.t.Helper()
	path := "/etc/kubernetes/manifests/" + component + ".yaml"
	c.awaitRestart([]string{component}, func() { c.Write(path, strings.NewReplacer(replacements...).Replace(c.Read(path))) })
}

func (c *cluster) awaitRestart(programs []string, cause func()) {
	c.t.Helper()
	before := map[string]string{}
	for _, program := range programs {
		before[program] = c.PID(program)
	}
	cause()
	c.Eventually(func() error {
		for program, old := range before {
			if pid := c.PID(program); pid == "" || pid == old {
				return fmt.Errorf("%s has not restarted", program)
			}
		}
		return nil
	})
}

func (c *cluster) must(err error) {
	c.t.Helper()
	must.Succeed(c.t, err)
}

func (c *cluster) wantText(text string, parts ...string) {
	c.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			c.t.Errorf("no %q in:\n%s", part, text)
		}
	}
}
