package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// fileName is the name that the binary was run under.
func fileName() string {
	return strings.TrimSuffix(strings.ToLower(filepath.Base(os.Args[0])), ".exe")
}

// IsPlugin reports whether the binary has the name of a kubectl plugin.
func IsPlugin() bool { return fileName() == "kubectl-rbacgate" }

// Program is what the user types to run this binary.
func Program() string {
	if IsPlugin() {
		return "kubectl rbacgate"
	}
	return "rbacgate"
}

var commandStart = regexp.MustCompile(`(?m)(^  |; |\| )rbacgate `)

// WithProgram makes the command lines of a help text start with Program.
func WithProgram(help string) string {
	return commandStart.ReplaceAllString(help, "${1}"+Program()+" ")
}
