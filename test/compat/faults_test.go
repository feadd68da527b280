package compat

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// Each test here is a fault of kube-rbac-proxy v0.23.1, and others of its kind.

func TestOpenPathPassesNoForgedIdentity(t *testing.T) {
	t.Parallel()
	var forged []string
	for name := range strings.FieldsSeq(`X-Remote-User x-remote-user X_Remote_User X.Remote.User Remote-User X-Remote-Group X-Remote-Groups
		X-Remote-Extra-Scopes X-Remote-Uid Impersonate-User Impersonate-Extra-Scopes X-Forwarded-User X-Auth-Request-Email X-WebAuth-User
		X-Forwarded-Client-Cert Grpc-Metadata-X-Remote-User X-Who x_who`) {
		forged = append(forged, name+": forged")
	}
	bearer := "Authorization: Bearer " + shared.T(t).Caller("/x").Token
	for _, enabled := range []string{"true", "false"} {
		r := ours.start(t, "--ignore-paths=/open", "--auth-header-user-field-name=X-Who", "--auth-header-fields-enabled="+enabled)
		for _, path := range []string{"/open", "/healthz", "/x"} {
			expect.Equal(t, path, r.raw(t, "GET "+path, append(forged, bearer)...), http.StatusOK)
		}
		expectNeverSeen(t, r.upstream, "forged")
	}
}

func TestOpenPathPassesNoToken(t *testing.T) {
	t.Parallel()
	r, token := ours.start(t, "--ignore-paths=/open"), shared.T(t).Caller().Token
	encoded := base64.RawURLEncoding.EncodeToString([]byte(token))
	for _, header := range []string{
		"Authorization: Bearer " + token, "authorization: bearer " + token, "Authorization: Basic " + token,
		"Authorization: x\r\nAuthorization: Bearer " + token, "Proxy-Authorization: Bearer " + token, "X-Forwarded-Access-Token: " + token,
		"Sec-WebSocket-Protocol: chat, base64url.bearer.authorization.k8s.io." + encoded,
	} {
		expect.Equal(t, "/healthz", r.raw(t, "GET /healthz", header), http.StatusOK)
		expect.Equal(t, "/open", r.raw(t, "GET /open", header), http.StatusOK)
	}
	expect.Equal(t, "the other subprotocol", r.upstream.Last().Header.Get("Sec-WebSocket-Protocol"), "chat")
	expectNeverSeen(t, r.upstream, token)
	expectNeverSeen(t, r.upstream, encoded)
}

func TestTokenBesideAClientCertificateNeverPasses(t *testing.T) {
	t.Parallel()
	r, token := ours.start(t, admitAll(t), clientCA()), shared.T(t).Caller().Token
	for _, http2 := range []bool{false, true} {
		for _, ca := range []*pki.CA{shared.CA, pki.NewCA("other")} {
			c := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Cert: ca.Client("ada"), HTTP2: http2})
			c.Expect(r.url+"/x", http.StatusOK, "Authorization", "Bearer "+token, "Authorization", "Basic "+token)
		}
	}
	expectNeverSeen(t, r.upstream, token)
}

func TestConnectionHeaderCannotRemoveTheIdentity(t *testing.T) {
	t.Parallel()
	r, caller := ours.start(t, admitAll(t), "--auth-header-fields-enabled"), shared.T(t).Caller()
	for _, header := range []string{
		"Connection: X-Remote-User", "Connection: keep-alive, x-remote-groups,X-REMOTE-USER", "Connection: close\r\nConnection: X-Remote-Groups",
		"Connection: X-Forwarded-For", "Connection: Upgrade, X-Remote-User\r\nUpgrade: websocket",
	} {
		expect.Equal(t, header, r.raw(t, "GET /x", header, "Authorization: Bearer "+caller.Token), http.StatusOK)
		seen := r.upstream.Last().Header
		expect.Equal(t, header, fmt.Sprint(seen["X-Remote-User"], seen["X-Remote-Groups"], seen["X-Forwarded-For"]),
			"["+caller.User+"] [system:serviceaccounts|system:serviceaccounts:default|system:authenticated] [127.0.0.1]")
	}
}

func TestStaticRuleNeedsItsGroups(t *testing.T) {
	t.Parallel()
	r := ours.start(t, clientCA(), configFlag(t, `authorization: {static: [
  {user: {groups: [ops, sre]}, path: /x, verb: get}, {user: {name: ada, groups: [ops]}, path: /both}]}`))
	for _, c := range []struct {
		user, group string
		x, both     int
	}{{"ada", "ops", 200, 200}, {"ada", "dev", 403, 403}, {"bob", "ops", 200, 403}, {"bob", "sre", 200, 403}, {"ops", "OPS", 403, 403}} {
		certified(t, c.user, c.group).Expect(r.url+"/x", c.x)
		certified(t, c.user, c.group).Expect(r.url+"/both", c.both)
	}
}

func TestMisspeltKeyStopsTheGate(t *testing.T) {
	t.Parallel()
	for text, key := range map[string]string{
		"{static: [{user: {nmae: alice}, path: /x}]}":                       "authorization.static[0].user.nmae", //nolint:misspell // the fault itself
		"{static: [{user: {group: [ops]}, path: /x}]}":                      "authorization.static[0].user.group",
		"{static: [{usr: {name: alice}, path: /x}]}":                        "authorization.static[0].usr",
		"{static: [{user: {name: alice}, verbs: [get], path: /x}]}":         "authorization.static[0].verbs",
		"{resourceAtributes: {resource: pods}}":                             "authorization.resourceAtributes",
		"{resourceAttributes: {resource: pods}, rewrite: {}}":               "authorization.rewrite",
		"{resourceAttributes: {}, rewrites: {byQueryParam: {name: space}}}": "authorization.rewrites.byQueryParam",
		// What a template leaves of an unset value is a slip too.
		"{static: [{user: {groups: ['']}, path: /x}]}":              "authorization.static[0].user.groups[0]",
		"{static: [{user: {name: }, path: /x}]}":                    "authorization.static[0].user",
		"{resourceAttributes: {resource: pods, subResources: log}}": "authorization.resourceAttributes.subResources",
	} {
		r := ours.launch(t, nil, configFlag(t, "authorization: "+text))
		if r.await() == nil {
			t.Fatalf("started with %s", text)
		}
		expectRefusal(t, gate.Result{ExitCode: r.Wait(), Stderr: r.Logs()}, "config.yaml:1: "+key+":")
	}
	ours.start(t, configFlag(t, "authorization: {resourceAttributes: {resource: pods, group: apps}}")).WaitLog("resourceAttributes.group: unknown key")
}

func TestAllowAndIgnorePathsWorkTogether(t *testing.T) {
	t.Parallel()
	r := ours.start(t, "--allow-paths=/metrics,/api/*", "--ignore-paths=/healthz,/api/open")
	allowed := client(t, account(t, everyPath()).Token)
	for path, want := range map[string][2]int{
		"/metrics": {401, 200}, "/api/x": {401, 200}, "/healthz": {200, 200}, "/api/open": {200, 200}, "/other": {404, 404}, "/livez": {404, 404},
	} {
		expect.Equal(t, path, [2]int{client(t, "").Get(r.url + path).Status, allowed.Get(r.url + path).Status}, want)
	}
}

// kubeconfigAt returns the flag for a kubeconfig whose API server is at url.
func kubeconfigAt(t *testing.T, url string) string {
	t.Helper()
	return "--kubeconfig=" + pki.TempFile(t, "kubeconfig", strings.Replace(string(shared.KubeconfigFor(cluster.Credential{Token: "gate"})), shared.URL, url, 1))
}

func TestUnreachableAPIServerIsNotABadToken(t *testing.T) {
	t.Parallel()
	fake := func(ca *pki.CA, handler http.HandlerFunc) string {
		return gate.NewUpstream(t, gate.UpstreamOptions{Handler: handler, TLS: &tls.Config{Certificates: []tls.Certificate{ca.Server().TLS()}}}).URL
	}
	answering := func(status int) string {
		return fake(shared.CA, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
	}
	token := shared.T(t).Caller("/x").Token
	var checks sync.WaitGroup
	for name, url := range map[string]string{
		"refusing connections": "https://" + proc.Loopback(proc.FreePort()),
		"hanging":              fake(shared.CA, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }),
		"not trusted":          fake(pki.NewCA("other"), nil),
		"not an API server":    fake(shared.CA, nil),
		"failing":              answering(http.StatusInternalServerError),
		"throttling":           answering(http.StatusTooManyRequests),
	} {
		r := ours.start(t, kubeconfigAt(t, url), clientCA())
		for _, c := range []*gate.Client{client(t, token), certified(t, "ada")} {
			checks.Go(func() { expect.Equal(t, name, c.Check(r.url+"/x", http.StatusServiceUnavailable), nil) })
		}
	}
	checks.Wait()
}

// kubeconfigWith returns the flag for a kubeconfig whose user may create one kind of review.
func kubeconfigWith(t *testing.T, resource string) string {
	t.Helper()
	self := account(t, rbacv1.PolicyRule{Verbs: []string{"create"}, APIGroups: []string{"*"}, Resources: []string{resource}})
	return "--kubeconfig=" + shared.T(t).Kubeconfig(cluster.Credential{Token: self.Token})
}

func TestGatesMissingPermissionIsNotABadToken(t *testing.T) {
	t.Parallel()
	c := client(t, shared.T(t).Caller("/x").Token)
	for kubeconfig, reason := range map[string]string{
		kubeconfigWith(t, "subjectaccessreviews"): names.ReasonGateForbidden,
		kubeconfigWith(t, "tokenreviews"):         names.ReasonGateForbidden,
		kubeconfigAt(t, shared.URL):               names.ReasonGateUnauthorized,
	} {
		got := c.Expect(ours.start(t, kubeconfig).url+"/x", http.StatusServiceUnavailable)
		expect.Equal(t, "reason", got.Header.Get(names.ReasonHeader), reason)
	}
}

func TestCertificateMayBeWrittenBeforeItsKey(t *testing.T) {
	t.Parallel()
	serving := shared.CA.Server()
	certFile, keyFile := serving.Files(t)
	r := ours.start(t, "--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile, "--tls-reload-interval=20ms")
	c := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, NewConnections: true})
	check := func() error {
		if !c.Expect(r.url+"/healthz", http.StatusOK).TLS.PeerCertificates[0].Equal(serving.Leaf) {
			return fmt.Errorf("not serving certificate %s", serving.Leaf.SerialNumber)
		}
		return nil
	}
	for name, halfWay := range map[string]func(next *pki.Cert) error{
		"certificate first": func(next *pki.Cert) error { return pki.WriteFile(certFile, next.CertPEM) },
		"key first":         func(next *pki.Cert) error { return pki.WriteFile(keyFile, next.KeyPEM) },
		"half written":      func(next *pki.Cert) error { return pki.WriteFile(certFile, next.CertPEM[:100]) },
		"removed":           func(*pki.Cert) error { return os.Remove(keyFile) },
	} {
		next, warnings := shared.CA.Server(), len(r.Lines("keeping the last good"))
		must.Succeed(t, halfWay(next))
		must.Succeed(t, r.Await(func() error {
			if len(r.Lines("keeping the last good")) == warnings {
				return fmt.Errorf("%s: no warning", name)
			}
			return nil
		}))
		must.Succeed(t, check())
		serving = next
		must.Succeed(t, next.Write(certFile, keyFile))
		gate.Eventually(t, check)
	}
}

func TestHEADNeedsTheVerbGet(t *testing.T) {
	t.Parallel()
	c := client(t, account(t, cluster.GetPaths("/x"), rbacv1.PolicyRule{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"pods"}}).Token)
	for _, text := range []string{"{}", "{resourceAttributes: {resource: pods}}", "{resourceAttributes: {resource: nodes}, static: [{resourceRequest: true, verb: get}]}"} {
		r := ours.start(t, configFlag(t, "authorization: "+text))
		expect.Equal(t, "HEAD with "+text, c.Do(http.MethodHead, r.url+"/x").Status, http.StatusOK)
		expect.Equal(t, "method", r.upstream.Last().Method, http.MethodHead)
		expect.Equal(t, "OPTIONS with "+text, c.Do(http.MethodOptions, r.url+"/x").Status, http.StatusForbidden)
	}
}

// knock connects, sends text, and waits until the proxy has hung up.
func (r running) knock(t *testing.T, text string) {
	t.Helper()
	conn, err := net.Dial("tcp", r.address)
	must.Succeed(t, err)
	defer func() { _ = conn.Close() }()
	must.Succeed(t, conn.SetDeadline(time.Now().Add(proc.Timeout)))
	_, _ = io.WriteString(conn, text)
	_ = conn.(*net.TCPConn).CloseWrite()
	_, _ = io.Copy(io.Discard, conn)
}

func TestSilentConnectionsAreNotLogged(t *testing.T) {
	t.Parallel()
	r, c := ours.start(t, fmt.Sprint("--proxy-endpoints-port=", proc.FreePort())), client(t, shared.T(t).Caller("/metrics").Token)
	metrics, before := r.URL("proxy-endpoints")+"/metrics", r.Logs()
	for range 50 {
		r.knock(t, "")
	}
	for _, text := range []string{"GET / HTTP/1.1\r\n\r\n", "\x16\x03\x01\x02", "SSH-2.0\r\n"} {
		r.knock(t, text)
	}
	gate.Eventually(t, func() error {
		if got := c.Metrics(metrics).Sum("rbacgate_tls_handshake_errors_total"); got < 53 {
			return fmt.Errorf("%v of 53 connections are counted", got)
		}
		return nil
	})
	expect.Equal(t, "new log lines", strings.TrimPrefix(r.Logs(), before), "")
}

// switching is an upstream that agrees to any upgrade.
func switching(t *testing.T) *gate.Upstream {
	return gate.NewUpstream(t, gate.UpstreamOptions{Handler: func(w http.ResponseWriter, r *http.Request) {
		if protocol := r.Header.Get("Upgrade"); protocol != "" {
			w.Header().Set("Connection", "Upgrade")
			w.Header().Set("Upgrade", protocol)
			w.WriteHeader(http.StatusSwitchingProtocols)
		}
	}})
}

func TestUpgradeCannotTunnelPastTheChecks(t *testing.T) {
	t.Parallel()
	upstream, bearer := switching(t), "Authorization: Bearer "+shared.T(t).Caller("/x").Token
	r := ours.start(t, "--upstream="+upstream.URL, "--ignore-paths=/open")
	for protocol, want := range map[string]int{
		"h2c": 200, "H2C": 200, "websocket, h2c": 200, "h2c\r\nUpgrade: websocket": 200, "TLS/1.2": 200, "tcp": 200,
		"websocket": 101, "WebSocket": 101, "SPDY/3.1": 101, "websocket\r\nUpgrade: h2c": 101,
	} {
		for path, want := range map[string]int{"/open": want, "/x": want, "/healthz": http.StatusOK} {
			got := r.raw(t, "GET "+path, bearer, "Connection: Upgrade, HTTP2-Settings", "HTTP2-Settings: AAMAAABk", "Upgrade: "+protocol)
			expect.Equal(t, protocol+" on "+path, got, want)
		}
	}
	expectNeverSeen(t, upstream, "h2c")
	expectNeverSeen(t, upstream, "AAMAAABk")
}

func TestHeadersThatNeverFinishAreCutOff(t *testing.T) {
	t.Parallel()
	r, started := ours.start(t), time.Now()
	var waiting sync.WaitGroup
	watch := func(name string, conn net.Conn, first, everySecond string) {
		must.Succeed(t, conn.SetDeadline(time.Now().Add(25*time.Second)))
		go func() {
			for _, err := io.WriteString(conn, first); err == nil && everySecond != ""; _, err = io.WriteString(conn, everySecond) {
				time.Sleep(time.Second)
			}
		}()
		waiting.Go(func() {
			defer func() { _ = conn.Close() }()
			if _, err := io.Copy(io.Discard, conn); os.IsTimeout(err) || time.Since(started) < 9*time.Second {
				t.Errorf("%s: %v after %s, want a close at 10s", name, err, time.Since(started))
			}
		})
	}
	const unfinished = "GET /x HTTP/1.1\r\nHost: app\r\n"
	watch("stalled", r.dial(t), unfinished, "")
	watch("trickling", r.dial(t), unfinished, "X-More: 1\r\n")
	watch("silent after the handshake", r.dial(t), "", "")
	watch("second request", r.dial(t), "GET /healthz HTTP/1.1\r\nHost: app\r\n\r\n"+unfinished, "")
	tcp, err := net.Dial("tcp", r.address)
	must.Succeed(t, err)
	watch("handshake", tcp, "\x16\x03\x01\x02\x00", "\x00")
	h2, err := tls.Dial("tcp", r.address, &tls.Config{RootCAs: shared.CA.Pool(), NextProtos: []string{"h2"}})
	must.Succeed(t, err)
	const settings, openHeaders = "\x00\x00\x00\x04\x00\x00\x00\x00\x00", "\x00\x00\x01\x01\x00\x00\x00\x00\x01\x82"
	watch("HTTP/2", h2, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"+settings+openHeaders, "")
	waiting.Wait()
}
