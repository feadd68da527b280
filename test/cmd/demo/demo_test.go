package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

// startDemo runs `make demo`, and returns the folder that it has for temporary files.
func startDemo(t *testing.T, args ...string) (*gate.Gate, string) {
	t.Helper()
	// The printed commands must survive such a name.
	temp := filepath.Join(t.TempDir(), "it's here")
	must.Succeed(t, os.Mkdir(temp, 0o700))
	cmd := exec.Command("make", append([]string{"--directory=" + must.Repo(t), "demo"}, args...)...)
	cmd.Env = append(cmd.Environ(), "TMPDIR="+temp)
	cmd.SysProcAttr = withoutRoot(t)
	return gate.StartCommand(t, cmd), temp
}

// withoutRoot turns root into an ordinary user with no capabilities. A user
// namespace does that and still lets it use root's Go caches.
func withoutRoot(t *testing.T) *syscall.SysProcAttr {
	if os.Geteuid() != 0 {
		return nil
	}
	const nobody = 65534
	attributes := &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: nobody, HostID: 0, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: nobody, HostID: os.Getegid(), Size: 1}},
	}
	probe := exec.Command("true")
	probe.SysProcAttr = attributes
	if err := probe.Run(); err != nil {
		t.Logf("running as root, since this machine gives no user namespace: %v", err)
		return nil
	}
	return attributes
}

func expectNothingLeft(t *testing.T, temp string) {
	t.Helper()
	if files, err := os.ReadDir(temp); err != nil || len(files) > 0 {
		t.Errorf("files were left: %v, %v", files, err)
	}
	if left := processes(temp); len(left) > 0 {
		t.Errorf("processes were left: %q", left)
	}
}

// processes lists the programs that have temp in their arguments, as all of the demo's servers do.
func processes(temp string) (names []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if commandLine, _ := os.ReadFile(file); bytes.Contains(commandLine, []byte(temp)) {
			program, _, _ := strings.Cut(string(commandLine), "\x00")
			names = append(names, filepath.Base(program))
		}
	}
	return names
}

func TestOnce(t *testing.T) {
	demo, temp := startDemo(t, "ONCE=1")
	if code := demo.Wait(); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	story := regexp.MustCompile(`(?s)` + strings.Join([]string{
		`kube-apiserver-client +system:bootstrap:\w+ +Approved`,
		`kubelet-serving +rbacgate:node:demo +Approved`,
		`HTTP 401`,
		`HTTP 403\s+forbidden: user "system:serviceaccount:default:no-rights" cannot get path "/metrics"`,
		`HTTP 200\s+scheduler_pending_pods`,
		`/healthz\s+HTTP 200`,
	}, ".*"))
	if !story.MatchString(demo.Logs()) {
		t.Errorf("the output does not match %s", story)
	}
	expectNothingLeft(t, temp)
}

func TestStaysUpUntilCtrlC(t *testing.T) {
	demo, temp := startDemo(t)
	demo.WaitLog("Ctrl-C")
	if running := processes(temp); len(running) != 6 {
		t.Errorf("want four components, the approver and the gate, got %q", running)
	}
	var statuses []string
	for _, command := range demo.Lines("  curl --cacert ") {
		status, _, err := curl(t.Context(), command)
		must.Succeed(t, err)
		statuses = append(statuses, status)
	}
	if got, want := strings.Join(statuses, " "), "401 403 200 200"; got != want {
		t.Errorf("the printed commands gave %s, want %s", got, want)
	}
	// A terminal sends Ctrl-C to the whole foreground group.
	must.Succeed(t, syscall.Kill(-demo.PID(), syscall.SIGINT))
	demo.Wait()
	expectNothingLeft(t, temp)
}
