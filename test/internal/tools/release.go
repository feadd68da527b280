package tools

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// ReleaseCommit is the last release. What worked with it must keep working, and
// what it stored must still open.
const ReleaseCommit = "9509da275a009148b98aecf21cdf19c8db8c1e6e"

// The release's names for Path.
const (
	releaseSource = "release-source"
	releaseBinary = "release-rbacgate"
)

// ReleaseSource returns the folder with the last release's source. It is shared,
// so a test must not write to it.
func ReleaseSource(t testing.TB) string {
	t.Helper()
	return Must(t, releaseSource)
}

// ReleaseBinary returns the last release's rbacgate.
func ReleaseBinary(t testing.TB) string {
	t.Helper()
	return Must(t, releaseBinary)
}

func exportRelease(dir string) error {
	root, err := Root()
	if err != nil {
		return err
	}
	return export(root, ReleaseCommit, dir)
}

// export writes the files of a commit of repository into the new folder dir.
func export(repository, commit, dir string) error {
	archive := dir + ".tar"
	if err := run(exec.Command("git", "-C", repository, "archive", "--output="+archive, commit)); err != nil {
		return fmt.Errorf("the tests take the last release from git's history, so they need a full clone (after a shallow one, run `git fetch --unshallow`): %w", err)
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return run(exec.Command("tar", "-xf", archive, "-C", dir))
}

func (s store) buildRelease(file string) error {
	source, err := s.path(releaseSource)
	if err != nil {
		return err
	}
	return goBuild(source, "./cmd/rbacgate", file)
}
