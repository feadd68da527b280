package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// fileName is the name that the binary was run under.
func fileName() string {
	return strings.TrimSuffix(strings.ToLower(filepath.Base(os.Args[0])), ".exe")
}

func isPlugin() bool { return fileName() == "kubectl-rbacgate" }

// program is what the user types to run this binary.
func program() string {
	if isPlugin() {
		return "kubectl rbacgate"
	}
	return "rbacgate"
}

// withProgram makes the command lines of a help text start with program.
func withProgram(help string) string {
	return regexp.MustCompile(`(?m)(^  |; |\| )rbacgate `).ReplaceAllString(help, "${1}"+program()+" ")
}

// arguments returns the process's. Under the name that kubectl runs to complete a
// plugin's words, they are a request for that.
func arguments() []string {
	if fileName() == "kubectl_complete-rbacgate" {
		return append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...)
	}
	return os.Args[1:]
}
