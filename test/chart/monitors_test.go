package chart_test

import (
	"fmt"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/rbacgate/rbacgate/test/internal/chart"
)

const (
	accountDir = "/var/run/secrets/kubernetes.io/serviceaccount/"
	etcd       = "component=etcd https:2381"
	manager    = "component=kube-controller-manager https:10257"
	kubeProxy  = "k8s-app=kube-proxy https:10249"
	scheduler  = "component=kube-scheduler https:10259"
)

// scrapes follows the named ServiceMonitors to their Services, and lists each
// as "pod labels, scheme:port, path". Each that uses TLS must verify it and send a token.
func scrapes(t *testing.T, m chart.Manifests, names []string) []string {
	t.Helper()
	var found []string
	for _, name := range names {
		var monitor chart.Monitor
		m.Decode(name, &monitor)
		for _, endpoint := range monitor.Spec.Endpoints {
			tls := endpoint.TLSConfig
			verified := !tls.InsecureSkipVerify && (tls.CAFile == accountDir+"ca.crt" || tls.CA.ConfigMap.Name == "kube-root-ca.crt")
			if endpoint.Scheme == "https" && (!verified || endpoint.BearerTokenFile != accountDir+"token") {
				t.Errorf("%s does not verify against the cluster CA, or has no token: %+v", name, endpoint)
			}
			for _, service := range m.Selected(monitor) {
				if port := service.Spec.Ports[0]; port.Name == endpoint.Port {
					found = append(found, fmt.Sprintf("%s %s:%s%s", labels.Set(service.Spec.Selector), endpoint.Scheme, &port.TargetPort, endpoint.Path))
				}
			}
		}
	}
	return found
}

func TestServiceMonitorsReachTheRightPods(t *testing.T) {
	t.Parallel()
	const gates = "app.kubernetes.io/component=gate,app.kubernetes.io/name=rbacgate https:6481/metrics"
	const approvers = "app.kubernetes.io/component=approver,app.kubernetes.io/name=rbacgate :8080/metrics"
	for set, want := range map[string][]string{
		"daemonSets.enabled=true":                     {gates, approvers, etcd + "/metrics", manager + "/metrics", kubeProxy + "/metrics", scheduler + "/metrics"},
		"monitoring.serviceMonitors.components=false": {gates, approvers},
		"daemonSets.enabled=false,presets.etcd.enabled=false,approver.enabled=false": {
			manager + "/metrics/rbacgate", scheduler + "/metrics/rbacgate", manager + "/metrics", scheduler + "/metrics",
		},
	} {
		m := chart.Render(t, "monitoring: {serviceMonitors: {enabled: true}}", "--set="+set)
		if got := scrapes(t, m, m.Names("ServiceMonitor")); !slices.Equal(got, want) {
			t.Errorf("with %s, scrapes are\n%q, want\n%q", set, got, want)
		}
	}
}
