package release

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

// This file names what was broken on purpose, as far as the guards can see it.
// CHANGELOG.md tells users of these, and of the changes in a running gate's behaviour.

// isDeliberate matches lines of a guard's report.
func isDeliberate(broken string) bool {
	return slices.ContainsFunc([]string{
		// These were exported, but took internal types, so no other module could use them.
		`^- \./proxy\.(Serve|Options|Identity|Reloader): removed$`,
		`^- \./(authn\.NewTokenReview|authz\.NewSubjectAccessReview): removed$`,
		// Programs hold a pointer to a Guard, and those still compare.
		`^- \./proxy\.Guard: old is comparable, new is not$`,
		// It is in authn/oidc, so that a program without OIDC does not link it.
		`^- \./authn\.\w*OIDC\w*: removed$`,
		// With the authority own, the monitors show a certificate in place of this token.
		`^Secret/rbacgate-scraper$`,
	}, func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(broken) })
}

// undoDeliberate takes out of validate's routes that a verb in kube-rbac-proxy's
// resourceAttributes is needed. The release ignored it, which was wider than the file said.
func undoDeliberate(routes string) string {
	return strings.ReplaceAll(routes, `, with the verb "get" as well as the method's`, "")
}

// The default was cluster, whose approver is as strong as cluster-admin.
func TestDefaultAuthorityIsNowTheReleasesOwn(t *testing.T) {
	t.Parallel()
	released := chart.Parse(t, chart.Helm(t, "template", "rbacgate", tools.ReleaseSource(t)+"/deploy/chart", "--set=certificates.authority=own"))
	expectKept(t, lost(released.Names(), chart.Render(t, "").Names()))
}
