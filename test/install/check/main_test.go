// Package check_test runs `rbacgate check` against real gates and a real
// control plane, and runs the commands that it prints.
package check_test

import (
	"fmt"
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

var shared *cluster.Cluster

func TestMain(m *testing.M) {
	cluster.Main(m, &shared, cluster.Options{ControllerManager: true, Scheduler: true})
}

// The verdicts of the five steps.
const (
	passes              = "ok ok ok ok ok"
	failsReach          = "FAIL skip skip skip skip"
	failsTrust          = "ok FAIL skip skip skip"
	failsAuthentication = "ok ok FAIL skip skip"
	failsAuthorization  = "ok ok ok FAIL skip"
	failsUpstream       = "ok ok ok ok FAIL"
)

var (
	fiveLines = regexp.MustCompile(`(?m)^  (\w+) +reach .+\n  (\w+) +trust .+\n  (\w+) +authentication .+\n  (\w+) +authorization .+\n  (\w+) +upstream .+$`)
	command   = regexp.MustCompile(`(?m)^    \$ (.+)$`)
)

// output is what check printed.
type output struct{ gate.Result }

// check runs it with the administrator's kubeconfig, unless args name another.
func check(t *testing.T, args ...string) output {
	t.Helper()
	return output{gate.Run(t, append([]string{"check", "--kubeconfig=" + shared.Kubeconfig, "--timeout=1m"}, args...)...)}
}

// about keeps only the report whose heading contains title.
func (o output) about(title string) output {
	all := o.Stdout
	o.Stdout = ""
	for report := range strings.SplitSeq(all, "\n\n") {
		if heading, _, _ := strings.Cut(report, "\n"); strings.Contains(heading, title) {
			o.Stdout = report
		}
	}
	return o
}

// is returns an error unless the first report has these verdicts, and the output contains each part.
func (o output) is(verdicts string, parts ...string) error {
	match := fiveLines.FindStringSubmatch(o.Stdout)
	if match == nil || strings.Join(match[1:], " ") != verdicts {
		return fmt.Errorf("want %s, got:\n%s%s", verdicts, o.Stdout, o.Stderr)
	}
	if (verdicts == passes) != (o.ExitCode == 0) || (verdicts == passes) == command.MatchString(o.Stdout) {
		return fmt.Errorf("want a command and a non-zero exit code for a failure only, got %d and:\n%s", o.ExitCode, o.Stdout)
	}
	for _, part := range parts {
		if !strings.Contains(o.Stdout, part) {
			return fmt.Errorf("want %q in:\n%s", part, o.Stdout)
		}
	}
	return nil
}

func (o output) expect(t *testing.T, verdicts string, parts ...string) output {
	t.Helper()
	must.Succeed(t, o.is(verdicts, parts...))
	t.Log(o.Stdout)
	return o
}

// says fails the test for each part that was not printed.
func (o output) says(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(o.Stdout+o.Stderr, part) {
			t.Errorf("want %q in:\n%s%s", part, o.Stdout, o.Stderr)
		}
	}
}

// runFix gives the printed commands to a shell, with placeholders and their values in turn.
func (o output) runFix(t *testing.T, placeholders ...string) output {
	t.Helper()
	var script strings.Builder
	for _, match := range command.FindAllStringSubmatch(o.Stdout, -1) {
		script.WriteString(strings.NewReplacer(placeholders...).Replace(match[1]) + "\n")
	}
	cmd := exec.Command("/bin/sh", "-ec", script.String())
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"HOME=" + cmd.Dir, "PATH=" + filepath.Dir(tools.Must(t, "kubectl")) + ":" + filepath.Dir(gate.Binary(t)) + ":" + os.Getenv("PATH")}
	result := gate.RunCommand(t, cmd)
	if result.ExitCode != 0 {
		t.Fatalf("%s: exit code %d: %s%s", &script, result.ExitCode, result.Stdout, result.Stderr)
	}
	return output{result}
}

func as(account cluster.Account) string {
	return "--service-account=" + account.Namespace + "/" + account.Name
}
