package kubeadm_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/node"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// buildAsInTutorial runs the tutorial's build, and returns the folder that it puts on the PATH. It comes
// before the node, whose kubelet it would starve. The profile would compile every dependency again.
func buildAsInTutorial(t *testing.T) (bin string) {
	cmd := exec.Command("sh", "-ec", "{\n"+chart.Documented(t, "tutorial.md", "make build image")+`} >&2; printf %s "${PATH%%:*}"`)
	cmd.Dir, cmd.Env = must.Repo(t), append(cmd.Environ(), "PGO=off")
	var log strings.Builder
	cmd.Stderr = &log
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &log)
	}
	return string(output)
}

// followTutorial runs the rest of docs/tutorial.md on the second host, which stands for the reader's machine.
func followTutorial(c *cluster) {
	block := func(prefix string) string { return chart.Documented(c.t, "tutorial.md", prefix) }
	home, kubeconfig := c.t.TempDir(), pki.TempFile(c.t, "admin.conf", c.Read("/etc/kubernetes/admin.conf"))
	try := func(commands string) (string, error) {
		return c.TryOnPeer("env", "--chdir="+must.Repo(c.t), "HOME="+home, "TMPDIR="+home, "KUBECONFIG="+kubeconfig, "sh", "-ec", `PATH=$0:$PATH; `+commands, c.tutorialBin)
	}
	run := func(commands string) string {
		output, err := try(commands)
		must.Succeed(c.t, err)
		return output
	}
	c.Link("", "promtool")

	c.Run("ctr", "--namespace=k8s.io", "images", "remove", node.GateImage)
	c.Write("/run/rbacgate.tar", must.Read(c.t, filepath.Join(c.tutorialBin, "rbacgate.tar")))
	c.Run("sh", "-ec", "cd /run\n"+strings.TrimPrefix(block("sudo ctr"), "sudo "))

	wantText(c.t, run(block("rbacgate check --preflight")), "successfully rolled out")

	// A busy machine can outlast check's timeout.
	var report string
	c.Eventually(func() (err error) {
		report, err = try(block("rbacgate check\n"))
		return err
	})
	wantText(c.t, report, fmt.Sprintf("%d of %[1]d targets passed", 4*len(c.Addresses)))

	dir := strings.TrimSpace(run(block("cd ") + "pwd"))
	peer := c.Peer()
	prometheus := exec.Command(peer[0], append(peer[1:], "sh", "-c", "exec "+block("prometheus "))...)
	prometheus.Dir = dir
	gate.StartCommand(c.t, prometheus)

	// The order of the series, and the time of each, vary.
	series := func(text string) []string {
		return slices.Sorted(strings.Lines(regexp.MustCompile(` @\[.*`).ReplaceAllString(text, "")))
	}
	c.Eventually(func() error {
		output, err := try(block("promtool "))
		if want := block("{job="); err == nil && !slices.Equal(series(output), series(want)) {
			err = fmt.Errorf("promtool printed:\n%s\nand the tutorial shows:\n%s", output, want)
		}
		return err
	})
}
