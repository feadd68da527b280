package gate_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// succeed returns the output of a command that must work, with runs of spaces as one.
func succeed(t *testing.T, args ...string) string {
	t.Helper()
	result := gate.Run(t, args...)
	if result.ExitCode != 0 {
		t.Fatalf("%q: %+v", args, result)
	}
	return regexp.MustCompile(` +`).ReplaceAllString(result.Stdout, " ")
}

func TestVersion(t *testing.T) {
	t.Parallel()
	version := strings.TrimPrefix(strings.TrimSpace(succeed(t, "--version")), "rbacgate ")
	_, own := serveWithEndpoints(t)
	if got := reader(t, "/metrics").Metrics(own+"/metrics").Sum("rbacgate_build_info", "version="+version); got != 1 {
		t.Errorf("rbacgate_build_info does not have the version %q", version)
	}
}

func TestValidateIsOffline(t *testing.T) {
	t.Parallel()
	// The upstream's address is also the one to listen on, so binding it would fail.
	upstream := gate.NewUpstream(t, gate.UpstreamOptions{})
	user, flags := gate.Credentials(t, shared)
	table := succeed(t, append([]string{"validate", "--secure-listen-address=" + upstream.Address, "--upstream=" + upstream.URL, "--ignore-paths=/open"}, flags...)...)
	expect.Contains(t, table, "https://"+upstream.Address+" -> "+upstream.URL, "/open * public", "/healthz GET,HEAD probe", "/** * authorized")
	expectUntouched(t, upstream)
	if requests := shared.T(t).Requests(user); len(requests) > 0 {
		t.Errorf("the API server was called: %v", requests)
	}
}

// expectProblems checks that validate and serving both refuse args, with a fix for each problem.
func expectProblems(t *testing.T, args []string, parts ...string) {
	t.Helper()
	result := gate.Run(t, append([]string{"validate"}, args...)...)
	// Only what validate refuses is ever served, so that no bad value is acted on.
	if result.ExitCode != 2 {
		t.Fatalf("validate gave %+v, want exit code 2", result)
	}
	expect.Contains(t, result.Stderr, append(parts, "fix: ")...)
	result = gate.Run(t, args...)
	if result.ExitCode != 2 || result.Stdout != "" || strings.Contains(result.Stderr, "msg=listening") {
		t.Errorf("serving gave %+v, want exit code 2 before listening", result)
	}
	expect.Contains(t, result.Stderr, parts...)
}

func TestBadFlags(t *testing.T) {
	t.Parallel()
	_, good := gate.Credentials(t, shared)
	port := proc.FreePort()
	good = append(good, "--secure-listen-address=127.0.0.1:0", "--upstream=https://"+proc.Loopback(port))
	missing, notPEM := filepath.Join(t.TempDir(), "missing"), pki.TempFile(t, "file", "not PEM")
	_, otherKey := shared.CA.Server().Files(t)

	// The first flag of each is the one that the message must name.
	for _, bad := range [][]string{
		{"--no-such-flag"},
		{"--secure-listen-address=8443"},
		{"--secure-listen-address=127.0.0.1:99999"},
		{"--upstream=" + proc.Loopback(port)},
		{"--upstream=ftp://" + proc.Loopback(port)},
		{"--upstream-insecure-skip-verify", fmt.Sprint("--upstream=https://localhost:", port)},
		{"--upstream-credential=self"},
		{"--upstream-credential=caller"},
		{"--upstream-ca-file=" + notPEM},
		{"--upstream-client-cert-file=" + shared.CAFile},
		{"--client-ca-file=" + missing},
		{"--tls-cert-file=" + notPEM},
		{"--tls-cert-file=" + shared.CAFile, "--tls-private-key-file=" + otherKey},
		{"--tls-min-version=1.2"},
		{"--tls-cipher-suites=ROT13"},
		{"--tls-reload-interval=10"},
		{"--token-cache-ttl=-1s"},
		{"--kubeconfig=" + missing},
		{"--config-file=" + missing},
		{"--allow-paths=/a["},
		{"--preset=kube-schedular", "--node-ip=" + nodeIP},
		{preset("etcd", port)},
		{"--node-ip=node1", preset("etcd", port)},
		{"--log-format=xml"},
	} {
		key, _, _ := strings.Cut(bad[0], "=")
		t.Run(key, func(t *testing.T) { expectProblems(t, append(good[:len(good):len(good)], bad...), key) })
	}
}
