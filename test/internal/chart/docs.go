package chart

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

// Documented returns the code block of a page under docs that starts with prefix.
func Documented(t testing.TB, page, prefix string) string {
	t.Helper()
	text, err := os.ReadFile(must.Repo(t, "docs/"+page))
	must.Succeed(t, err)
	match := regexp.MustCompile("```\\w+\n(" + regexp.QuoteMeta(prefix) + "[^`]*)```").FindSubmatch(text)
	if match == nil {
		t.Fatalf("docs/%s has no block that starts with %q", page, prefix)
	}
	return string(match[1])
}

// Follow runs the block of a page that starts with prefix in dir, less the steps that
// wait for a kubelet. replacements are old and new texts in turn.
func Follow(t testing.TB, c *cluster.Cluster, dir, page, prefix string, replacements ...string) {
	t.Helper()
	if result := Try(t, c, dir, page, prefix, replacements...); result.ExitCode != 0 {
		t.Fatalf("%s: %+v", prefix, result)
	}
}

// Try is Follow for a block that may fail.
func Try(t testing.TB, c *cluster.Cluster, dir, page, prefix string, replacements ...string) gate.Result {
	t.Helper()
	script := regexp.MustCompile(`.* rollout status .*`).ReplaceAllString(Documented(t, page, prefix), "")
	return Shell(t, c, dir, strings.NewReplacer(replacements...).Replace(script))
}

// Shell runs a script in dir as c's administrator, with kubectl, helm and rbacgate at hand.
func Shell(t testing.TB, c *cluster.Cluster, dir, script string) gate.Result {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	path := []string{filepath.Dir(tools.Must(t, "kubectl")), filepath.Dir(tools.Must(t, "helm")), filepath.Dir(gate.Binary(t)), os.Getenv("PATH")}
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + c.Kubeconfig, "PATH=" + strings.Join(path, ":")}
	return gate.RunCommand(t, cmd)
}
