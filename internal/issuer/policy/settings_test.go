package policy

import (
	"testing"

	"github.com/rbacgate/rbacgate/internal/problem"
)

func TestListsMayHaveSpaces(t *testing.T) {
	var problems problem.List
	settings := Options{
		AllowedCIDRs: []string{"10.0.0.0/8", " fd00::/8"}, TrustedAccounts: []string{"a/b", " c/d"},
		DNSNames: []string{"a", " gate-{node}.b"}, MaxLifetime: DefaultMaxLifetime,
	}.parse(&problems)
	if err := problems.Err(); err != nil {
		t.Fatal(err)
	}
	if settings.allowedCIDRs[1].String() != "fd00::/8" || settings.trustedUsers[1] != "system:serviceaccount:c:d" ||
		settings.dnsNames[1].nameFor("n") != "gate-n.b" || settings.dnsNames[1].nodeOf("gate-n.b") != "n" {
		t.Errorf("%+v", settings)
	}
}
