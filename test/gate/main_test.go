// Package gate_test tests the built binary from outside, against a real control plane.
package gate_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// nodeIP stands for the node's address, beside the components' 127.0.0.1.
const nodeIP = "127.0.0.2"

var shared *cluster.Cluster

func TestMain(m *testing.M) {
	cluster.Main(m, &shared, cluster.Options{ControllerManager: true, Scheduler: true})
}

// sidecar is a gate in front of a recording upstream.
type sidecar struct {
	*gate.Gate
	upstream *gate.Upstream
	url      string
}

// serve starts a gate with the fewest flags that work, followed by args.
func serve(t *testing.T, args ...string) sidecar {
	t.Helper()
	return serveWith(t, gate.UpstreamOptions{}, args...)
}

func serveWith(t *testing.T, options gate.UpstreamOptions, args ...string) sidecar {
	t.Helper()
	upstream := gate.NewUpstream(t, options)
	g := gate.Serve(t, shared, append([]string{"--secure-listen-address=127.0.0.1:0", "--upstream=" + upstream.URL}, args...)...)
	return sidecar{g, upstream, g.URL("default")}
}

// serveRoutes starts a gate whose config file has one listener with those routes.
func serveRoutes(t *testing.T, routes string, args ...string) sidecar {
	t.Helper()
	upstream := gate.NewUpstream(t, gate.UpstreamOptions{})
	config := configFile(t, "- {name: app, address: '127.0.0.1:0', upstream: {url: %q}, routes: [%s]}", upstream.URL, routes)
	g := gate.Serve(t, shared, append(args, config)...)
	return sidecar{g, upstream, g.URL("app")}
}

// configFile returns the flag for a file with those listeners.
func configFile(t *testing.T, listeners string, args ...any) string {
	t.Helper()
	return "--config-file=" + pki.TempFile(t, "config.yaml", "apiVersion: rbacgate/v1\nkind: Config\nlisteners:\n"+fmt.Sprintf(listeners, args...))
}

func anonymous(t *testing.T) *gate.Client { return withToken(t, "") }

func withToken(t *testing.T, token string) *gate.Client {
	return gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Token: token})
}

func withCert(t *testing.T, cert *pki.Cert) *gate.Client {
	return gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Cert: cert})
}

// reader returns the client of a new service account that may get paths.
func reader(t *testing.T, paths ...string) *gate.Client {
	t.Helper()
	return withToken(t, shared.T(t).Caller(paths...).Token)
}

// grantedUser returns the name of a new user who may get paths.
func grantedUser(t *testing.T, paths ...string) string {
	t.Helper()
	user := cluster.UniqueName("user")
	shared.T(t).Grant(cluster.User(user), cluster.GetPaths(paths...))
	return user
}

// expectRefusal checks that the gate itself answered a GET, at that stage.
func expectRefusal(t *testing.T, client *gate.Client, url string, status int, stage string) gate.Response {
	t.Helper()
	response := client.Expect(url, status)
	if got := response.Header.Get(names.StageHeader); got != stage {
		t.Errorf("GET %s stopped at stage %q, want %q", url, got, stage)
	}
	return response
}

func expectStatus(t *testing.T, client *gate.Client, method, url string, status int) {
	t.Helper()
	if got := client.Do(method, url); got.Status != status {
		t.Errorf("%s %s: status %d, want %d: %s", method, url, got.Status, status, got.Body)
	}
}

func expectUntouched(t *testing.T, upstream *gate.Upstream) {
	t.Helper()
	if requests := upstream.Requests(); len(requests) > 0 {
		t.Errorf("the upstream was reached: %+v", requests)
	}
}

func newRequest(t *testing.T, method, url, body string) *http.Request {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must.Succeed(t, err)
	return request
}
