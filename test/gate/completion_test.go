package gate_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

// onPath runs a program whose PATH has only the binary, under each of its names.
func onPath(t *testing.T, program string, args ...string) gate.Result {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"rbacgate", "kubectl-rbacgate", "kubectl_complete-rbacgate"} {
		must.Succeed(t, os.Symlink(gate.Binary(t), filepath.Join(dir, name)))
	}
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"PATH=" + dir, "HOME=" + dir}
	return gate.RunCommand(t, cmd)
}

func TestKubectlPlugin(t *testing.T) {
	t.Parallel()
	kubectl := tools.Must(t, "kubectl")
	for line, want := range map[string]string{
		"rbacgate":              "\n  kubectl rbacgate check [URL]",
		"rbacgate check --help": "\n  kubectl rbacgate check --preflight",
		"rbacgate frobnicate":   "see kubectl rbacgate --help",
		"rbacgate validate --preset=etcd --node-ip=10.0.0.5": "listener etcd",
		"__complete rbacgate val":                            "validate\t",
		"__complete rbacgate check --pre":                    "--preflight\t",
	} {
		result := onPath(t, kubectl, strings.Fields(line)...)
		expect.Contains(t, result.Stdout+result.Stderr, want)
	}
}
