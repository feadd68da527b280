package chart_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

func TestValidateReadsHelmTemplate(t *testing.T) {
	t.Parallel()
	validate := func(manifests string) gate.Result {
		cmd := gate.Command(t, "validate", "-f", "-")
		cmd.Stdin = strings.NewReader(manifests)
		return gate.RunCommand(t, cmd)
	}
	for _, values := range []string{chart.Cluster, chart.Own} {
		manifests := chart.Render(t, values).Text
		want := fmt.Sprintf(": %d will start, 0 will not", strings.Count(manifests, " image: "))
		if got := validate(manifests); got.ExitCode != 0 || !strings.Contains(got.Stdout, want) {
			t.Errorf("%q: want %q, got %+v", values, want, got)
		}
		for change, code := range map[[2]string]int{
			{"--node-ip=", "--nodeip="}:                     1,
			{"--max-lifetime=720h", "--max-lifetime=month"}: 1,
			{"name: NODE_IPS", "name: NODE_IP"}:             1,
			{"status.hostIPs", `"metadata.labels['ip']"`}:   3,
			{manifests, ""}:                         1,
			{manifests, "{{ if .Values.x }}\na: b"}: 2,
		} {
			if got := validate(strings.ReplaceAll(manifests, change[0], change[1])); got.ExitCode != code {
				t.Errorf("%q with %q: want exit code %d, got %+v", values, change[1], code, got)
			}
		}
	}
}

func TestValidateReadsTheExamples(t *testing.T) {
	t.Parallel()
	patches, _ := filepath.Glob("../../examples/*/sidecar.yaml")
	if len(patches) == 0 {
		t.Fatal("found no example")
	}
	app, err := os.ReadFile("../../examples/sidecar/app.yaml")
	must.Succeed(t, err)
	documents := strings.Split(string(app), "\n---\n")
	deployment := pki.TempFile(t, "app.yaml", documents[slices.IndexFunc(documents, func(d string) bool { return strings.Contains(d, "kind: Deployment") })])
	for _, patch := range patches {
		kubectl := exec.Command(tools.Must(t, "kubectl"), "patch", "--local", "--filename="+deployment, "--patch-file="+patch, "--output=json")
		kubectl.Env = []string{"HOME=" + t.TempDir()}
		cmd := gate.Command(t, "validate", "-f", "-", "-f", filepath.Join(filepath.Dir(patch), "objects.yaml"))
		cmd.Stdin = strings.NewReader(gate.RunCommand(t, kubectl).Stdout)
		if got := gate.RunCommand(t, cmd); got.ExitCode != 0 || strings.Contains(got.Stdout, "warning:") {
			t.Errorf("%s: %+v", patch, got)
		}
	}
}
