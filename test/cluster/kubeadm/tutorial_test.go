package kubeadm_test

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// followTutorial runs docs/tutorial.md on the second host, which stands for the reader's
// machine. It begins at step 2, since the node has the image and the binary already.
func followTutorial(c *cluster) {
	block := func(prefix string) string { return chart.Documented(c.t, "tutorial.md", prefix) }
	home, kubeconfig := c.t.TempDir(), pki.TempFile(c.t, "admin.conf", c.Read("/etc/kubernetes/admin.conf"))
	try := func(commands string) (string, error) {
		return c.TryOnPeer("env", "--chdir="+chart.Path(c.t, ".."), "HOME="+home, "TMPDIR="+home, "KUBECONFIG="+kubeconfig, "sh", "-ec", commands)
	}
	run := func(commands string) string {
		output, err := try(commands)
		if err != nil {
			c.t.Fatal(err)
		}
		return output
	}
	c.Link("", "promtool")

	wantText(c.t, run(block("rbacgate check --preflight")), "successfully rolled out")

	// A busy machine can outlast check's timeout.
	var report string
	c.Eventually(func() (err error) {
		report, err = try(block("rbacgate check --service-account"))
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
