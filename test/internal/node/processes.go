package node

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// PID returns the node's id of the process that runs program with all of args,
// or "" if there is none. Unlike a pod's status, this needs no API server, and
// is never out of date.
func (n *Node) PID(program string, args ...string) string {
	paths, _ := filepath.Glob(n.Path("/proc/[0-9]*/cmdline"))
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		words := strings.Split(string(data), "\x00")
		missing := func(arg string) bool { return !slices.Contains(words, arg) }
		if filepath.Base(words[0]) == program && !slices.ContainsFunc(args, missing) {
			return filepath.Base(filepath.Dir(path))
		}
	}
	return ""
}

// Kill ends the process that PID finds, as a crash would.
func (n *Node) Kill(program string, args ...string) {
	n.t.Helper()
	pid := n.PID(program, args...)
	if pid == "" {
		n.t.Fatalf("%s %q is not running", program, args)
	}
	n.Run("sh", "-c", `kill -KILL "$0"`, pid)
}
