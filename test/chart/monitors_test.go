package chart_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/rbacgate/rbacgate/test/internal/chart"
)

// scrapes follows the ServiceMonitors to their Services, and lists each as "job:
// namespace, pod labels, scheme:port, path". Each that uses TLS must verify it
// against the ConfigMap ca, and name no file.
func scrapes(t *testing.T, m chart.Manifests, ca string) []string {
	t.Helper()
	var found []string
	for _, name := range m.Names("ServiceMonitor") {
		var monitor chart.Monitor
		m.Decode(name, &monitor)
		for _, endpoint := range monitor.Spec.Endpoints {
			tls := endpoint.TLSConfig
			if endpoint.Scheme == "https" && (tls.InsecureSkipVerify || tls.CA.ConfigMap.Name != ca) {
				t.Errorf("%s does not verify against %s: %+v", name, ca, endpoint)
			}
			if tls.CAFile != "" || endpoint.BearerTokenFile != "" {
				t.Errorf("%s names a file, so Grafana Alloy and some operators would drop it", name)
			}
			for _, service := range m.Selected(monitor) {
				if port := service.Spec.Ports[0]; port.Name == endpoint.Port {
					found = append(found, fmt.Sprintf("%s: %s %s %s:%s%s",
						endpoint.Relabelings[0].Replacement, service.Namespace, labels.Set(service.Spec.Selector), endpoint.Scheme, &port.TargetPort, endpoint.Path))
				}
			}
		}
	}
	return found
}

func TestServiceMonitorsReachTheRightPods(t *testing.T) {
	t.Parallel()
	const (
		gates     = "rbacgate-system app.kubernetes.io/component=gate,app.kubernetes.io/name=rbacgate"
		own       = "rbacgate: " + gates + " https:6481/metrics"
		approvers = "rbacgate-approver: rbacgate-system app.kubernetes.io/component=approver,app.kubernetes.io/name=rbacgate :8080/metrics"
		etcd      = "kube-etcd: " + gates + ",rbacgate/nodes=control-plane https:2381/metrics"
		manager   = "kube-controller-manager: " + gates + ",rbacgate/nodes=control-plane https:10257/metrics"
		scheduler = "kube-scheduler: " + gates + ",rbacgate/nodes=control-plane https:10259/metrics"
		kubeProxy = "kube-proxy: " + gates + " https:10249/metrics"
	)
	for _, c := range []struct {
		set, ca string
		want    []string
	}{
		{"daemonSets.enabled=true", "kube-root-ca.crt", []string{own, approvers, etcd, manager, kubeProxy, scheduler}},
		{"monitoring.services.enabled=true", "kube-root-ca.crt", []string{own, approvers, etcd, manager, kubeProxy, scheduler}},
		{"certificates.authority=own", "rbacgate-ca", []string{own, etcd, manager, kubeProxy, scheduler, strings.ReplaceAll(approvers, "approver", "signer")}},
		{"monitoring.serviceMonitors.components=false", "kube-root-ca.crt", []string{own, approvers}},
		{"daemonSets.enabled=false,presets.etcd.enabled=false,approver.enabled=false", "kube-root-ca.crt", []string{
			"rbacgate: kube-system component=kube-controller-manager https:10257/metrics/rbacgate",
			"rbacgate: kube-system component=kube-scheduler https:10259/metrics/rbacgate",
			"kube-controller-manager: kube-system component=kube-controller-manager https:10257/metrics",
			"kube-scheduler: kube-system component=kube-scheduler https:10259/metrics",
		}},
	} {
		m := chart.Render(t, chart.Cluster+"monitoring: {serviceMonitors: {enabled: true}}", "--set="+c.set)
		if got := scrapes(t, m, c.ca); !slices.Equal(got, c.want) {
			t.Errorf("with %s, scrapes are\n%q, want\n%q", c.set, got, c.want)
		}
	}
}

func TestEachEndpointIsScrapedOnItsNodes(t *testing.T) {
	t.Parallel()
	const gates = "rbacgate-system app.kubernetes.io/component=gate,app.kubernetes.io/name=rbacgate"
	m := chart.Render(t, chart.Cluster+endpoints+"monitoring: {serviceMonitors: {enabled: true, components: false}}\napprover: {enabled: false}")
	want := []string{
		"rbacgate: " + gates + " https:6481/metrics",
		"containerd: " + gates + " https:1338/v1/metrics",
		"kube-vip: " + gates + ",rbacgate/nodes=control-plane https:2112/metrics",
		"no: " + gates + ",rbacgate/nodes=workers https:9100/metrics",
	}
	if got := scrapes(t, m, "kube-root-ca.crt"); !slices.Equal(got, want) {
		t.Errorf("scrapes are\n%q, want\n%q", got, want)
	}
}

func TestMonitorsHaveOneCredential(t *testing.T) {
	t.Parallel()
	const certificate = "rbacgate-scraper-tls"
	for set, want := range map[string]struct {
		token, certificate string
		makesToken         bool
	}{
		"certificates.authority=own":                              {"", certificate, false},
		"daemonSets.enabled=false":                                {"", certificate, false},
		"monitoring.serviceMonitors.tokenSecret=mine":             {"mine", "", false},
		"monitoring.serviceMonitors.tokenSecret=rbacgate-scraper": {"rbacgate-scraper", "", true},
		"certificates.authority=cluster":                          {"rbacgate-scraper", "", true},
	} {
		m := chart.Render(t, "monitoring: {serviceMonitors: {enabled: true, slis: true, resources: true}}", "--set="+set)
		if made := strings.Contains(m.Text, "type: kubernetes.io/service-account-token"); made != want.makesToken {
			t.Errorf("with %s, the chart makes a token: %t", set, made)
		}
		for _, name := range m.Names("ServiceMonitor") {
			var monitor chart.Monitor
			m.Decode(name, &monitor)
			for _, e := range monitor.Spec.Endpoints {
				token, certificate := want.token, want.certificate
				if e.Scheme != "https" {
					token, certificate = "", ""
				}
				if e.Authorization.Credentials.Name != token || e.TLSConfig.Cert.Secret.Name != certificate || e.TLSConfig.KeySecret.Name != certificate {
					t.Errorf("with %s, %s has %+v", set, name, e)
				}
			}
		}
	}
}
