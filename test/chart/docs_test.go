package chart_test

import (
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// example returns the YAML block of a page under docs that starts with prefix.
func example(t *testing.T, page, prefix string) string {
	t.Helper()
	match := regexp.MustCompile("```yaml\n(" + regexp.QuoteMeta(prefix) + "[^`]*)```").FindStringSubmatch(read(t, chart.Path(t, "../docs/"+page)))
	if match == nil {
		t.Fatalf("docs/%s has no example that starts with %q", page, prefix)
	}
	return match[1]
}

func TestDocumentedValuesTakeEffect(t *testing.T) {
	t.Parallel()
	m := chart.Render(t, example(t, "install.md", "approver:")+example(t, "monitoring.md", "monitoring:"))
	for _, want := range []string{"--allowed-cidrs=10.0.0.0/16", "--denied-cidrs=10.0.0.100/32", "kind: ServiceMonitor", "kind: PrometheusRule", "grafana_dashboard"} {
		if !strings.Contains(m.Text, want) {
			t.Errorf("the manifests lack %q", want)
		}
	}
}

func TestDocumentedSidecarIsValid(t *testing.T) {
	t.Parallel()
	var containers []corev1.Container
	if err := yaml.UnmarshalStrict([]byte(example(t, "install.md", "- name: rbacgate")), &containers); err != nil {
		t.Fatal(err)
	}
	certFile, keyFile := pki.NewCA("ca").Server().Files(t)
	args := []string{"validate"}
	for _, arg := range containers[0].Args {
		args = append(args, strings.NewReplacer("/etc/tls/tls.crt", certFile, "/etc/tls/tls.key", keyFile).Replace(arg))
	}
	result := gate.Run(t, args...)
	if probe := regexp.MustCompile(containers[0].ReadinessProbe.HTTPGet.Path + ` .*\bprobe\b`); result.ExitCode != 0 || !probe.MatchString(result.Stdout) {
		t.Errorf("want a probe route for the readiness probe, got %+v", result)
	}
}
