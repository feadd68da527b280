// Package endpoints has a real Prometheus scrape a real containerd and a real
// node-exporter, both bound to loopback, through the chart's gate.
package endpoints

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/prom"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const nodeIP = "127.0.0.2"

func TestContainerdAndNodeExporter(t *testing.T) {
	containerd, exporter := proc.FreePort(), proc.FreePort()
	startContainerd(t, containerd)
	gate.StartCommand(t, exec.Command(tools.Must(t, "prometheus-node-exporter"), "--web.listen-address="+proc.Loopback(exporter),
		"--collector.disable-defaults", "--collector.meminfo"))

	c := cluster.New(t, cluster.Options{})
	ports := strings.NewReplacer("1338", fmt.Sprint(containerd), "9100", fmt.Sprint(exporter))
	values := chart.Own + "signer: {allowedCIDRs: [127.0.0.0/8]}\n" + ports.Replace(chart.Documented(t, "install.md", "endpoints:"))
	release := chart.Install(t, c, values)
	release.AddNode("worker", nodeIP, false)
	release.StartSigner()
	g := release.StartGate("DaemonSet/rbacgate-workers", "worker", nodeIP)
	token := c.T(t).ServiceAccount(chart.Namespace, "rbacgate-scraper", cluster.TokenOptions{}).Token

	// The jobs are what the operator would make of the chart's monitors.
	m := chart.Render(t, values+"monitoring: {serviceMonitors: {enabled: true}}")
	config := []byte("global: {scrape_interval: 2s}\nscrape_configs:\n")
	for _, name := range []string{"containerd", "node-exporter"} {
		var monitor chart.Monitor
		m.Decode("ServiceMonitor/rbacgate-"+name, &monitor)
		endpoint := monitor.Spec.Endpoints[0]
		config = fmt.Appendf(config, `- {job_name: %q, scheme: %q, metrics_path: %q, static_configs: [{targets: ["%s:%s"]}],
   authorization: {credentials_file: %q}, tls_config: {ca_file: %q}}
`, endpoint.Relabelings[0].Replacement, endpoint.Scheme, endpoint.Path, nodeIP, &m.Selected(monitor)[0].Spec.Ports[0].TargetPort,
			pki.TempFile(t, "token", token), pki.TempFile(t, "ca.crt", release.Bundle()))
	}
	p := prom.Start(t, string(config))
	p.Await(`count({__name__=~"containerd_.+", job="containerd"}) > 0 and on () up{job="containerd"} == 1`)
	p.Await(`node_memory_MemTotal_bytes{job="node-exporter"} > 0`)

	client := func(token string) *gate.Client {
		client := gate.NewClient(t, gate.ClientOptions{Token: token})
		client.Transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(release.Bundle()))
		return client
	}
	containerdURL, exporterURL := g.URL(fmt.Sprint("local-", containerd)), g.URL(fmt.Sprint("local-", exporter))
	for _, url := range []string{containerdURL + "/v1/metrics", exporterURL + "/metrics"} {
		client("").Expect(url, http.StatusUnauthorized)
		client(c.T(t).Caller().Token).Expect(url, http.StatusForbidden)
	}
	// node-exporter answers on each of these.
	for _, path := range []string{"/", "/healthz", "/debug/pprof/", "/debug%2Fpprof/"} {
		if status := client(token).Get(exporterURL + path).Status; status != http.StatusNotFound && status != http.StatusBadRequest {
			t.Errorf("%s gave %d", path, status)
		}
	}
}

// startContainerd runs one that keeps everything in a folder of the test's.
func startContainerd(t *testing.T, port int) {
	t.Helper()
	config := pki.TempFile(t, "config.toml", fmt.Sprintf(`
version = 2
root = "%[1]s/root"
state = "%[1]s/state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri", "io.containerd.snapshotter.v1.aufs"]
[grpc]
address = "%[1]s/s"
[metrics]
address = %[2]q
`, t.TempDir(), proc.Loopback(port)))
	gate.StartCommand(t, exec.Command(tools.Must(t, "containerd"), "--config="+config))
}
