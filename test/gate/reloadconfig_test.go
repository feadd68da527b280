package gate_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

func configOf(upstream, routes string) string {
	return fmt.Sprintf("apiVersion: rbacgate/v1\nkind: Config\nlisteners:\n- {name: app, address: '127.0.0.1:0', upstream: {url: %q}, routes: [%s]}\n", upstream, routes)
}

// reloadTo replaces a config file, and waits until the gate has loaded it.
func reloadTo(t *testing.T, g *gate.Gate, path, content string) {
	t.Helper()
	before := len(g.Lines("msg=reloaded"))
	must.Succeed(t, pki.WriteFile(path, []byte(content)))
	gate.Eventually(t, func() error {
		if len(g.Lines("msg=reloaded")) == before {
			return fmt.Errorf("%s is not reloaded", path)
		}
		return nil
	})
}

// Each version has an upstream of its own, and lets in one user of its own. Half of each would
// show as a user at the other's upstream.
func TestNoRequestSeesHalfAReload(t *testing.T) {
	t.Parallel()
	users, versions := []string{"ann", "bob"}, map[string]string{}
	for _, user := range users {
		upstream := gate.NewUpstream(t, gate.UpstreamOptions{Handler: func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, user+" "+r.Header.Get("X-Remote-User"))
		}})
		versions[user] = configOf(upstream.URL, "{path: /private, alwaysAllow: {users: ["+user+"]}}")
	}
	path := pki.TempFile(t, "config.yaml", versions["bob"])
	g := gate.Serve(t, shared, "--config-file="+path, "--reload-config", reloadFast,
		"--auth-header-fields-enabled", "--client-ca-file="+pki.TempFile(t, "ca.crt", shared.CA.CertPEM))
	url := g.URL("app") + "/private"

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	var served atomic.Int64
	clients := map[string]*gate.Client{}
	for i := range 8 {
		user := users[i%2]
		client := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Cert: shared.CA.Client(user), HTTP2: i < 4})
		clients[user] = client
		running.Go(func() {
			for ; ctx.Err() == nil; served.Add(1) {
				if got, err := client.Try(http.MethodGet, url); err != nil || got.Status != 403 && got.Body != user+" "+user {
					t.Errorf("%s got %d %q, %v", user, got.Status, got.Body, err)
					return
				}
			}
		})
	}
	for i := range 20 {
		reloadTo(t, g, path, versions[users[i%2]])
		// On connections, and with cached answers, that are older than the reload.
		clients[users[i%2]].Expect(url, 200)
		clients[users[1-i%2]].Expect(url, 403)
	}
	t.Logf("%d requests", served.Load())
}

func TestBadConfigKeepsTheLastGoodOne(t *testing.T) {
	t.Parallel()
	upstream, port := gate.NewUpstream(t, gate.UpstreamOptions{}), proc.FreePort()
	good := configOf(upstream.URL, "{path: /metrics}")
	path := pki.TempFile(t, "config.yaml", good)
	g := gate.Serve(t, shared, "--config-file="+path, "--reload-config", reloadFast, "--node-ip=127.0.0.1", fmt.Sprint("--proxy-endpoints-port=", port))
	s, client := sidecar{g, upstream, g.URL("app")}, reader(t, "/metrics")
	awaitMore := keepRequesting(t, s.url+"/metrics", readerOptions(t))
	expectMetrics := func(want string) {
		t.Helper()
		m := client.Metrics(g.URL("proxy-endpoints") + "/metrics")
		if got := fmt.Sprint(m.Sum("rbacgate_config_reloads_total", "result=rejected"), m.Sum("rbacgate_config_last_reload_successful")); got != want {
			t.Errorf("the rejected versions and the gauge are %s, want %s", got, want)
		}
	}

	open := configOf(upstream.URL, "{path: /metrics, access: public}, {path: /new, access: public}")
	for _, bad := range [][2]string{
		{"", "the file is empty"},
		{open[:len(open)-10], "yaml: "},
		{strings.Replace(open, "access", "acess", 1), "unknown key"},
		{strings.Replace(open, "127.0.0.1:0", "127.0.0.2:0", 1), "a change of listeners needs a restart"},
		{strings.Replace(open, "name: app", "name: other", 1), "would give it other on 127.0.0.1:0"},
		{"authorization: {static: [{user: {name: ann}, path: /metrics}]}", "applies only to --upstream"},
	} {
		spoil(t, s, awaitMore, path, []byte(bad[0]))
		g.WaitLog("keeping the last good version", bad[1])
		anonymous(t).Expect(s.url+"/metrics", 401)
	}
	expectMetrics("6 0")

	reloadTo(t, g, path, "\ufeff---\r\n# saved on Windows\r\n"+strings.ReplaceAll(open, "\n", "\r\n"))
	anonymous(t).Expect(s.url+"/new", 200)
	expectMetrics("6 1")
}

func TestReloadOfAnAuthorizationFile(t *testing.T) {
	t.Parallel()
	account := shared.T(t).Caller("/metrics")
	path := pki.TempFile(t, "config.yaml", "authorization: {static: [{user: {name: ann}, path: /metrics}]}")
	s, fixed := serve(t, "--config-file="+path, "--reload-config", reloadFast), serve(t, "--config-file="+path, reloadFast)
	client := withToken(t, account.Token)
	client.Expect(s.url+"/metrics", 200)
	reloadTo(t, s.Gate, path, "authorization: {resourceAttributes: {resource: secrets, team: a}}")
	client.Expect(s.url+"/metrics", 403) // though its permission on the path is cached
	s.WaitLog("unknown key, ignored")
	client.Expect(fixed.url+"/metrics", 200)
}

func TestBrokenClientCAHoldsUpNoReload(t *testing.T) {
	t.Parallel()
	upstream := gate.NewUpstream(t, gate.UpstreamOptions{}).URL
	path, ca := pki.TempFile(t, "config.yaml", configOf(upstream, "{path: /a, access: public}")), pki.TempFile(t, "ca.crt", shared.CA.CertPEM)
	g := gate.Serve(t, shared, "--config-file="+path, "--client-ca-file="+ca, "--reload-config", reloadFast)
	anonymous(t).Expect(g.URL("app")+"/a", 200)
	must.Succeed(t, pki.WriteFile(ca, []byte("junk")))
	reloadTo(t, g, path, configOf(upstream, "{path: /b, access: public}"))
	anonymous(t).Expect(g.URL("app")+"/a", 404)
}

func TestBrokenUpstreamFilesHoldUpNoReload(t *testing.T) {
	t.Parallel()
	upstream := gate.NewUpstream(t, gate.UpstreamOptions{TLS: &tls.Config{Certificates: []tls.Certificate{shared.CA.Server().TLS()}}}).URL
	ca, pair := pki.TempFile(t, "ca.crt", shared.CA.CertPEM), pki.TempFile(t, "pair.pem", shared.CA.Client("gate").PEM())
	config := func(ca, path string) string {
		return strings.Replace(configOf(upstream, "{path: "+path+", access: public}"),
			"{url:", fmt.Sprintf("{caFile: %s, clientCertFile: %s, clientKeyFile: %[2]s, url:", ca, pair), 1)
	}
	path := pki.TempFile(t, "config.yaml", config(ca, "/a"))
	g := gate.Serve(t, shared, "--config-file="+path, "--reload-config", reloadFast)
	anonymous(t).Expect(g.URL("app")+"/a", 200)
	must.Succeed(t, pki.WriteFile(ca, []byte("junk")))
	must.Succeed(t, pki.WriteFile(pair, []byte("junk")))
	reloadTo(t, g, path, config(ca, "/b"))
	anonymous(t).Expect(g.URL("app")+"/a", 404)
	anonymous(t).Expect(g.URL("app")+"/b", 200)

	// Of this file the gate has no good version.
	must.Succeed(t, pki.WriteFile(path, []byte(config(ca+".new", "/c"))))
	g.WaitLog("keeping the last good version", ca+".new")
	anonymous(t).Expect(g.URL("app")+"/b", 200)
}

func TestFirstAuthorizedRouteNeedsARestart(t *testing.T) {
	t.Parallel()
	upstream := gate.NewUpstream(t, gate.UpstreamOptions{}).URL
	path := pki.TempFile(t, "config.yaml", configOf(upstream, "{path: /a, access: public}"))
	g := gate.Start(t, "--config-file="+path, "--reload-config", reloadFast)
	g.Address("app")
	must.Succeed(t, pki.WriteFile(path, []byte(configOf(upstream, "{path: /a}"))))
	g.WaitLog("keeping the last good version", "the first authorized route needs a restart")
}
