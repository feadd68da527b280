package files_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

// The tests of certdir cover links, owners and writers that race.
func TestOnlyThatFilesLeftoversAreRemoved(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "a.yaml")
	for _, name := range []string{".a.yaml.tmp-KILLED", ".a.yaml.swp", ".b.yaml.tmp-KILLED"} {
		testkit.Write(t, filepath.Join(dir, name), "")
	}
	testkit.Check(t, files.Write(path, []byte("new"), files.Access{Mode: 0o664, UID: -1, GID: -1}))
	files.RemoveLeftovers(path)

	entries, err := os.ReadDir(dir)
	testkit.Check(t, err)
	var left []string
	for _, entry := range entries {
		left = append(left, entry.Name())
	}
	info, err := os.Stat(path)
	testkit.Check(t, err)
	if strings.Join(left, " ") != ".a.yaml.swp .b.yaml.tmp-KILLED a.yaml" || info.Mode() != 0o664 {
		t.Errorf("left %s, with mode %v", left, info.Mode())
	}
}
