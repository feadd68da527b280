package chart

import (
	"os"
	"regexp"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/must"
)

// Documented returns the code block of a page under docs that starts with prefix.
func Documented(t testing.TB, page, prefix string) string {
	t.Helper()
	text, err := os.ReadFile(must.Repo(t, "docs/"+page))
	must.Succeed(t, err)
	match := regexp.MustCompile("```\\w+\n(" + regexp.QuoteMeta(prefix) + "[^`]*)```").FindSubmatch(text)
	if match == nil {
		t.Fatalf("docs/%s has no block that starts with %q", page, prefix)
	}
	return string(match[1])
}
