// Package chart_test tests deploy/chart and what is rendered from it, with the
// real helm and the real API server.
package chart_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const (
	controlPlane = "DaemonSet/rbacgate-control-plane"
	workers      = "DaemonSet/rbacgate-workers"
	approver     = "Deployment/rbacgate-approver"
	nodeReader   = "ClusterRole/rbacgate-node-reader ClusterRoleBinding/rbacgate-node-reader"
	signer       = "Deployment/rbacgate-signer"
)

// everything sets each value that adds to what the authority cluster renders.
const everything = `
createNamespace: true
priorityClassName: system-node-critical
image: {repository: "registry.example:5000/rbacgate", tag: "1.0", pullSecrets: [registry]}
daemonSets:
  auditLog: true
  extraArgs: [--log-format=json]
  workers: {nodeSelector: {pool: general}}
certificates: {authority: cluster, servingDNSName: metrics.example, lifetime: 48h}
approver:
  allowedCIDRs: [10.0.0.0/16, "fd00::/64"]
  deniedCIDRs: [10.0.0.100/32]
  allowedDNSNames: ["{node}.example"]
monitoring:
  labels: {release: stack}
  serviceMonitors: {enabled: true, interval: 1m, tokenSecret: prometheus-token}
  prometheusRule: {enabled: true}
  dashboard: {enabled: true}
`

// endpoints has one for each kind of node. The last has a name that YAML would take for a boolean.
const endpoints = `
endpoints:
- {name: containerd, port: 1338, path: /v1/metrics}
- {name: kube-vip, port: 2112, nodes: control-plane}
- {name: "no", port: 9100, nodes: workers}
`

// shipped reads a plain manifest.
func shipped(t *testing.T, name string) chart.Manifests {
	t.Helper()
	return chart.Parse(t, gate.Result{Stdout: must.Read(t, chart.Path(t, name))})
}

func TestPoliciesComeFirstInPlainManifests(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"own-ca.yaml", "signer.yaml", "daemonset.yaml", "static-pods.yaml"} {
		kinds := regexp.MustCompile(`(?m)^kind: .*`).FindAllString(shipped(t, name).Text, -1)
		policy := func(kind string) bool { return strings.HasPrefix(kind, "kind: ValidatingAdmissionPolicy") }
		if i := slices.Index(kinds, "kind: Namespace"); i < 2 || slices.ContainsFunc(kinds[i:], policy) {
			t.Errorf("%s has %q, want the policies and then the Namespace first", name, kinds)
		}
	}
}

func TestPlainManifestsAreCurrent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cmd := exec.Command(chart.Path(t, "render.sh"), dir)
	cmd.Env = []string{"HELM=" + tools.Must(t, "helm"), "HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}
	if result := gate.RunCommand(t, cmd); result.ExitCode != 0 {
		t.Fatal(result.Stderr)
	}
	for _, name := range []string{
		"own-ca.yaml", "signer.yaml", "monitors.yaml", "daemonset.yaml", "static-pods.yaml",
		"kube-prometheus/rbacgate.yaml", "prometheus-community/kube-prometheus-stack-exporters.yaml",
	} {
		if must.Read(t, filepath.Join(dir, name)) != must.Read(t, chart.Path(t, name)) {
			t.Errorf("deploy/%s differs from the chart; run make manifests", name)
		}
	}
}

func TestLint(t *testing.T) {
	t.Parallel()
	if result := chart.Helm(t, "lint", "--strict", chart.Path(t, "chart")); result.ExitCode != 0 {
		t.Error(result.Stdout, result.Stderr)
	}
}

func TestBadValuesAreRefused(t *testing.T) {
	t.Parallel()
	for values, key := range map[string]string{
		`daemonset: {enabled: false}`:                                                                   "daemonset",
		`daemonSets: {auditLog: /var/log/audit}`:                                                        "auditLog",
		`approver: {allowedCidrs: [10.0.0.0/8]}`:                                                        "allowedCidrs",
		`approver: {allowedCIDRs: 10.0.0.0/8}`:                                                          "allowedCIDRs",
		`approver: {allowedCIDRs: [10.0.0.1]}`:                                                          "allowedCIDRs",
		`approver: {allowedCIDRs: [10.0.0.256/24]}`:                                                     "allowedCIDRs",
		`approver: {deniedCIDRs: ["10.0.0.0/8,0.0.0.0/0"]}`:                                             "deniedCIDRs",
		`approver: {allowedDNSNames: ["*.example"]}`:                                                    "allowedDNSNames",
		`approver: {enabled: "false"}`:                                                                  "enabled",
		`presets: {kubelet: {enabled: true, port: 10250}}`:                                              "kubelet",
		`presets: {etcd: {port: 70000}}`:                                                                "port",
		`presets: {etcd: {port: 10259}}`:                                                                "presets.etcd.port has the same port",
		`endpoints: [{name: a, port: 2381}]`:                                                            "endpoints[0].port=2381: presets.etcd.port has the same",
		`endpoints: [{name: a, port: 9100}, {name: a, port: 9101}]`:                                     "endpoints[1].name=a: that name is taken",
		`endpoints: [{name: signer, port: 9100}]`:                                                       "name=signer: that name is taken",
		`endpoints: [{name: a, port: 9100, path: "/a,etcd"}]`:                                           "path",
		`endpoints: [{name: a, port: 9100, path: /a/../b}]`:                                             "path",
		`endpoints: [{name: a, port: 9100, nodes: worker}]`:                                             "nodes",
		`authorizeBy: name`:                                                                             "authorizeBy",
		`{endpoints: [{name: a, port: 9100}], daemonSets: {enabled: false}}`:                            "only the DaemonSets serve these",
		`{endpoints: [{name: a, port: 9100, nodes: workers}], daemonSets: {workers: {enabled: false}}}`: "those have no gate",
		`daemonSets: {port: 2381}`:                                                                      "daemonSets.port has the same port",
		`daemonSets: {controlPlane: {outageGrace: 15}}`:                                                 "outageGrace",
		`daemonSets: {extraArgs: [log-format=json]}`:                                                    "extraArgs",
		`certificates: {lifetime: 30d}`:                                                                 "lifetime",
		`certificates: {servingSignerName: 'a.b/c" || true'}`:                                           "servingSignerName",
		`certificates: {servingDNSName: "a.example,10.96.0.1"}`:                                         "servingDNSName",
		`certificates: {authority: Own}`:                                                                "authority",
		`certificates: {authority: own, servingSignerName: a.b/c}`:                                      "remove one of the two",
		`approver: {allowedCIDRs: [10.0.0.0/8]}`:                                                        "certificates.authority is not set",
		`approver: {enabled: false}`:                                                                    "certificates.authority is not set",
		`certificates: {clientSignerName: a.b/c}`:                                                       "certificates.authority is not set",
		`signer: null`:                                      "signer",
		`signer: {replicas: 0}`:                             "replicas",
		`signer: {affinity: {nodeAfinity: {}}}`:             "nodeAfinity",
		`daemonSets: {workers: {cacheTTL: {tokens: 1m}}}`:   "tokens",
		`monitoring: {readers: [{name: prometheus}]}`:       "namespace",
		`enabled: false`:                                    "condition: rbacgate.enabled",
		`image: {tag: 1.10}`:                                "tag",
		`approver: {resources: {limits: {memory: "1 Gi"}}}`: "memory",
		`image: {repository: ""}`:                           "repository",
		`monitoring: {serviceMonitors: {interval: often}}`:  "interval",
		`presets: {etcd: {enabled: false}, kube-proxy: {enabled: false}, kube-scheduler: {enabled: false}, kube-controller-manager: {enabled: false}}`: "all are off",
	} {
		t.Run(key, func(t *testing.T) {
			t.Parallel()
			if result := chart.Template(t, values); result.ExitCode == 0 || !strings.Contains(result.Stderr, key) {
				t.Errorf("%s: exit code %d, want a refusal naming %q: %s", values, result.ExitCode, key, result.Stderr)
			}
		})
	}
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

func TestTogglesAddAndRemoveObjects(t *testing.T) {
	t.Parallel()
	standard := chart.Render(t, chart.Cluster).Names()
	const services = "Service/rbacgate Service/rbacgate-approver Service/rbacgate-etcd Service/rbacgate-kube-controller-manager Service/rbacgate-kube-proxy Service/rbacgate-kube-scheduler"
	const ofComponents = "Service/kube-system/rbacgate-etcd Service/kube-system/rbacgate-kube-controller-manager Service/kube-system/rbacgate-kube-proxy Service/kube-system/rbacgate-kube-scheduler "
	const discovery = "Role/rbacgate-discovery "
	monitors := services + " " + strings.ReplaceAll(services, "Service/", "ServiceMonitor/")
	for set, want := range map[string]struct{ added, removed string }{
		"createNamespace=true":             {added: "Namespace/rbacgate-system"},
		"daemonSets.enabled=false":         {removed: nodeReader + " " + controlPlane + " " + workers + " ServiceAccount/rbacgate"},
		"daemonSets.externalIPs=true":      {removed: nodeReader},
		"daemonSets.workers.enabled=false": {removed: workers},
		"presets.kube-proxy.enabled=false": {removed: workers},
		"approver.enabled=false": {removed: "ClusterRole/rbacgate-approver ClusterRoleBinding/rbacgate-approver " + approver +
			" Role/rbacgate-approver RoleBinding/rbacgate-approver ServiceAccount/rbacgate-approver" +
			" ValidatingAdmissionPolicy/rbacgate-approver ValidatingAdmissionPolicyBinding/rbacgate-approver"},
		"monitoring.services.enabled=true":                                                    {added: discovery + ofComponents + services},
		"monitoring.serviceMonitors.enabled=true":                                             {added: discovery + "Secret/rbacgate-scraper " + monitors},
		"monitoring.serviceMonitors.enabled=true,monitoring.serviceMonitors.tokenSecret=mine": {added: discovery + monitors},
		"flowSchema.enabled=true":                                                             {added: "FlowSchema/rbacgate"},
		"approver.replicas=2":                                                                 {added: "PodDisruptionBudget/rbacgate-approver"},
		"monitoring.prometheusRule.enabled=true":                                              {added: "PrometheusRule/rbacgate"},
		"monitoring.dashboard.enabled=true":                                                   {added: "ConfigMap/rbacgate-dashboard"},
	} {
		t.Run(set, func(t *testing.T) {
			t.Parallel()
			names := chart.Render(t, chart.Cluster, "--set="+set).Names()
			added, removed := strings.Join(without(names, standard), " "), strings.Join(without(standard, names), " ")
			if added != want.added || removed != want.removed {
				t.Errorf("added %q and removed %q, want %+v", added, removed, want)
			}
		})
	}
}

func TestOwnCAWithoutDaemonSetsOrSecret(t *testing.T) {
	t.Parallel()
	standard := chart.Render(t, chart.Own).Names()
	for set, want := range map[string]string{
		"signer.createSecret=false":        "Secret/rbacgate-ca",
		"approver.enabled=false":           "",
		"daemonSets.workers.enabled=false": "ClusterRoleBinding/rbacgate-workers " + workers + " ServiceAccount/rbacgate-workers",
		"daemonSets.enabled=false": "ClusterRole/rbacgate-node-reader ClusterRoleBinding/rbacgate-control-plane ClusterRoleBinding/rbacgate-node-reader " +
			"ClusterRoleBinding/rbacgate-workers " + controlPlane + " " + workers +
			" ServiceAccount/rbacgate-control-plane ServiceAccount/rbacgate-workers",
	} {
		names := chart.Render(t, chart.Own, "--set="+set).Names()
		if added, removed := without(names, standard), strings.Join(without(standard, names), " "); len(added) > 0 || removed != want {
			t.Errorf("%s adds %q and removes %q, want it to remove %q", set, added, removed, want)
		}
	}
}

func TestValuesBecomeFlags(t *testing.T) {
	t.Parallel()
	const trusted = "--trusted-service-accounts=rbacgate-system/rbacgate"
	for _, c := range []struct {
		name, values, workload string
		has, lacks             []string
	}{
		{"control plane", "", controlPlane, []string{"--preset=etcd:2381", "--preset=kube-controller-manager:10257", "--preset=kube-proxy:10249",
			"--preset=kube-scheduler:10259", "--outage-grace=15m"}, []string{"--serving-sans", "--audit-"}},
		{"workers", "", workers, []string{"--preset=kube-proxy:10249"}, []string{"--preset=etcd", "--preset=kube-s", "--preset=kube-c", "--outage-grace"}},
		{"presets", "presets: {etcd: {enabled: false}, kube-scheduler: {port: 20259}}", controlPlane, []string{"--preset=kube-scheduler:20259"}, []string{"--preset=etcd"}},
		{"endpoints of the control plane", endpoints, controlPlane, []string{"--preset=local:1338/v1/metrics", "--preset=local:2112"}, []string{"--preset=local:9100", "--authorize-"}},
		{"endpoints of workers", endpoints + "presets: {kube-proxy: {enabled: false}}\nauthorizeBy: component", workers,
			[]string{"--preset=local:1338/v1/metrics", "--preset=local:9100", "--authorize-presets-by=component"}, []string{"--preset=local:2112", "--preset=kube-"}},
		{"gate settings", everything, workers, []string{"--serving-sans=metrics.example", "--certificate-lifetime=48h", "--log-format=json", "--audit-log-path=-"}, nil},
		{"caches", tuned, workers, []string{"--token-cache-ttl=5m", "--authorized-cache-ttl=4m", "--unauthorized-cache-ttl=3s"}, nil},
		{"own CA", chart.Own, controlPlane, []string{"--serving-signer-name=" + ownSigner, "--signer-namespace=rbacgate-system"}, []string{"--rotate-certificates", "--client-"}},
		{"the cluster's CA", chart.Cluster, controlPlane, []string{"--rotate-certificates"}, []string{"--signer-namespace"}},
		{"the scraper's Secret", "monitoring: {namespace: metrics}", signer, []string{"--scraper-secret=metrics/rbacgate-scraper-tls"}, nil},
		{"signer", chart.Own + "approver: {allowedCIDRs: [10.0.0.0/16]}", signer, []string{"--namespace=rbacgate-system",
			"--trusted-service-accounts=rbacgate-system/rbacgate-control-plane,rbacgate-system/rbacgate-workers"}, []string{"--allowed-"}},
		{"signer of sidecars", chart.Own + "daemonSets: {enabled: false}", signer, nil, []string{"--trusted-"}},
		{"signer settings", "certificates: {authority: own, servingDNSName: metrics.example}\nsigner: {deniedCIDRs: [10.0.0.1/32]}", signer,
			[]string{"--allowed-dns-names=metrics.example", "--denied-cidrs=10.0.0.1/32"}, nil},
		{"approver", chart.Cluster, approver, []string{trusted}, []string{"--allowed-", "--denied-"}},
		{"approver of sidecars", chart.Cluster + "daemonSets: {enabled: false}", approver, nil, []string{"--trusted-"}},
		{"approver settings", everything, approver, []string{"--allowed-cidrs=10.0.0.0/16,fd00::/64", "--denied-cidrs=10.0.0.100/32",
			"--allowed-dns-names={node}.example,metrics.example", "--max-lifetime=48h"}, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			args := chart.Render(t, c.values).Pod(c.workload).Spec.Containers[0].Args
			if missing := without(c.has, args); len(missing) > 0 {
				t.Errorf("%q lacks %q", args, missing)
			}
			for _, prefix := range c.lacks {
				if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, prefix) }) {
					t.Errorf("%q has %s", args, prefix)
				}
			}
		})
	}
}

func TestValuesStayText(t *testing.T) {
	t.Parallel()
	const text = "a: b # {{ fail }} \"'\\\n---\nkind: Secret\u2028é"
	const inYAML = `"a: b # {{ fail }} \"'\\\n---\nkind: Secret\u2028é"`
	m := chart.Render(t, strings.NewReplacer("TEXT", inYAML, "FLAG", `"--`+inYAML[1:]).Replace(`
createNamespace: true
priorityClassName: "no"
image: {repository: "*a:", tag: "010", pullSecrets: ["null"]}
daemonSets: {extraArgs: [FLAG], workers: {nodeSelector: {TEXT: TEXT}, podLabels: {TEXT: TEXT}, podAnnotations: {TEXT: TEXT}}}
approver: {extraArgs: [FLAG]}
certificates: {authority: cluster, servingDNSName: "1e3"}
monitoring: {labels: {TEXT: TEXT}, serviceMonitors: {enabled: true, tokenSecret: "true"}}
`), "--namespace=123")

	for _, workload := range []string{workers, approver} {
		pod := m.Pod(workload)
		c := pod.Spec.Containers[0]
		got := []string{pod.Namespace, pod.Spec.PriorityClassName, pod.Spec.ImagePullSecrets[0].Name, c.Image, c.Args[len(c.Args)-1]}
		if want := []string{"123", "no", "null", "*a::010", "--" + text}; !slices.Equal(got, want) {
			t.Errorf("%s has %q, want %q", workload, got, want)
		}
	}
	var monitor chart.Monitor
	m.Decode("ServiceMonitor/rbacgate", &monitor)
	endpoint := monitor.Spec.Endpoints[0]
	pod := m.Pod(workers)
	got := []string{pod.Labels[text], pod.Annotations[text], pod.Spec.NodeSelector[text], monitor.Metadata.Labels[text], endpoint.TLSConfig.ServerName, endpoint.Authorization.Credentials.Name}
	if want := []string{text, text, text, text, "1e3", "true"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestValuesFileAsEditorsSaveIt(t *testing.T) {
	t.Parallel()
	saved := "\ufeff---\r\n# ours\r\n" + strings.ReplaceAll(everything, "\n", "\r\n")
	if chart.Render(t, saved).Text != chart.Render(t, everything).Text {
		t.Error("a byte order mark, a comment and CRLF change the manifests")
	}
}
