// Package must has the steps that a test cannot go on without. Each stops the
// test if it fails. Package expect has the checks after which it can.
package must

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/rbacgate/rbacgate/test/internal/tools"
)

// Succeed stops the test on an error.
func Succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Each calls do with every number below count, a few at a time.
func Each(t testing.TB, count int, do func(i int) error) {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(16)
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	Succeed(t, group.Wait())
}

// Repo returns the path of a file in this checkout, or with no name its root.
func Repo(t testing.TB, name ...string) string {
	t.Helper()
	root, err := tools.Root()
	Succeed(t, err)
	return filepath.Join(root, filepath.Join(name...))
}

// Read returns the text of a file.
func Read(t testing.TB, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	Succeed(t, err)
	return string(text)
}

// Write writes a file that only its owner can read, and any folders that it lacks.
func Write(t testing.TB, path, text string) {
	t.Helper()
	Succeed(t, os.MkdirAll(filepath.Dir(path), 0o750))
	Succeed(t, os.WriteFile(path, []byte(text), 0o600))
}
