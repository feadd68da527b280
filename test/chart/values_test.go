package chart_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

// tuned sets what teams set on each workload.
const tuned = `
daemonSets:
  <<: &container
    extraEnv: [{name: HTTPS_PROXY, value: proxy.example}]
    extraVolumes: [{name: more, configMap: {name: more}}]
    extraVolumeMounts: [{name: more, mountPath: /more}]
  controlPlane: &gate
    cacheTTL: {token: 5m, authorized: 4m, unauthorized: 3s}
    <<: &workload
      labels: {team: a, app.kubernetes.io/name: other}
      annotations: {note: b}
      podLabels: {team: c, app.kubernetes.io/component: other}
      podAnnotations: {note: d}
      nodeSelector: {pool: general}
      tolerations: [{key: dedicated, operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions: [{key: zone, operator: In, values: [a]}]
            - matchFields: [{key: metadata.name, operator: In, values: [b]}]
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchLabels: {team: c}}}]
  workers: *gate
signer: {<<: [*workload, *container], replicas: 2}
approver: {<<: [*workload, *container], replicas: 2}
flowSchema: {enabled: true}
`

func TestWorkloadsTakeTheirSettings(t *testing.T) {
	t.Parallel()
	for authority, issuer := range map[string]string{"own": signer, "cluster": approver} {
		set := "--set=certificates.authority=" + authority
		m, standard := chart.Render(t, tuned, set), chart.Render(t, "", set)
		for _, workload := range []string{controlPlane, workers, issuer} {
			var got, plain appsv1.Deployment
			m.Decode(workload, &got)
			standard.Decode(workload, &plain)
			pod := got.Spec.Template
			c := pod.Spec.Containers[0]
			settings := []string{
				got.Labels["team"], got.Annotations["note"], pod.Labels["team"], pod.Annotations["note"], pod.Spec.NodeSelector["pool"],
				pod.Spec.Tolerations[0].Key, pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].TopologyKey,
				c.Env[len(c.Env)-1].Value, c.VolumeMounts[len(c.VolumeMounts)-1].MountPath, pod.Spec.Volumes[len(pod.Spec.Volumes)-1].Name,
			}
			if want := []string{"a", "b", "c", "d", "general", "dedicated", "zone", "proxy.example", "/more", "more"}; !slices.Equal(settings, want) {
				t.Errorf("%s has %q, want %q", workload, settings, want)
			}
			delete(pod.Labels, "team")
			if !reflect.DeepEqual(got.Spec.Selector, plain.Spec.Selector) || !reflect.DeepEqual(pod.Labels, plain.Spec.Selector.MatchLabels) {
				t.Errorf("%s selects %v and has %v, want %v for both", workload, got.Spec.Selector, pod.Labels, plain.Spec.Selector)
			}
			// A node need match only one term, so each must still have all of ours.
			ours, terms := nodeTerms(plain.Spec.Template.Spec)[0].MatchExpressions, nodeTerms(pod.Spec)
			zone := corev1.NodeSelectorRequirement{Key: "zone", Operator: "In", Values: []string{"a"}}
			if len(terms) != 2 || !reflect.DeepEqual(terms[0].MatchExpressions, append(slices.Clone(ours), zone)) ||
				!reflect.DeepEqual(terms[1].MatchExpressions, ours) || len(terms[1].MatchFields) != 1 {
				t.Errorf("%s runs on %v, want both of the user's terms, each with %v", workload, terms, ours)
			}
		}
		var deployment appsv1.Deployment
		var budget struct {
			Spec struct{ Selector *metav1.LabelSelector }
		}
		m.Decode(issuer, &deployment)
		m.Decode(strings.Replace(issuer, "Deployment", "PodDisruptionBudget", 1), &budget)
		if *deployment.Spec.Replicas != 2 || !reflect.DeepEqual(budget.Spec.Selector, deployment.Spec.Selector) {
			t.Errorf("%s has %d replicas, and a budget for %v", issuer, *deployment.Spec.Replicas, budget.Spec.Selector)
		}
	}
}

func nodeTerms(pod corev1.PodSpec) []corev1.NodeSelectorTerm {
	return pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
}

func TestGlobalRegistryReplacesTheImagesOwn(t *testing.T) {
	t.Parallel()
	for repository, want := range map[string]string{
		"localhost/rbacgate":        "mirror.example/rbacgate:dev",
		"host:5000/team/rbacgate":   "mirror.example/team/rbacgate:dev",
		"registry.example/rbacgate": "mirror.example/rbacgate:dev",
		"team/rbac.gate":            "mirror.example/team/rbac.gate:dev",
	} {
		m := chart.Render(t, "global: {imageRegistry: mirror.example, imagePullSecrets: [a, {name: b}], other: 1}", "--set=image.repository="+repository)
		for _, workload := range []string{controlPlane, signer} {
			pod := m.Pod(workload).Spec
			if secrets := []corev1.LocalObjectReference{{Name: "a"}, {Name: "b"}}; pod.Containers[0].Image != want || !slices.Equal(pod.ImagePullSecrets, secrets) {
				t.Errorf("%s has %s and %v, want %s and %v", workload, pod.Containers[0].Image, pod.ImagePullSecrets, want, secrets)
			}
		}
	}
}

// copyChart copies the chart into dir.
func copyChart(t *testing.T, dir string) string {
	t.Helper()
	must.Succeed(t, os.CopyFS(dir, os.DirFS(chart.Path(t, "chart"))))
	return dir
}

func TestAsASubchart(t *testing.T) {
	t.Parallel()
	parent := filepath.Dir(pki.TempFile(t, "Chart.yaml", `{apiVersion: v2, name: parent, version: 1.0.0,
  dependencies: [{name: rbacgate, version: "*", condition: rbacgate.enabled}]}`))
	copyChart(t, filepath.Join(parent, "charts", "rbacgate"))
	on := chart.Parse(t, chart.Helm(t, "template", parent, "--set=rbacgate.enabled=true,global.imageRegistry=mirror.example"))
	if image := on.Pod(signer).Spec.Containers[0].Image; image != "mirror.example/rbacgate:dev" {
		t.Errorf("the image is %s", image)
	}
	if off := chart.Parse(t, chart.Helm(t, "template", parent, "--set=rbacgate.enabled=false")).Names(); len(off) > 0 {
		t.Errorf("turned off, it renders %q", off)
	}
}

// `helm upgrade --reuse-values` renders today's templates with the last release's values.yaml.
func TestReusedValuesGiveTheSameManifests(t *testing.T) {
	t.Parallel()
	dir := copyChart(t, filepath.Join(t.TempDir(), "chart"))
	old := must.Read(t, filepath.Join(tools.ReleaseSource(t), "deploy", "chart", "values.yaml"))
	must.Succeed(t, pki.WriteFile(filepath.Join(dir, "values.yaml"), []byte(old)))
	for _, values := range []string{chart.Cluster, chart.Own + "flowSchema: {enabled: true}\nsigner: {replicas: 2}", everything, chart.Own} {
		got := chart.Parse(t, chart.Helm(t, "template", "rbacgate", dir, "--namespace="+chart.Namespace, "--values="+pki.TempFile(t, "values.yaml", values)))
		if want := chart.Render(t, values); got.Text != want.Text {
			t.Errorf("with %q, the old defaults give\n%s\nwant\n%s", values, got.Text, want.Text)
		}
	}
}

func TestMonitoringObjectsGoWhereTheyAreAsked(t *testing.T) {
	t.Parallel()
	m := chart.Render(t, chart.Own+`
monitoring:
  namespace: metrics
  readers: [{namespace: a, name: b}]
  serviceMonitors: {enabled: true, relabelings: [{targetLabel: x}], metricRelabelings: [{targetLabel: z}]}
  prometheusRule: {enabled: true}
  dashboard: {enabled: true, namespace: grafana}
`)
	for name, want := range map[string]string{
		"ServiceMonitor/rbacgate": "metrics", "PrometheusRule/rbacgate": "metrics", "ConfigMap/metrics/rbacgate-ca": "metrics",
		"Secret/rbacgate-scraper-tls": "metrics", "RoleBinding/rbacgate-scraper-tls": "metrics", "ServiceAccount/rbacgate-scraper": "metrics",
		"RoleBinding/rbacgate-discovery": chart.Namespace,
		"ConfigMap/rbacgate-dashboard":   "grafana", "ConfigMap/rbacgate-ca": chart.Namespace, "Service/rbacgate": chart.Namespace,
	} {
		var got metav1.PartialObjectMetadata
		if m.Decode(name, &got); got.Namespace != want {
			t.Errorf("%s is in %q, want %q", name, got.Namespace, want)
		}
	}
	for name, want := range map[string]string{
		"ClusterRoleBinding/rbacgate-scraper": "{{rbacgate-scraper} [{metrics rbacgate-scraper} { rbacgate:scraper}]}",
		"ClusterRoleBinding/rbacgate-readers": "{{rbacgate-metrics-reader} [{a b}]}",
		"RoleBinding/rbacgate-discovery":      "{{rbacgate-discovery} [{a b}]}",
	} {
		var binding struct {
			RoleRef  struct{ Name string }
			Subjects []struct{ Namespace, Name string }
		}
		if m.Decode(name, &binding); fmt.Sprint(binding) != want {
			t.Errorf("%s is %+v, want %s", name, binding, want)
		}
	}
	var monitor chart.Monitor
	m.Decode("ServiceMonitor/rbacgate-etcd", &monitor)
	if e := monitor.Spec.Endpoints[0]; e.Relabelings[0].Replacement != "kube-etcd" || e.Relabelings[1].TargetLabel != "x" || e.MetricRelabelings[0].TargetLabel != "z" {
		t.Errorf("the monitor has %+v", e)
	}
}

func TestEveryAlertIsInTheRuleUnlessNothingCouldEndIt(t *testing.T) {
	t.Parallel()
	var file, rendered, manual struct{ Spec any }
	must.Succeed(t, yaml.Unmarshal([]byte(must.Read(t, chart.Path(t, "chart/files/alerts.yaml"))), &file.Spec))
	shipped(t, "monitors.yaml").Decode("PrometheusRule/rbacgate", &rendered)
	if !reflect.DeepEqual(rendered, file) {
		t.Errorf("the rule is\n%v, want\n%v", rendered, file)
	}
	m := chart.Render(t, chart.Cluster+"monitoring: {prometheusRule: {enabled: true}}\napprover: {enabled: false}")
	m.Decode("PrometheusRule/rbacgate", &manual)
	if strings.Contains(m.Text, "RbacgateIssuerDown") || !strings.Contains(m.Text, "RbacgateDown") {
		t.Errorf("with no approver, the rule is %v", manual)
	}
	for set, want := range map[string]bool{"monitoring.serviceMonitors.enabled=true": true, "monitoring.serviceMonitors.enabled=false": false} {
		m := chart.Render(t, "monitoring: {prometheusRule: {enabled: true}}\ndaemonSets: {enabled: false}", "--set="+set)
		if got := strings.Contains(m.Text, "RbacgateNotScraped"); got != want {
			t.Errorf("with no DaemonSets and %s, RbacgateNotScraped is there: %t", set, got)
		}
	}
}
