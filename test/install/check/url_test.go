package check_test

import (
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// serve starts a gate in front of handler, and returns its URL.
func serve(t *testing.T, handler http.HandlerFunc, args ...string) string {
	t.Helper()
	upstream := gate.NewUpstream(t, gate.UpstreamOptions{Handler: handler})
	return gate.Serve(t, shared, append([]string{
		"--secure-listen-address=127.0.0.1:0", "--upstream=" + upstream.URL,
		"--client-ca-file=" + shared.CAFile, "--unauthorized-cache-ttl=1ms",
	}, args...)...).URL("default")
}

func serveWith(t *testing.T, cert *pki.Cert) string {
	t.Helper()
	certFile, keyFile := cert.Files(t)
	return serve(t, nil, "--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile)
}

func TestPasses(t *testing.T) {
	t.Parallel()
	url, scraper := serve(t, nil), shared.T(t).Caller("/metrics")
	check(t, url).expect(t, passes, url+"/metrics\n", "the client certificate of admin", "1 of 1 targets passed", "Not tested: your scraper's own CA file")
	check(t, url+"/healthz").expect(t, passes, "anyone may ask")
	check(t, url, as(scraper)).expect(t, passes, "service account default/"+scraper.Name)

	check(t, serve(t, nil, "--secure-listen-address=[::1]:0")).expect(t, passes, "is for ::1")

	// With no usable kubeconfig, and files as an editor on Windows saves them.
	saved := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	for _, kubeconfig := range []string{"", "not: [yaml"} {
		cmd := gate.Command(t, "check", url, "--token-file="+pki.TempFile(t, "token", saved(scraper.Token+"\n")),
			"--ca-file="+pki.TempFile(t, "ca.crt", saved(string(shared.CA.CertPEM))))
		cmd.Env = append(cmd.Env, "KUBECONFIG="+pki.TempFile(t, "kubeconfig", kubeconfig))
		output{gate.RunCommand(t, cmd)}.expect(t, passes)
	}
}

func TestReach(t *testing.T) {
	t.Parallel()
	check(t, "https://"+proc.Loopback(proc.FreePort())).expect(t, failsReach, "connection refused")
}

func TestTrust(t *testing.T) {
	t.Parallel()
	valid := func(from, to time.Duration) *pki.Cert {
		return shared.CA.Issue(&x509.Certificate{
			NotBefore: time.Now().Add(from), NotAfter: time.Now().Add(to), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		}, pki.NewKey())
	}
	other := pki.NewCA("other")
	for cause, url := range map[string]string{
		"self-signed":                  serve(t, nil, "--tls-cert-file=", "--tls-private-key-file="),
		"the certificate expired":      serveWith(t, valid(-2*time.Hour, -time.Hour)),
		"not valid before":             serveWith(t, valid(time.Hour, 2*time.Hour)),
		"does not speak TLS":           "https://" + proc.Loopback(shared.Ports.EtcdMetrics),
		"a Kubernetes component's own": "https://" + proc.Loopback(shared.Ports.Scheduler),
		// The name is wrong too, which Go would report first.
		`issued by "CN=other"`: serveWith(t, other.Server("metrics.example")),
	} {
		check(t, url).expect(t, failsTrust, cause)
	}
	check(t, serveWith(t, shared.CA.Server("metrics.example"))).
		expect(t, failsTrust, "is for metrics.example, not 127.0.0.1").runFix(t).expect(t, passes)
	check(t, serve(t, nil, "--tls-cert-file=", "--tls-private-key-file=")).expect(t, failsTrust, "pin this certificate").runFix(t).expect(t, passes)
	check(t, serveWith(t, other.Server())).
		expect(t, failsTrust).runFix(t, "CA_FILE", pki.TempFile(t, "ca.crt", other.CertPEM)).expect(t, passes)
}

func TestSilentServerTimesOut(t *testing.T) {
	t.Parallel()
	// The kernel accepts for it, and nothing ever answers.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	defer func() { _ = listener.Close() }()
	check(t, "https://"+listener.Addr().String(), "--timeout=2s").expect(t, failsReach, "nothing answered within 2s")
}

func TestAuthentication(t *testing.T) {
	t.Parallel()
	h := shared.T(t)
	url, scraper := serve(t, nil, "--client-ca-file="), h.Caller("/metrics")

	stale := "--token-file=" + pki.TempFile(t, "it's a token", "stale")
	check(t, url, stale).expect(t, failsAuthentication, "401").runFix(t, "NAMESPACE", scraper.Namespace, "NAME", scraper.Name)
	check(t, url, stale).expect(t, passes)

	check(t, url).expect(t, failsAuthentication, "--client-ca-file").
		runFix(t, "NAMESPACE", scraper.Namespace, "NAME", scraper.Name).expect(t, passes)

	check(t, serve(t, nil, "--auth-token-audiences=metrics"), as(scraper)).expect(t, failsAuthentication, "audience").
		runFix(t, "AUDIENCE", "metrics").expect(t, passes)

	url = serve(t, nil, "--kubeconfig="+h.Kubeconfig(cluster.Credential{Cert: shared.CA.Client("may-not-review")}))
	check(t, url, as(scraper)).expect(t, failsAuthentication, "could not decide: 503", "tokenreviews")
	check(t, url).expect(t, failsAuthorization, "could not decide: 503", "subjectaccessreviews")
}

func TestAuthorization(t *testing.T) {
	t.Parallel()
	h, url := shared.T(t), serve(t, nil)
	awkward := h.Kubeconfig(cluster.Credential{Cert: shared.CA.Client(`o'brien $(id); 100% "a/b"`)})
	for path, credential := range map[string]string{
		"/debug/vars": as(h.Caller()),
		"/a'b$c":      "--token-file=" + pki.TempFile(t, "token", h.Caller().Token),
		"/own":        "--kubeconfig=" + awkward,
	} {
		// It takes an administrator to run the fix.
		check(t, url+path, credential).expect(t, failsAuthorization, "cannot get path").runFix(t, awkward, shared.Kubeconfig)
		gate.Eventually(t, func() error { return check(t, url+path, credential).is(passes) })
	}
}

func TestNarrowestGrant(t *testing.T) {
	t.Parallel()
	config := pki.TempFile(t, "config.yaml", "authorization: {resourceAttributes: {namespace: tenant-a, resource: pods}}")
	o := check(t, serve(t, nil, "--config-file="+config), as(shared.T(t).Caller())).expect(t, failsAuthorization, "create rolebinding BINDING --namespace=tenant-a")
	if strings.Contains(o.Stdout, "clusterrolebinding") {
		t.Error("a ClusterRoleBinding would open every tenant")
	}
}

func TestLocalPresetAndGrantForOneComponent(t *testing.T) {
	t.Parallel()
	const ip = "127.0.0.6"
	certFile, keyFile := shared.CA.Server(ip).Files(t)
	start := func(by string) (url, component string) {
		_, port, _ := net.SplitHostPort(gate.NewUpstream(t, gate.UpstreamOptions{}).Address)
		g := gate.Serve(t, shared, "--preset=local:"+port+"/v1/metrics", "--node-ip="+ip, "--authorize-presets-by="+by,
			"--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile, "--unauthorized-cache-ttl=1ms")
		return g.URL("local-"+port) + "/v1/metrics", "local-" + port
	}
	url, component := start("component")
	other, _ := start("component")
	byPath, _ := start("path")
	scraper := as(shared.T(t).Caller())
	check(t, url, scraper).expect(t, failsAuthorization, "grant the metrics of "+component+" alone").runFix(t)
	gate.Eventually(t, func() error { return check(t, url, scraper).is(passes) })
	check(t, other, scraper).expect(t, failsAuthorization)
	check(t, byPath, scraper).expect(t, failsAuthorization, "--clusterrole=rbacgate-metrics-reader")
}

func TestPathThatEveryAccountIsGrantedIsExplained(t *testing.T) {
	t.Parallel()
	h, url := shared.T(t), serve(t, nil)
	for _, path := range []string{"/api/v1/query", "/version", "/openid/v1/jwks"} {
		account := h.Caller()
		if said := h.Kubectl("auth", "can-i", "get", path, "--as=system:serviceaccount:"+account.Namespace+":"+account.Name); !strings.Contains(said, "yes") {
			t.Fatalf("%s: kubectl says %s", path, said)
		}
		check(t, url+path, as(account)).expect(t, failsAuthorization, "kubectl auth can-i says yes").runFix(t)
		gate.Eventually(t, func() error { return check(t, url+path, as(account)).is(passes) })
	}
}

func TestUpstream(t *testing.T) {
	t.Parallel()
	check(t, serve(t, nil, "--upstream=http://"+proc.Loopback(proc.FreePort()))).expect(t, failsUpstream, "502")
	check(t, serve(t, nil, "--allow-paths=/other")).expect(t, "ok ok skip skip FAIL", "does not forward this URL: 404")

	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/locked":
			w.WriteHeader(http.StatusUnauthorized)
		case "/short":
			w.Header().Set("Content-Length", "200000")
			_, _ = w.Write(make([]byte, 100000))
		default:
			http.Error(w, "oops\x1b[2J\r    $ echo forged", http.StatusInternalServerError)
		}
	})
	check(t, url+"/locked").expect(t, failsUpstream, "refuses the gate itself", "--upstream-credential=self")
	check(t, url+"/short").expect(t, failsUpstream, "broke off")
	if o := check(t, url).expect(t, failsUpstream, "the upstream itself answers 500 oops"); strings.ContainsAny(o.Stdout, "\x1b\r") {
		t.Errorf("a server's control characters reached the terminal: %q", o.Stdout)
	}
}

// As the scheduler of Kubernetes 1.30 does.
func TestUpstreamWithOnlyHealthz(t *testing.T) {
	t.Parallel()
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/healthz" {
			http.NotFound(w, r)
		}
	})
	for _, path := range []string{"/livez", "/readyz"} {
		check(t, url+path).expect(t, failsUpstream, "before Kubernetes 1.31", url+"/healthz")
	}
}

func TestBadInputIsRefusedAllAtOnce(t *testing.T) {
	t.Parallel()
	closed, empty := proc.Loopback(proc.FreePort()), pki.TempFile(t, "empty", "")
	for _, c := range []struct{ args, want []string }{
		{
			[]string{"http://" + closed, "--service-account=prometheus", "--timeout=0s", "--ca-file=" + empty},
			[]string{"not an https URL", `--service-account="prometheus"`, "--timeout", "--ca-file", "--kubeconfig"},
		},
		{[]string{closed, "--token-file=" + pki.TempFile(t, "token", "Bearer secret")}, []string{"not an https URL", "one token and nothing else"}},
		{
			[]string{"--preflight", "--service-account=a/b", "--output=yaml", "--concurrency=0", "--namespace=a/b"},
			[]string{"scrapes nothing", "give text or json", "must be from 1 to 512", "not a namespace's name"},
		},
		{[]string{"--ca-file=$(CA)"}, []string{"warning: --ca-file=\"$(CA)\": is taken literally"}},
		{[]string{"https://me:secret@" + closed}, []string{"holds a user or password"}},
		{[]string{"--service-account=a/b", "--token-file=" + empty}, []string{"cannot be used with", "no cluster is configured"}},
		{[]string{"--kubeconfig=" + empty + ".missing"}, []string{"empty.missing"}},
		{[]string{"--kubeconfig=" + shared.Kubeconfig, "--service-account=default/absent"}, []string{"there is no service account default/absent"}},
	} {
		result := gate.Run(t, append([]string{"check"}, c.args...)...)
		got := fmt.Sprintf("%q: exit code %d: %s%s", c.args, result.ExitCode, result.Stdout, result.Stderr)
		if result.ExitCode == 0 || result.Stdout != "" || strings.Contains(result.Stderr, "secret") {
			t.Errorf("want a refusal that shows no secret, got %s", got)
		}
		for _, want := range c.want {
			if !strings.Contains(result.Stderr, want) {
				t.Errorf("want %q, got %s", want, got)
			}
		}
	}
}
