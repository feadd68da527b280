// Package validate says whether each gate in some Kubernetes manifests will start with
// rbacgate's image, and what will differ from kube-rbac-proxy. It reads the manifests
// that it is given and no other file, and calls nothing.
package validate

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/route"
)

// Options say which manifests to judge.
type Options struct {
	// Paths are files, directories, or - for Stdin.
	Paths     []string
	Recursive bool
	Stdin     io.Reader
	Compile   Compile
}

// Compile checks a container's arguments as the binary does at start, but reads only
// the config file, and that with readConfig.
type Compile func(args []string, readConfig func(name string) ([]byte, error), problems *problem.List) Program

// Program is what a container's arguments run. At most one of Table, Controller and Unchecked is set.
type Program struct {
	// Table is a gate's routes, and NeedsAPI whether one of them asks the API server.
	Table    *route.Table
	NeedsAPI bool
	// Controller is the signer or the approver.
	Controller bool
	// Unchecked is the name of a command whose flags depend on the machine, as install's do.
	Unchecked string
}

// ErrUnknown means that nothing is known to stop a gate, but the manifests do not show enough.
var ErrUnknown = errors.New("the manifests do not show whether every container will start")

// Run prints a verdict on each gate, and returns nil only if every one will start.
// Manifests that cannot be read give a *problem.Error.
func Run(o Options, stdout, stderr io.Writer) error {
	paths, skipped := manifestFiles(o.Paths, o.Recursive)
	if len(skipped) > 0 {
		_, _ = fmt.Fprintf(stderr, "warning: the directories %q were not read; add -R to read them\n", skipped)
	}
	objects := newSet()
	for _, path := range paths {
		if err := objects.readFile(path, o.Stdin); err != nil {
			var problems problem.List
			problems.Add("-f", path, err.Error(), "give YAML or JSON that kubectl apply would take; render a chart with helm template first")
			return problems.Err()
		}
	}
	return report(stdout, objects, o.Compile)
}

// manifestFiles replaces each directory with the manifests in it, as kubectl does.
func manifestFiles(names []string, recursive bool) (paths, skipped []string) {
	for _, name := range names {
		if info, err := os.Stat(name); name == "-" || err != nil || !info.IsDir() {
			paths = append(paths, name)
			continue
		}
		entries, err := os.ReadDir(name)
		if err != nil {
			paths = append(paths, name) // reading it says why
		}
		for _, entry := range entries {
			switch path := filepath.Join(name, entry.Name()); {
			case entry.IsDir() && strings.HasPrefix(entry.Name(), "."): // such as .git
			case entry.IsDir() && recursive:
				below, _ := manifestFiles([]string{path}, true)
				paths = append(paths, below...)
			case entry.IsDir():
				skipped = append(skipped, path)
			case slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)):
				paths = append(paths, path)
			}
		}
	}
	return paths, skipped
}

func (s *set) readFile(path string, stdin io.Reader) error {
	if path == "-" {
		return s.read("stdin", stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return s.read(path, file)
}
