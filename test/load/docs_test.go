package load

import (
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/tools"
)

func checkout(t *testing.T) fs.FS {
	t.Helper()
	root, err := tools.Root()
	if err != nil {
		t.Fatal(err)
	}
	return os.DirFS(root)
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(checkout(t), name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestSecurityPageNamesWhatExists(t *testing.T) {
	t.Parallel()
	var sources strings.Builder
	err := fs.WalkDir(checkout(t), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case strings.HasSuffix(path, "_test.go"):
			sources.WriteString(read(t, path))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}

	page, flags := read(t, "docs/security.md"), read(t, "docs/flags.md")
	testName := regexp.MustCompile(`\b(Test|Fuzz)[A-Z]\w*`)
	for _, name := range testName.FindAllString(page, -1) {
		if !strings.Contains(sources.String(), "\nfunc "+name+"(") {
			t.Errorf("there is no %s", name)
		}
	}
	for _, flag := range regexp.MustCompile(`--[a-z][a-z0-9-]+`).FindAllString(page, -1) {
		if !regexp.MustCompile(flag + `[ \[]`).MatchString(flags) {
			t.Errorf("there is no %s", flag)
		}
	}

	_, promises, _ := strings.Cut(page, "\n## Promises\n")
	promises, _, _ = strings.Cut(promises, "\n## ")
	if promises == "" {
		t.Error("the page has no section of promises")
	}
	for line := range strings.Lines(promises) {
		if strings.HasPrefix(line, "| ") && !strings.HasPrefix(line, "| Promise ") && !testName.MatchString(line) {
			t.Errorf("no test for: %s", line)
		}
	}
}

func TestMemoryLimitIsTheShippedOne(t *testing.T) {
	t.Parallel()
	limit := regexp.MustCompile(fmt.Sprintf(`limits:[\s{]+memory: %dMi`, memoryLimit))
	for _, name := range []string{"deploy/daemonset.yaml", "deploy/kubeadm-patches/kube-scheduler-rbacgate.yaml"} {
		if !limit.MatchString(read(t, name)) {
			t.Errorf("%s has no memory limit of %d MiB", name, memoryLimit)
		}
	}
}
