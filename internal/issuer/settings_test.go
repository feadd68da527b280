package issuer

import (
	"strings"
	"testing"
)

func TestBadSettings(t *testing.T) {
	for flag, want := range map[string]string{
		"--allowed-cidrs=10.0.0.5":                             "not a CIDR",
		"--allowed-cidrs=10.0.0.0/8,":                          "not a CIDR",
		"--allowed-cidrs=10.0.0.5/8":                           "write 10.0.0.0/8 or 10.0.0.5/32",
		"--denied-cidrs=::ffff:10.0.0.0/104":                   "IPv4-mapped",
		"--allowed-dns-names=*.example":                        "no wildcard",
		"--allowed-dns-names={node}.{node}":                    "at most once",
		"--allowed-dns-names={Node}.example":                   "lower case",
		"--allowed-dns-names=10.0.0.1":                         "not a DNS name",
		"--trusted-service-accounts=rbacgate":                  "not a namespace and a name",
		"--trusted-service-accounts=system:serviceaccount:a:b": "not a namespace and a name",
		"--max-lifetime=0":                                     "at least 10m",
		"--serving-signer-name=":                               "not a signer's name",
		"--client-signer-name=kube-apiserver-client":           "not a signer's name",
		"--health-listen-address=8080":                         "not a host and port",
	} {
		name, _, _ := strings.Cut(flag, "=")
		if _, err := parseSettings(flag); err == nil || !strings.Contains(err.Error(), name) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", flag, err, want)
		}
	}
}

func TestListsMayHaveSpaces(t *testing.T) {
	settings, err := parseSettings("--allowed-cidrs=10.0.0.0/8, fd00::/8", "--trusted-service-accounts=a/b, c/d", "--allowed-dns-names=a, gate-{node}.b")
	if err != nil {
		t.Fatal(err)
	}
	if settings.allowedCIDRs[1].String() != "fd00::/8" || settings.trustedUsers[1] != "system:serviceaccount:c:d" ||
		settings.dnsNames[1].nameFor("n") != "gate-n.b" || settings.dnsNames[1].nodeOf("gate-n.b") != "n" {
		t.Errorf("%+v", settings)
	}
}
