// Package monitoring_test tests the chart's alerts, dashboard and
// ServiceMonitors with the real promtool and Prometheus.
package monitoring_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/prom"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const (
	ruleTests  = "testdata/alerts_test.yaml"
	monitoring = "monitoring: {serviceMonitors: {enabled: true}, prometheusRule: {enabled: true}, dashboard: {enabled: true}}"
	nodeIP     = "127.0.0.2"
)

type rule struct{ Alert, Expr string }

func rules(t *testing.T, m chart.Manifests) []rule {
	t.Helper()
	var object struct {
		Spec struct{ Groups []struct{ Rules []rule } }
	}
	m.Decode("PrometheusRule/rbacgate", &object)
	return object.Spec.Groups[0].Rules
}

func TestAlerts(t *testing.T) {
	t.Parallel()
	if result := gate.RunCommand(t, exec.Command(tools.Must(t, "promtool"), "test", "rules", ruleTests)); result.ExitCode != 0 {
		t.Error(result.Stdout, result.Stderr)
	}
	cases, err := os.ReadFile(ruleTests)
	must.Succeed(t, err)
	for _, r := range rules(t, chart.Render(t, monitoring)) {
		if !strings.Contains(string(cases), "- alertname: "+r.Alert+"\n") {
			t.Errorf("%s has no case in which %s fires", ruleTests, r.Alert)
		}
	}
}

func TestPrometheusScrapesTheChartsGates(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{ControllerManager: true, Scheduler: true})
	h := c.T(t)
	// The approver is here only for its metrics.
	approver := chart.Install(t, c, chart.Cluster)
	approver.StartApprover()
	release := chart.Install(t, c, chart.Own+"signer: {allowedCIDRs: [127.0.0.0/8]}\ndaemonSets: {extraArgs: [--token-cache-ttl=1s]}")
	release.AddNode("cp", nodeIP, true)
	release.StartSigner()
	release.StartGate("DaemonSet/rbacgate-control-plane", "cp", nodeIP)
	scraper := h.ServiceAccount(chart.Namespace, "rbacgate-scraper", cluster.TokenOptions{})

	m := chart.Render(t, chart.Own+monitoring, release.Flags...)
	sidecars := chart.Render(t, chart.Own+monitoring, append(release.Flags, "--set=daemonSets.enabled=false")...)
	release.Bundle()
	release.ScraperCertificate(chart.Namespace)
	scrape := scrapeConfigs{t, c,
		map[string]string{"ServiceMonitor/rbacgate-signer": release.SignerAddress, "ServiceMonitor/rbacgate-approver": approver.ApproverAddress}}
	jobs := slices.Concat(
		scrape.of(m, m.Names("ServiceMonitor"), ""),
		scrape.of(sidecars, []string{"ServiceMonitor/rbacgate"}, "-sidecars"),
		scrape.of(chart.Render(t, chart.Cluster+monitoring), []string{"ServiceMonitor/rbacgate-approver"}, ""),
	)
	p := start(t, jobs)
	for _, query := range []string{
		`scheduler_pending_pods{job="kube-scheduler"}`, `workqueue_depth{job="kube-controller-manager"}`,
		`etcd_server_has_leader{job="kube-etcd"}`, `up{job="kube-proxy"} == 1`, `rbacgate_build_info{job="rbacgate"}`,
		`count(rbacgate_build_info{job="rbacgate-sidecars"}) == 3`, `rbacgate_signer_ready == 1`, `rbacgate_approver_ready == 1`,
	} {
		p.Await(query)
	}
	if tokens, access := h.Reviews("system:serviceaccount:" + chart.Namespace + ":rbacgate-control-plane"); tokens+access > 0 {
		t.Errorf("the certificate's scrapes cost %d TokenReviews and %d SubjectAccessReviews", tokens, access)
	}

	// The panels and alerts about reviews need a scraper with a token.
	h.Kubectl("create", "secret", "generic", "mine", "--namespace="+chart.Namespace, "--from-literal=token="+scraper.Token)
	withToken := chart.Render(t, chart.Own+monitoring, append(release.Flags, "--set=monitoring.serviceMonitors.tokenSecret=mine")...)
	start(t, scrape.of(withToken, []string{"ServiceMonitor/rbacgate-etcd"}, "")).Await(`up == 1`)
	for _, query := range dashboardQueries(t, m) {
		p.Await("(" + query + ") > -Inf") // NaN is no data either
	}

	// Without its last rule, for paths, the gate is refused by the components.
	h.Kubectl("patch", "clusterrole", "rbacgate-gate", "--type=json", `--patch=[{"op": "remove", "path": "/rules/5"}]`)
	p.Await(`rbacgate_requests_total{decision="allowed", code="403"}`)

	// What an alert reads must exist with those labels, some of it only once the API server is gone.
	c.StopAPIServer()
	selector := regexp.MustCompile(`\b(up|rbacgate_\w+)(\{[^}]*\})?`)
	for _, r := range rules(t, m) {
		for _, series := range selector.FindAllString(r.Expr, -1) {
			// This gate has its certificate, and a scraper that verifies sees no other kind.
			p.Await(strings.Replace(series, `source="self-signed"`, `source="csr"`, 1))
		}
	}
	p.Await(`rate(rbacgate_cache_lookups_total{job="rbacgate", result="grace"}[1m]) > 0`)
	p.Await(`rate(rbacgate_reviews_total{job="rbacgate", result="error"}[1m]) > 0`)
}

func start(t *testing.T, jobs []any) *prom.Prometheus {
	t.Helper()
	config, err := json.Marshal(map[string]any{"global": map[string]string{"scrape_interval": "2s"}, "scrape_configs": jobs})
	must.Succeed(t, err)
	return prom.Start(t, string(config))
}

// scrapeConfigs does the Prometheus operator's part, for pods that are all on one node.
type scrapeConfigs struct {
	t *testing.T
	c *cluster.Cluster
	// plain has the address for each monitor that uses no TLS.
	plain map[string]string
}

// file writes a key of a Secret or ConfigMap beside the monitors to a file.
func (s scrapeConfigs) file(kind, name, key string) string {
	s.t.Helper()
	template := fmt.Sprintf("index .data %q", key)
	if kind == "secret" {
		template += " | base64decode"
	}
	return pki.TempFile(s.t, key, s.c.T(s.t).Kubectl("get", kind, name, "--namespace="+chart.Namespace, "--output=go-template={{"+template+"}}"))
}

func (s scrapeConfigs) of(m chart.Manifests, monitors []string, suffix string) []any {
	var jobs []any
	for _, name := range monitors {
		var monitor chart.Monitor
		m.Decode(name, &monitor)
		endpoint := monitor.Spec.Endpoints[0]
		job := map[string]any{"job_name": endpoint.Relabelings[0].Replacement + suffix, "metrics_path": endpoint.Path}
		targets := []string{s.plain[name]}
		if endpoint.Scheme == "https" {
			targets = nil
			for _, service := range m.Selected(monitor) {
				targets = append(targets, net.JoinHostPort(nodeIP, service.Spec.Ports[0].TargetPort.String()))
			}
			ca, cert, key := endpoint.TLSConfig.CA.ConfigMap, endpoint.TLSConfig.Cert.Secret, endpoint.TLSConfig.KeySecret
			tls := map[string]string{"ca_file": s.file("configmap", ca.Name, ca.Key)}
			if cert.Name != "" {
				tls["cert_file"], tls["key_file"] = s.file("secret", cert.Name, cert.Key), s.file("secret", key.Name, key.Key)
			}
			if token := endpoint.Authorization.Credentials; token.Name != "" {
				job["bearer_token_file"] = s.file("secret", token.Name, token.Key)
			}
			job["scheme"], job["tls_config"] = "https", tls
		}
		job["static_configs"] = []any{map[string]any{"targets": targets}}
		jobs = append(jobs, job)
	}
	return jobs
}

// dashboardQueries returns every query of the panels and variables, as Grafana would send it.
func dashboardQueries(t *testing.T, m chart.Manifests) []string {
	t.Helper()
	var configMap corev1.ConfigMap
	m.Decode("ConfigMap/rbacgate-dashboard", &configMap)
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	if err := json.Unmarshal([]byte(configMap.Data["rbacgate.json"]), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("the dashboard has no panels: %v", err)
	}
	fill := strings.NewReplacer("$job", "rbacgate", "$instance", ".+", "$__rate_interval", "1m").Replace
	labelValues := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	var queries []string
	for _, variable := range dashboard.Templating.List {
		if match := labelValues.FindStringSubmatch(fill(variable.Query)); match != nil {
			queries = append(queries, fmt.Sprintf("count by (%s) (%s) unless count by () (%[2]s)", match[2], match[1]))
		} else if variable.Type == "query" {
			t.Errorf("cannot run the variable's query %s", variable.Query)
		}
	}
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, fill(target.Expr))
		}
	}
	return queries
}
