package release

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

func copyOf(t *testing.T, dir string) string {
	t.Helper()
	clone := t.TempDir()
	must.Succeed(t, os.CopyFS(clone, os.DirFS(dir)))
	return clone
}

func run(t *testing.T, binary string, args ...string) gate.Result {
	t.Helper()
	cmd := gate.Command(t, args...)
	cmd.Path = binary
	return gate.RunCommand(t, cmd)
}

// lost returns what released has and current lacks.
func lost(released, current []string) []string {
	return slices.DeleteFunc(slices.Clone(released), func(item string) bool { return slices.Contains(current, item) })
}

func expectKept(t *testing.T, broken []string) {
	t.Helper()
	if broken = slices.DeleteFunc(broken, isDeliberate); len(broken) > 0 {
		t.Errorf("these worked in the last release; mend them, or name them in breaks_test.go and CHANGELOG.md:\n  %s", strings.Join(broken, "\n  "))
	}
}

func expectNoticed(t *testing.T, broken []string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(broken, "\n"), part) {
			t.Errorf("the guard missed the damage to %q; it reported %q", part, broken)
		}
	}
}
