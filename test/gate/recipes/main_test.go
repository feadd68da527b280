// Package recipes runs the examples that put other programs before and behind
// the gate, with those programs, and the commands that their pages give.
package recipes

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/example"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

var shared *cluster.Cluster

func TestMain(m *testing.M) { cluster.Main(m, &shared, cluster.Options{}) }

func TestRecipes(t *testing.T) {
	example.Install(t, shared)
	for name, recipe := range map[string]func(*testing.T){
		"tenant queries": tenantQueries,
		"dashboard":      dashboard,
		"on call":        onCall,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			recipe(t)
		})
	}
}

// try runs the block of a page that starts with prefix, in dir and as the
// cluster's administrator. replacements are old and new texts in turn.
func try(t *testing.T, dir, page, prefix string, replacements ...string) gate.Result {
	t.Helper()
	script := strings.NewReplacer(replacements...).Replace(chart.Documented(t, "../"+page, prefix))
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = dir, []string{
		"PATH=" + filepath.Dir(tools.Must(t, "kubectl")) + ":" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "KUBECONFIG=" + shared.Kubeconfig,
	}
	return gate.RunCommand(t, cmd)
}

// follow is try for commands that must succeed, and returns their output.
func follow(t *testing.T, dir, page, prefix string, replacements ...string) string {
	t.Helper()
	result := try(t, dir, page, prefix, replacements...)
	if result.ExitCode != 0 {
		t.Fatalf("the commands of %s failed: %+v", page, result)
	}
	return result.Stdout
}

// startContainer runs the program that a container is named after, which must be the version of its image.
func startContainer(t *testing.T, pod example.Pod, name, version string, replacements ...string) *gate.Gate {
	t.Helper()
	if image := pod.Container(name).Image; !strings.HasSuffix(image, ":v"+version) {
		t.Errorf("the example has %s, and the test runs %s", image, version)
	}
	cmd := exec.Command(tools.Must(t, name), pod.Args(name, replacements...)...)
	cmd.Env = []string{}
	return gate.StartCommand(t, cmd)
}

// awaitAllowed waits for a new binding, since a gate would cache the denial.
func awaitAllowed(t *testing.T, spec authorizationv1.SubjectAccessReviewSpec) {
	t.Helper()
	gate.Eventually(t, func() error {
		review := authorizationv1.SubjectAccessReview{Spec: spec}
		err := shared.Client.Create(t.Context(), "/apis/authorization.k8s.io/v1/subjectaccessreviews", review, &review)
		if err == nil && !review.Status.Allowed {
			return fmt.Errorf("not allowed: %+v", spec)
		}
		return err
	})
}

// dirWithCA returns a folder that holds the cluster's CA as ca.crt.
func dirWithCA(t *testing.T) string {
	t.Helper()
	return filepath.Dir(pki.TempFile(t, "ca.crt", shared.CA.CertPEM))
}

func freeAddress() string { return proc.Loopback(proc.FreePort()) }
