// Package library runs the programs of examples/library against a real API server.
package library

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

// start runs an example as a user who may only create reviews, and returns its URL.
func start(t *testing.T, c *cluster.Cluster, binary string) string {
	t.Helper()
	user, dir, address := cluster.UniqueName("example"), t.TempDir(), proc.Loopback(proc.FreePort())
	c.T(t).Grant(cluster.User(user), cluster.CreateReviews())
	must.Succeed(t, c.CA.Server().Write(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")))
	cmd := exec.Command(binary, "-address="+address, "-cert-dir="+dir, "-client-ca-file="+c.CAFile,
		"-kubeconfig="+c.T(t).Kubeconfig(cluster.Credential{Cert: c.CA.Client(user)}))
	cmd.Env = []string{"HOME=" + dir}
	kubelet := gate.NewClient(t, gate.ClientOptions{CA: c.CA})
	must.Succeed(t, gate.StartCommand(t, cmd).Await(func() error { return kubelet.Check("https://"+address+"/healthz", http.StatusOK) }))
	return "https://" + address
}

func TestExamples(t *testing.T) {
	examples := []struct{ name, path, byToken, byCertificate, binary, url string }{
		{name: "server", path: "/hello", byToken: "hello, system:serviceaccount:", byCertificate: "hello, scraper\n"},
		{name: "controller", path: "/metrics", byToken: "certwatcher_read_certificate_total", byCertificate: "rbacgate_requests_total{"},
	}
	for i, e := range examples {
		examples[i].binary = tools.Build(t, "examples/library", "./"+e.name)
	}
	c := cluster.New(t, cluster.Options{})
	c.T(t).Grant(cluster.User("scraper"), cluster.GetPaths("/hello", "/metrics"))
	allowed, denied, unseen := c.T(t).Caller("/hello", "/metrics"), c.T(t).Caller(), c.T(t).Caller("/hello", "/metrics")
	for i, e := range examples {
		examples[i].url = start(t, c, e.binary)
	}
	expect := func(t *testing.T, url string, caller gate.ClientOptions, status int, part string) {
		t.Helper()
		caller.CA = c.CA
		for _, caller.HTTP2 = range []bool{false, true} {
			if body := gate.NewClient(t, caller).Expect(url, status).Body; !strings.Contains(body, part) {
				t.Errorf("%s lacks %q: %.300s", url, part, body)
			}
		}
	}

	for _, e := range examples {
		t.Run(e.name, func(t *testing.T) {
			page := e.url + e.path
			expect(t, page, gate.ClientOptions{}, http.StatusUnauthorized, "no bearer token")
			expect(t, page, gate.ClientOptions{Token: "junk"}, http.StatusUnauthorized, "unauthorized")
			expect(t, page, gate.ClientOptions{Token: denied.Token}, http.StatusForbidden, denied.User)
			expect(t, page, gate.ClientOptions{Token: allowed.Token}, http.StatusOK, e.byToken)
			expect(t, page, gate.ClientOptions{Cert: pki.NewCA("other").Client("scraper")}, http.StatusUnauthorized, "unauthorized")
			expect(t, page, gate.ClientOptions{Cert: c.CA.Client("other")}, http.StatusForbidden, `"other"`)
			expect(t, page, gate.ClientOptions{Cert: c.CA.Client("scraper")}, http.StatusOK, e.byCertificate)
			expect(t, e.url+"/healthz", gate.ClientOptions{}, http.StatusOK, "ok\n")
		})
	}

	c.StopAPIServer()
	for _, e := range examples {
		t.Run(e.name+" in an outage", func(t *testing.T) {
			expect(t, e.url+e.path, gate.ClientOptions{Token: unseen.Token}, http.StatusServiceUnavailable, "unavailable")
			expect(t, e.url+e.path, gate.ClientOptions{Cert: c.CA.Client("unseen")}, http.StatusServiceUnavailable, "unavailable")
			expect(t, e.url+"/healthz", gate.ClientOptions{}, http.StatusOK, "ok\n")
		})
	}
}
