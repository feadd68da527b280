package chart_test

import (
	"crypto/tls"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

func TestDocumentedValuesTakeEffect(t *testing.T) {
	t.Parallel()
	m := chart.Render(t, chart.Documented(t, "cluster-ca.md", "certificates: {authority: cluster}")+chart.Documented(t, "monitoring.md", "monitoring:"))
	for _, want := range []string{"--allowed-cidrs=10.0.0.0/16", "--denied-cidrs=10.0.0.100/32", "kind: ServiceMonitor", "kind: PrometheusRule", "grafana_dashboard"} {
		if !strings.Contains(m.Text, want) {
			t.Errorf("the manifests lack %q", want)
		}
	}
}

func TestDocumentedSidecarIsValid(t *testing.T) {
	t.Parallel()
	var containers []corev1.Container
	must.Succeed(t, yaml.UnmarshalStrict([]byte(chart.Documented(t, "sidecar.md", "- name: rbacgate")), &containers))
	result := gate.Run(t, append([]string{"validate"}, containers[0].Args...)...)
	if probe := regexp.MustCompile(containers[0].ReadinessProbe.HTTPGet.Path + ` .*\bprobe\b`); result.ExitCode != 0 || !probe.MatchString(result.Stdout) {
		t.Errorf("want a probe route for the readiness probe, got %+v", result)
	}
}

func TestTutorialsCertificateWorksUntilTheDocumentedRevocation(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{ControllerManager: true, Scheduler: true})
	release := chart.HelmInstall(t, c, chart.Path(t, "chart"), "--set=signer.allowedCIDRs={127.0.0.0/8}")
	addNodes(release)
	metrics := start(t, c, release).controlPlane.URL("etcd") + "/metrics"
	release.ScraperCertificate(chart.Namespace)

	dir := t.TempDir()
	chart.Follow(t, c, dir, "tutorial.md", "cd ", `cd "$(mktemp -d)"`, "")
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	must.Succeed(t, err)
	scraper := verifying(t, must.Read(t, dir, "ca.crt"), gate.ClientOptions{})
	scraper.Transport.TLSClientConfig.Certificates = []tls.Certificate{pair}
	scraper.Await(metrics, http.StatusOK)

	chart.Follow(t, c, dir, operationsPage, "kubectl patch configmap rbacgate-ca --namespace=rbacgate-system --type=merge --patch='{\"data\":{")
	scraper.Await(metrics, http.StatusUnauthorized)
}
