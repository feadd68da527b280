// Package test_test keeps README.md, and the limits that the manual states, true of the tests.
package test_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/must"
)

// testFiles returns the name of every test file in the checkout.
func testFiles(t *testing.T) (names []string) {
	t.Helper()
	must.Succeed(t, fs.WalkDir(os.DirFS(must.Repo(t)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if strings.HasSuffix(name, "_test.go") {
			names = append(names, name)
		}
		return err
	}))
	return names
}

func TestEveryPromiseNamesTestsThatExist(t *testing.T) {
	var sources strings.Builder
	for _, name := range testFiles(t) {
		sources.WriteString(must.Read(t, must.Repo(t, name)))
	}
	_, promises, found := strings.Cut(must.Read(t, "README.md"), "\n## Promises\n")
	if !found {
		t.Fatal("README.md has no section of promises")
	}
	testName := regexp.MustCompile(`\b(Test|Fuzz)[A-Z]\w*`)
	for line := range strings.Lines(promises) {
		names := testName.FindAllString(line, -1)
		if strings.HasPrefix(line, "| ") && !strings.HasPrefix(line, "| Promise ") && names == nil {
			t.Errorf("no test for: %s", line)
		}
		for _, name := range names {
			if !strings.Contains(sources.String(), "\nfunc "+name+"(") {
				t.Errorf("there is no %s", name)
			}
		}
	}
}

func TestEveryPackageIsInTheReadme(t *testing.T) {
	readme := must.Read(t, "README.md")
	for _, name := range testFiles(t) {
		dir, ours := strings.CutPrefix(path.Dir(name), "test/")
		if ours && !strings.HasPrefix(dir, "cmd/") && !strings.HasPrefix(dir, "internal/") && !strings.Contains(readme, "`"+dir+"`") {
			t.Fatalf("README.md does not say what %s tests, or what it needs", dir)
		}
	}
}

func TestSecurityPageNamesOnlyFlagsThatExist(t *testing.T) {
	flags := must.Read(t, must.Repo(t, "docs/flags.md"))
	for _, flag := range regexp.MustCompile(`--[a-z][a-z0-9-]+`).FindAllString(must.Read(t, must.Repo(t, "docs/security.md")), -1) {
		if !regexp.MustCompile(flag + `[ \[]`).MatchString(flags) {
			t.Errorf("there is no %s", flag)
		}
	}
}
