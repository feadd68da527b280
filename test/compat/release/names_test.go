package release

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const module = "github.com/rbacgate/rbacgate"

func brokenGoNames(t *testing.T, released, current string) []string {
	t.Helper()
	apidiff := func(dir string, args ...string) string {
		var stderr strings.Builder
		cmd := exec.Command(tools.Must(t, "apidiff"), append([]string{"-m"}, args...)...)
		cmd.Dir, cmd.Stderr = dir, &stderr
		// As the gate under test is built, so that nothing is compiled again.
		cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false -pgo=off")
		output, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
		}
		return string(output)
	}
	export := filepath.Join(t.TempDir(), "export")
	apidiff(released, "-w", export, module)
	return strings.FieldsFunc(apidiff(current, "-incompatible", export, module), func(r rune) bool { return r == '\n' })
}

func TestExportedGoNames(t *testing.T) {
	t.Parallel()
	expectKept(t, brokenGoNames(t, tools.ReleaseSource(t), must.Repo(t)))

	before := t.TempDir()
	must.Write(t, filepath.Join(before, "go.mod"), "module "+module+"\ngo 1.26\n")
	must.Write(t, filepath.Join(before, "authn/a.go"), "package authn; func Removed() {}; func Changed(int) {}; type T struct{ Field int }")
	must.Write(t, filepath.Join(before, "gone/a.go"), "package gone; func F() {}")
	after := t.TempDir()
	must.Write(t, filepath.Join(after, "go.mod"), must.Read(t, before, "go.mod"))
	must.Write(t, filepath.Join(after, "authn/a.go"), "package authn; func Changed(string) {}; type T struct{}")
	expectNoticed(t, brokenGoNames(t, before, after), "Removed", "Changed", "Field", "gone")
}

// commandLine lists a binary's commands, and each one's flags with their types, as its help gives them.
func commandLine(help func(command ...string) string) (items []string) {
	_, usage, _ := strings.Cut(help(), "Usage:")
	usage, _, _ = strings.Cut(usage, "\n\n")
	commands := [][]string{nil}
	for _, match := range regexp.MustCompile(`\n  rbacgate ([a-z-]+(, [a-z-]+)*)`).FindAllStringSubmatch(usage, -1) {
		commands = slices.AppendSeq(commands, slices.Chunk(strings.Split(match[1], ", "), 1))
	}
	flag := regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+(?: \w+)?)(?:\[\S+\])?   `)
	for _, command := range commands {
		name := strings.Join(append([]string{"rbacgate"}, command...), " ")
		text := help(command...)
		if strings.Contains(text, "Usage:\n  "+name+" ") {
			items = append(items, name)
		}
		for _, match := range flag.FindAllStringSubmatch(text, -1) {
			items = append(items, name+" "+match[2])
			if match[1] != "" {
				items = append(items, name+" "+match[1])
			}
		}
	}
	return items
}

// test/compat covers the flags of kube-rbac-proxy that the help leaves out.
func TestCommandsAndFlags(t *testing.T) {
	t.Parallel()
	help := func(binary string, damage ...string) func(...string) string {
		return func(command ...string) string {
			return strings.NewReplacer(damage...).Replace(run(t, binary, append(command, "--help")...).Stdout)
		}
	}
	released := commandLine(help(tools.ReleaseBinary(t)))
	expectKept(t, lost(released, commandLine(help(gate.Binary(t)))))

	damaged := help(gate.Binary(t), "--upstream-force-h2c", "--h2c", "--outage-grace duration", "--outage-grace int",
		"--patches-dir", "--patches", "rbacgate approver", "rbacgate approve", "-v, ", "    ")
	expectNoticed(t, lost(released, commandLine(damaged)),
		"rbacgate --upstream-force-h2c", "validate --outage-grace", "install --patches-dir", "rbacgate approver", "rbacgate -v")
}

// metrics lists each metric of docs/metrics.md with its type, and with each of its labels.
func metrics(page string) (items []string) {
	for _, row := range regexp.MustCompile("(?m)^\\| `(rbacgate_\\w+)` \\| (\\w+) \\|([^|]*)\\|").FindAllStringSubmatch(page, -1) {
		items = append(items, row[2]+" "+row[1])
		for _, label := range regexp.MustCompile(`\w+`).FindAllString(row[3], -1) {
			items = append(items, row[1]+"{"+label+"}")
		}
	}
	return items
}

// In both trees, TestMetricsPage of cmd/rbacgate holds the page to the source.
func TestMetricNames(t *testing.T) {
	t.Parallel()
	released, page := metrics(must.Read(t, tools.ReleaseSource(t), "docs/metrics.md")), must.Read(t, must.Repo(t), "docs/metrics.md")
	expectKept(t, lost(released, metrics(page)))

	damaged := strings.NewReplacer("rbacgate_listener_up", "rbacgate_up", "`decision`", "`verdict`", "| histogram |", "| summary |").Replace(page)
	expectNoticed(t, lost(released, metrics(damaged)), "rbacgate_listener_up", "rbacgate_requests_total{decision}", "histogram rbacgate_review_duration_seconds")
}
