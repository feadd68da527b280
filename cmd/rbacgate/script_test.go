package main

import (
	"errors"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"rbacgate": main, "kubectl-rbacgate": main, "kubectl_complete-rbacgate": main})
}

// TestScripts runs the commands as a user does, from the files in testdata/script.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Cmds:                map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "refused": refused},
	})
}

// exits is exec that wants an exit code: "exits 2 rbacgate --nonsense".
func exits(script *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		script.Fatalf("usage: exits CODE PROGRAM ARG...")
	}
	err := script.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		script.Fatalf("got %v, want exit code %s", err, args[0])
	}
}

// refused wants exactly one problem, which has a text: "refused 'unknown flag' rbacgate --nonsense".
func refused(script *testscript.TestScript, negated bool, args []string) {
	if len(args) < 2 {
		script.Fatalf("usage: refused TEXT PROGRAM ARG...")
	}
	exits(script, negated, append([]string{"2"}, args[1:]...))
	if got := script.ReadFile("stderr"); !strings.Contains(got, ": 1 problem:\n") || !strings.Contains(got, args[0]) {
		script.Fatalf("want one problem, with %q", args[0])
	}
}
