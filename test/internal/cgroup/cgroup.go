// Package cgroup gives a process a container's memory limit, with either version
// of Linux's control groups. It needs root.
package cgroup

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Group is a memory cgroup, which is removed when the test ends.
type Group struct {
	t   testing.TB
	dir string
	layout
}

// layout names the files of one version.
type layout struct{ root, limit, swap, peak, events string }

var (
	version1 = layout{"/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.swappiness", "memory.max_usage_in_bytes", "memory.oom_control"}
	version2 = layout{"/sys/fs/cgroup", "memory.max", "memory.swap.max", "memory.peak", "memory.events"}
)

// New returns an empty group with that limit and no swap.
func New(t testing.TB, mebibytes int) *Group {
	t.Helper()
	g := &Group{t: t, layout: version1}
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		g.layout = version2
	}
	var err error
	if g.dir, err = os.MkdirTemp(g.root, "rbacgate-test-"); err != nil {
		t.Fatalf("this test needs root, to make a cgroup: %v", err)
	}
	t.Cleanup(func() {
		if err := os.Remove(g.dir); err != nil {
			t.Error(err)
		}
	})
	if err := os.WriteFile(filepath.Join(g.dir, g.limit), []byte(strconv.Itoa(mebibytes<<20)), 0); err != nil {
		t.Fatal(err)
	}
	_ = os.WriteFile(filepath.Join(g.dir, g.swap), []byte("0"), 0) // a kernel with no swap has no such file
	return g
}

// Confine returns a command that joins the group and then becomes cmd.
func (g *Group) Confine(cmd *exec.Cmd) *exec.Cmd {
	confined := exec.Command("sh", append([]string{"-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, g.dir}, cmd.Args...)...)
	confined.Env = cmd.Env
	return confined
}

// PeakMiB is the most that the group has been charged.
func (g *Group) PeakMiB() float64 {
	g.t.Helper()
	peak, err := strconv.ParseFloat(strings.TrimSpace(g.read(g.peak)), 64)
	if err != nil {
		g.t.Fatal(err)
	}
	return peak / (1 << 20)
}

// Killed reports whether the kernel has killed a process of the group for memory.
func (g *Group) Killed() bool {
	g.t.Helper()
	_, count, found := strings.Cut(g.read(g.events), "\noom_kill ")
	return found && !strings.HasPrefix(count, "0")
}

func (g *Group) read(file string) string {
	g.t.Helper()
	text, err := os.ReadFile(filepath.Join(g.dir, file))
	if err != nil {
		g.t.Fatal(err)
	}
	return string(text)
}
