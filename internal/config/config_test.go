package config_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func listenerFlags(more ...string) []string {
	return append([]string{"--secure-listen-address=:8443", "--upstream=http://127.0.0.1:8080"}, more...)
}

// printed is the table as validate prints it, with single spaces.
func printed(t *testing.T, args ...string) string {
	t.Helper()
	var text strings.Builder
	testkit.Check(t, route.Print(&text, testkit.MustCompile(t, args...).Table.Listeners))
	return strings.Join(strings.Fields(text.String()), " ")
}

// expectOne fails unless there is exactly one problem or, if want starts with
// "warning: ", one warning and no problem.
func expectOne(t *testing.T, args []string, want string) {
	t.Helper()
	_, problems := testkit.Compile(args...)
	found, prefix := problems.Errors(), ""
	if len(found) == 0 {
		found, prefix = problems.Warnings(), "warning: "
	}
	got, count := prefix+fmt.Sprint(found), len(found)
	part, isWarning := strings.CutPrefix(want, "warning: ")
	if count != 1 || !strings.Contains(got, part) || isWarning != (problems.Err() == nil) {
		t.Errorf("%q:\ngot  %s\nwant %s", args, got, want)
	}
}

func TestFlagProblems(t *testing.T) {
	cert := testkit.SelfSigned(t, "a")
	pair, junk := testkit.File(t, cert.CertPEM+cert.KeyPEM), testkit.File(t, "junk")
	// L stands for a good listener and upstream, and P for a good preset.
	expand := strings.NewReplacer("L ", strings.Join(listenerFlags(), " ")+" ", "P ", "--preset=etcd --node-ip=10.0.0.5 ", "PAIR", pair, "JUNK", junk,
		"CLIENT", "--upstream-client-cert-file="+pair+" --upstream-client-key-file="+pair)
	for _, test := range [][2]string{
		{"", "nothing to serve"},
		{"--secure-listen-address=:8443", "--upstream: is missing"},
		{"--upstream=http://127.0.0.1", "--upstream: has no listener"},
		{"L --secure-listen-address=8443", `--secure-listen-address="8443": not host:port`},
		{"L --secure-listen-address=:65536", "not a number up to 65535"},
		{"L --insecure-listen-address=127.0.0.1:8443", "--secure-listen-address listens there too"},
		{"L --reload-config", "--reload-config: has no file to read"},
		{"L --insecure-listen-address=:80", "warning: serves without TLS"},
		{"L --proxy-endpoints-port=8443", "listens there too"},
		{"L --proxy-endpoints-port=-1", "not a port"},

		{"L --upstream=127.0.0.1:8080", "not an http, https or unix URL"},
		{"L --upstream=unix://relative.sock", "not an http, https or unix URL"},
		{"L --upstream=http://a:0", "the port is not from 1"},
		{"L --upstream=http://user:password@a", `"http://user:xxxxx@a": has a user name`},
		{"L --upstream-insecure-skip-verify", "only for https at a literal loopback"},
		{"L --upstream-insecure-skip-verify --upstream=https://localhost", "only for https at a literal loopback"},
		{"L --upstream-insecure-skip-verify --upstream=https://127.0.0.1.example.com", "only for https at a literal loopback"},
		{"L --upstream-insecure-skip-verify --upstream=https://0.0.0.0", "only for https at a literal loopback"},
		{"L --upstream-insecure-skip-verify --upstream=https://[::1] --upstream-ca-file=PAIR", "conflicts with the upstream CA"},
		{"L --upstream=https://a --upstream-force-h2c", "h2c is HTTP/2 without TLS"},
		{"L --upstream=https://a --upstream-ca-file=JUNK", "--upstream-ca-file="},
		{"L --upstream-ca-file=PAIR", "warning: is not https"},
		{"L --upstream-client-cert-file=PAIR", "has no key"},
		{"L --upstream-client-key-file=PAIR", "has no certificate"},
		{"L CLIENT --upstream-client-key-file=JUNK", "--upstream-client-cert-file="},
		{"L --upstream-credential=caller", "unknown credential"},
		{"L --upstream-credential=self", "on every path"},
		{"L --upstream-credential=self --allow-paths=", "on every path"},
		{"L --upstream-credential=self --allow-paths=/m --upstream=http://10.0.0.1", "in the clear"},
		{"L --upstream-credential=self --allow-paths=/m CLIENT", "conflicts with the upstream client certificate"},

		{"L --allow-paths=/a[", "malformed pattern"},
		{"L --allow-paths=", "warning: every path can be authorized"},
		{"L --ignore-paths=healthz", "warning: does not start with a slash"},
		{"L --ignore-paths=/a/**", "warning: stops at a slash"},
		{"L --allow-paths=/teams/{ns}/*", `warning: --allow-paths="{ns}": is taken literally`},
		{"L --probe-paths=/:app/healthz", "warning: is taken literally"},
		{"L --ignore-paths=/${APP}/ready", `warning: --ignore-paths="${APP}": is taken literally`},
		{"L --auth-token-audiences=$(AUDIENCE)", `warning: "$(AUDIENCE)": is taken literally`},
		{"L --probe-paths=/health*", "not a pattern"},
		{"L --probe-paths=/healthz?verbose", "--probe-paths="},

		{"--preset=etcd", "has no address to listen on"},
		{"P --preset=kubelet", "unknown preset"},
		{"P --preset=kube-proxy:0", "the port is not from 1"},
		{"P --preset=etcd:1", "has a listener of that name too"},
		{"P --preset=kube-proxy:2381", "listens there too"},
		{"P --preset=local", "the port is not from 1"},
		{"P --preset=local:/metrics", "the port is not from 1"},
		{"P --preset=local:127.0.0.1:9100", "the port is not from 1"},
		{"P --preset=local-9100", "unknown preset"},
		{"P --preset=kube-proxy:10249/metrics", "the port is not from 1"},
		{"P --preset=local:9100/**", "must be literal"},
		{"P --preset=local:9100/metrics?a=b", "must be literal"},
		{"P --preset=local:9100/a%2Fb", "must be literal"},
		{"P --preset=local:9100/a/../debug", "dot segment"},
		{"P --preset=local:9100/metrics/rbacgate", "has its own metrics at that path"},
		{"P --preset=local:9100 --preset=local:09100/other", "has a listener of that name too"},
		{"P --preset=local:2381", "listens there too"},
		{"P --preset=local:6481 --proxy-endpoints-port=6481", "listens there too"},
		{"P L --preset=local:8443", "listens there too"},
		{"P L --preset=local:8443 --secure-listen-address=0.0.0.0:8443", "listens there too"},
		{"P L --preset=local:8443 --secure-listen-address=127.0.0.1:8443", "would front itself"},
		{"P L --secure-listen-address=[::1]:2381", "would front itself"},
		{"P --authorize-presets-by=", "unknown value"},
		{"P --authorize-presets-by=Component", "unknown value"},
		{"L --authorize-presets-by=component", "applies only to --preset"},
		{"P --node-ip=0.0.0.0", "not one host's IP address"},
		{"P --node-ip=[::1]", "not one host's IP address"},
		{"P --node-ip=::ffff:127.0.0.1", "is where etcd itself listens"},
		{"P --allow-paths=/metrics", "applies only to --upstream"},
		{"P --preset=kube-apiserver-health", "has no client certificate"},
		{"P --preset=kube-apiserver-health CLIENT --upstream-client-key-file=JUNK", "warning: probes get 503"},

		{"L --client-ca-file=JUNK", "--client-ca-file="},
		{"L --auth-token-audiences=a,", "empty audience"},
		{"L --token-cache-ttl=-1s", "too short"},
		{"L --tls-reload-interval=0", "too short"},
		{"L --tls-reload-interval=10", "not a valid duration"},
		{"L --max-connections=0", "too small"},
		{"L --max-connections=many", "not a valid int"},
		{"L --outage-grace=30s", "warning: has no effect"},
		{"L --tls-min-version=1.3", "unknown version"},
		{"L --tls-min-version=VersionTLS10", "warning: broken"},
		{"L --tls-cipher-suites=AES", "unknown suite"},
		{"L --tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_RC4_128_SHA", "warning: is insecure"},
		{"L --tls-cipher-suites=TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", "warning: has no ECDSA suite"},
		{"L --auth-header-fields-enabled --auth-header-user-field-name=Connection", "has its own use"},
		{"L --auth-header-fields-enabled --auth-header-user-field-name=a:b", "not a header name"},
		{"L --auth-header-fields-enabled --auth-header-groups-field-name=X_Remote_User", "is also the user's header"},
		{"L --auth-header-fields-enabled --auth-header-groups-field-separator=", "cannot separate"},
	} {
		expectOne(t, strings.Fields(expand.Replace(test[0])), test[1])
	}
}

func TestOneCollisionForEachListener(t *testing.T) {
	_, problems := testkit.Compile("--node-ip=10.0.0.5", "--preset=etcd:1", "--preset=etcd:2", "--preset=etcd:3", "--preset=etcd:4")
	if got := problems.Errors(); len(got) != 3 {
		t.Errorf("want 3 problems, got %q", got)
	}
}

func TestPresets(t *testing.T) {
	const (
		own    = " /metrics/rbacgate"
		health = "probe:/healthz probe:/livez probe:/readyz"
	)
	for preset, want := range map[string]string{
		"kube-scheduler":             "10259 shared https [127.0.0.1:10259 [::1]:10259] own /metrics /metrics/slis /metrics/resources " + health + own,
		"kube-controller-manager":    "10257 shared https [127.0.0.1:10257 [::1]:10257] own /metrics /metrics/slis probe:/healthz" + own,
		"etcd:99":                    "99 shared http [127.0.0.1:99 [::1]:99] /metrics probe:/health probe:/livez probe:/readyz" + own,
		"kube-proxy":                 "10249 shared http [127.0.0.1:10249 [::1]:10249] /metrics /metrics/slis probe:/healthz" + own,
		"local:9100":                 "9100 shared http [127.0.0.1:9100 [::1]:9100] /metrics" + own,
		"local:1338/v1/metrics":      "1338 shared http [127.0.0.1:1338 [::1]:1338] /v1/metrics" + own,
		"kube-apiserver-health:7443": "6480 https [127.0.0.1:7443 [::1]:7443] " + health,
	} {
		args, hasMetrics := []string{"--preset=" + preset, "--node-ip=10.0.0.5, fd00::5,10.0.0.5"}, strings.HasSuffix(want, own)
		if !hasMetrics {
			args = append(args, "--upstream-client-cert-file=absent", "--upstream-client-key-file=absent")
		}
		result := testkit.MustCompile(t, args...)
		l := result.Table.Listeners[0]
		port := strings.TrimPrefix(l.Addresses[0], "10.0.0.5:")
		got := port + map[bool]string{true: " shared "}[l.SharesPort] + " " + l.Upstream.URL.Scheme + " " + fmt.Sprint(l.Upstream.Addresses) +
			map[bool]string{true: " own"}[l.Upstream.OwnCredential]
		for _, r := range l.Routes {
			got += " " + strings.TrimPrefix(r.Access.String()+":", "authorized:") + r.Path.String()
			if r.AnyMethod || fmt.Sprint(r.Methods) != "[GET HEAD]" {
				t.Errorf("%s: %s takes more than GET and HEAD", preset, r.Path)
			}
		}
		if got = strings.Join(strings.Fields(got), " "); got != want || len(l.Addresses) != 2 || l.Addresses[1] != "[fd00::5]:"+port {
			t.Errorf("%s on %v:\ngot  %s\nwant %s", preset, l.Addresses, got, want)
		}
		if result.NeedsAPI != hasMetrics || result.TrustClusterCA != hasMetrics || result.Table.AskForCertificates != hasMetrics {
			t.Errorf("%s: got %+v", preset, result)
		}
	}
}

func TestPresetPermissions(t *testing.T) {
	const component = "rbacgate.internal components/metrics "
	for by, want := range map[string][]string{
		"path": {"/metrics", "/metrics/slis", "/metrics", "/metrics", "/metrics", "/metrics"},
		"component": {
			component + "kube-proxy", component + "kube-proxy", component + "rbacgate",
			component + "local-1338", component + "rbacgate", component + "rbacgate",
		},
	} {
		var got []string
		for _, l := range testkit.MustCompile(t, "--preset=kube-proxy:1", "--preset=local:1338/v1/metrics", "--proxy-endpoints-port=2",
			"--node-ip=10.0.0.5", "--authorize-presets-by="+by).Table.Listeners {
			for _, r := range l.Routes {
				if r.Resource != nil {
					a := r.Resource.Attributes("")
					got = append(got, a.Namespace+a.APIGroup+" "+a.Resource+"/"+a.Subresource+" "+a.Name)
				} else if r.Access == route.Authorized {
					got = append(got, cmp.Or(r.AuthorizeAs, r.Path.String()))
				}
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("by %s: got %q, want %q", by, got, want)
		}
	}
}

func TestPresetDoesNotTakeItselfForTheComponent(t *testing.T) {
	upstream := testkit.MustCompile(t, "--preset=etcd", "--node-ip=::1").Table.Listeners[0].Upstream
	if got := fmt.Sprint(upstream.Addresses); got != "[127.0.0.1:2381]" {
		t.Errorf("dials %s", got)
	}
}

func TestClusterCAIsTrustedOnlyByDefaultOfAPreset(t *testing.T) {
	ca := "--client-ca-file=" + testkit.File(t, testkit.SelfSigned(t, "ca").CertPEM)
	for _, args := range [][]string{listenerFlags(), {"--preset=etcd", "--node-ip=10.0.0.5", ca}} {
		if testkit.MustCompile(t, args...).TrustClusterCA {
			t.Errorf("%q trusts the cluster CA", args)
		}
	}
}

func TestFlagListeners(t *testing.T) {
	for flags, want := range map[string]string{
		"--node-ip=10.0.0.5,fd00::5":                                  "default: https://10.0.0.5:8443, https://[fd00::5]:8443 ->",
		"--node-ip=10.0.0.5 --secure-listen-address=[10.0.0.1]:9100":  "default: https://10.0.0.1:9100 ->",
		"--secure-listen-address=10.0.0.1:1 --proxy-endpoints-port=2": "proxy-endpoints: https://10.0.0.1:2 /healthz GET,HEAD probe answered by the gate",
		"--insecure-listen-address=:80":                               "insecure: http://:80 ->",
		"--upstream=unix:///run/a.sock --upstream-force-h2c":          "-> unix:///run/a.sock, h2c /healthz",
		"--probe-paths=": "8080 /** * authorized",
		"--allow-paths=/metrics --upstream-credential=self":                "own credential /metrics GET,HEAD authorized",
		"--allow-paths=/metrics --ignore-paths=/open --probe-paths=/ready": "/open * public open to anyone /ready GET,HEAD probe status only /metrics * authorized",
	} {
		testkit.Contains(t, printed(t, listenerFlags(strings.Fields(flags)...)...), want)
	}
}
