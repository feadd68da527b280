// Package kubeadm_test installs the gate on real kubeadm nodes, in each way that
// the docs describe. Every test has a node of its own and tells one story on it.
package kubeadm_test

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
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

	image   = "--image=" + node.GateImage
	scraper = "default/prometheus"

	handEdit = "    # for the audit\n    - --v=1\n"
)

// target is a component's port, and a metric that only it has.
type target struct{ port, metric string }

func targets() map[string]target {
	return map[string]target{
		scheduler:         {"10259", "scheduler_pending_pods"},
		controllerManager: {"10257", "node_collector_zone_size"},
		etcd:              {"2381", "etcd_server_has_leader"},
		kubeProxy:         {"10249", "kubeproxy_sync_proxy_rules_last_timestamp_seconds"},
	}
}

func manifestPath(component string) string { return "/etc/kubernetes/manifests/" + component + ".yaml" }

// withHandEdit adds a flag and a comment to the end of the component's command.
func withHandEdit(manifest string) string {
	return strings.Replace(manifest, "    image:", handEdit+"    image:", 1)
}

// cluster is a node, with what a scraper on the second host has been given.
type cluster struct {
	*node.Node
	t                 *testing.T
	account           string // namespace/name
	caFile, tokenFile string
	certFile, keyFile string // if set, Prometheus shows these and sends no token
	prometheus        *prom.Prometheus
	tutorialBin       string // what buildAsInTutorial made
}

// newCluster sets the node up with kubeadm, and Prometheus to scrape the
// components on each of its addresses.
func newCluster(t *testing.T, n *node.Node, patches string, components ...string) *cluster {
	n.Init(patches)
	n.Await("kubectl", "create", "serviceaccount", "prometheus")
	n.Run("kubectl", "create", "clusterrolebinding", "prometheus", "--clusterrole=rbacgate-metrics-reader", "--serviceaccount=default:prometheus")
	c := &cluster{
		Node: n, t: t, account: scraper,
		caFile:    pki.TempFile(t, "ca.crt", n.Read(node.CAFile)),
		tokenFile: pki.TempFile(t, "token", n.Run("kubectl", "create", "token", "prometheus", "--duration=2h")),
	}
	c.startPrometheus(components...)
	return c
}

func (c *cluster) startPrometheus(components ...string) {
	jobs := []string{c.job("etcd-gate", etcd, "/metrics/rbacgate")}
	for _, component := range components {
		jobs = append(jobs, c.job(component, component, "/metrics"))
	}
	c.prometheus = prom.Start(c.t, "global: {scrape_interval: 5s}\nscrape_configs:\n"+strings.Join(jobs, ""), c.Peer()...)
}

func (c *cluster) job(name, component, path string) string {
	var addresses []string
	for _, address := range c.Addresses {
		addresses = append(addresses, fmt.Sprintf("%q", net.JoinHostPort(address, targets()[component].port)))
	}
	credential := fmt.Sprintf("authorization: {credentials_file: %q}", c.tokenFile)
	if c.certFile != "" {
		credential = ""
	}
	return fmt.Sprintf(`- job_name: %s
  scheme: https
  metrics_path: %s
  tls_config: {ca_file: %q, cert_file: %q, key_file: %q}
  %s
  static_configs: [{targets: [%s]}]
`, name, path, c.caFile, c.certFile, c.keyFile, credential, strings.Join(addresses, ", "))
}

// step runs one part of the story, and ends the story if it fails.
func (c *cluster) step(name string, part func(*cluster)) {
	c.t.Helper()
	if !c.run(name, part) {
		c.t.FailNow()
	}
}

// slowStep is a step that -short leaves out. `make e2e-lifecycle` runs it.
func (c *cluster) slowStep(name string, part func(*cluster)) {
	c.t.Helper()
	if !testing.Short() {
		c.step(name, part)
	}
}

// aside runs a part that the rest of the story does not need. If it fails, the
// logs are shown now, while its pods are there.
func (c *cluster) aside(name string, part func(*cluster)) {
	c.t.Helper()
	if !c.run(name, part) {
		c.ShowLogs()
	}
}

func (c *cluster) run(name string, part func(*cluster)) (passed bool) {
	c.t.Helper()
	return c.t.Run(name, func(t *testing.T) {
		own := *c
		own.t, own.Node = t, c.T(t)
		part(&own)
	})
}

// apply applies a file of deploy/, as shipped.
func (c *cluster) apply(name string) {
	c.t.Helper()
	c.applyText(name, must.Read(c.t, chart.Path(c.t, name)))
}

func (c *cluster) applyText(name, manifests string) {
	c.t.Helper()
	c.Write("/run/"+name, manifests)
	c.Run("kubectl", "apply", "--filename=/run/"+name)
}

// awaitMirrorPod waits until the API server shows the component with handEdit.
// kubeadm tells a new pod from the old by the mirror pod, so that must be up to date.
func (c *cluster) awaitMirrorPod(component string) {
	c.t.Helper()
	c.Await("sh", "-c", `kubectl get --namespace=kube-system --output=yaml "$0" | grep -e --v=1`, "pod/"+component+"-"+node.Name)
}

func (c *cluster) awaitQuery(query string) {
	c.t.Helper()
	c.Eventually(func() error {
		if result, err := c.prometheus.Query(query); err != nil || len(result) > 0 {
			return err
		}
		targets, err := c.prometheus.Targets()
		return errors.Join(fmt.Errorf("%s has no result; targets: %+v", query, targets), err)
	})
}

// awaitScrapes waits until Prometheus gets each component's own metrics, on
// every address, from a scrape that starts after this call.
func (c *cluster) awaitScrapes(components ...string) {
	c.t.Helper()
	now := float64(time.Now().UnixMilli()) / 1000
	for _, component := range components {
		c.awaitQuery(fmt.Sprintf(`count(up{job=%[1]q} == 1 and on(instance) timestamp(%[2]s{job=%[1]q}) > %[3]f) == %[4]d`,
			component, targets()[component].metric, now, len(c.Addresses)))
	}
}

func (c *cluster) url(port, path string) string {
	return "https://" + net.JoinHostPort(c.Addresses[0], port) + path
}

// awaitStatus waits until curl, on the second host, gets that status.
func (c *cluster) awaitStatus(want string, args ...string) {
	c.t.Helper()
	c.Eventually(func() error {
		got, err := c.TryOnPeer(append([]string{
			"curl", "--silent", "--show-error", "--max-time", "20", "--cacert", c.caFile, "--output", "/dev/null", "--write-out", "%{http_code}",
		}, args...)...)
		if got != want {
			return errors.Join(fmt.Errorf("%q gave status %s, not %s", args, got, want), err)
		}
		return nil
	})
}

// undisturbed returns a function that fails the test if any of the components
// has stopped or restarted since this call.
func (c *cluster) undisturbed(components ...string) (check func()) {
	c.t.Helper()
	pids := func() map[string]string {
		found := map[string]string{}
		for _, component := range components {
			found[component] = c.PID(component)
		}
		return found
	}
	before := pids()
	if slices.Contains(slices.Collect(maps.Values(before)), "") {
		c.t.Fatalf("not all are running: %v", before)
	}
	return func() {
		c.t.Helper()
		if after := pids(); !maps.Equal(before, after) {
			c.t.Fatalf("the processes were %v, and are now %v", before, after)
		}
	}
}

// edit changes a manifest by hand, and waits for the component to run with it.
func (c *cluster) edit(component, old, replacement string) {
	c.t.Helper()
	manifest, pid := c.Read(manifestPath(component)), c.PID(component)
	wantText(c.t, manifest, old)
	c.Write(manifestPath(component), strings.Replace(manifest, old, replacement, 1))
	c.awaitRestart(component, pid)
}

func (c *cluster) awaitRestart(component, oldPID string) {
	c.t.Helper()
	c.Eventually(func() error {
		if pid := c.PID(component); pid == "" || pid == oldPID {
			return fmt.Errorf("%s has not restarted", component)
		}
		return nil
	})
}

// etcdOutlivesTheAPIServer stops the API server for longer than any review is cached.
// It comes back with handEdit, which saves a later step a restart.
func etcdOutlivesTheAPIServer(c *cluster) {
	c.awaitScrapes(etcd)
	uncached := strings.TrimSpace(c.Run("kubectl", "create", "token", "prometheus"))
	manifest := c.Read(manifestPath(apiServer))
	c.Run("rm", manifestPath(apiServer))
	c.Eventually(func() error {
		if c.PID(apiServer) != "" {
			return errors.New("the API server still runs")
		}
		return nil
	})
	for _, kind := range []string{"token", "access"} {
		c.awaitQuery(fmt.Sprintf(`rbacgate_cache_lookups_total{job="etcd-gate", kind=%q, result="grace"} > 0`, kind))
	}
	c.awaitScrapes(etcd)
	c.awaitStatus("503", "--header", "Authorization: Bearer "+uncached, c.url("2381", "/metrics"))

	c.Write(manifestPath(apiServer), withHandEdit(manifest))
	c.awaitStatus("200", "--header", "Authorization: Bearer "+uncached, c.url("2381", "/metrics"))
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("no %q in:\n%s", part, text)
		}
	}
}

func wantSame(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got:\n%s\nwant:\n%s", got, want)
	}
}
