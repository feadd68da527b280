// Package cgroup_test runs the built binary in a real memory cgroup, which needs root:
// under the loads that docs/security.md says it serves, and under floods. With
// PEER_BIN set to a kube-rbac-proxy binary, that meets the same floods.
//
// Tests that load the machine run one after another.
package cgroup_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/rbacgate/rbacgate/test/internal/cgroup"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/traffic"
)

const (
	// shippedLimit is the memory limit of our manifests, and smallLimit what
	// kube-prometheus gives its proxies, in MiB.
	shippedLimit, smallLimit = 128, 40

	floodAddress, callerAddress = "127.0.0.66", "127.0.0.7"
)

var shared *cluster.Cluster

func TestMain(m *testing.M) { cluster.Main(m, &shared, cluster.Options{}) }

// container is a proxy with a memory limit, and a caller who may do anything there.
type container struct {
	*gate.Gate
	*cgroup.Group
	t            *testing.T
	caller       cluster.Account
	address, url string
}

// start runs binary with default flags, apart from args and the public route /open.
// Its upstream is a Go server that answers /metrics, and leaves the rest to handler.
func start(t *testing.T, binary string, mebibytes int, handler http.HandlerFunc, args ...string) *container {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("/metrics", func(http.ResponseWriter, *http.Request) {})
	if handler != nil {
		mux.Handle("/", handler)
	}
	upstream := httptest.NewUnstartedServer(mux)
	upstream.Config.Protocols = new(http.Protocols)
	upstream.Config.Protocols.SetHTTP1(true)
	upstream.Config.Protocols.SetUnencryptedHTTP2(true)
	upstream.Start()
	t.Cleanup(func() { _ = upstream.Config.Close() })

	c := &container{t: t, Group: cgroup.New(t, mebibytes), caller: shared.T(t).Caller(), address: proc.Loopback(proc.FreePort())}
	c.url = "https://" + c.address
	shared.T(t).Grant(cluster.User(c.caller.User),
		rbacv1.PolicyRule{Verbs: []string{"*"}, NonResourceURLs: []string{"*"}},
		rbacv1.PolicyRule{Verbs: []string{"*"}, APIGroups: []string{""}, Resources: []string{"pods"}})
	user, credentials := gate.Credentials(t, shared)
	cmd := exec.Command(binary, slices.Concat(credentials, []string{
		"--secure-listen-address=" + c.address, "--upstream=" + upstream.URL, "--client-ca-file=" + shared.CAFile, "--ignore-paths=/open",
	}, args)...)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	c.Gate = gate.StartCommand(t, c.Confine(cmd))
	c.User = user
	// This asks for no review, so the caches stay cold.
	anonymous := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, NewConnections: true})
	must.Succeed(t, c.Await(func() error { return anonymous.Check(c.url+"/metrics", http.StatusUnauthorized) }))
	return c
}

// client connects from callerAddress, and has the caller's token unless options has another.
func (c *container) client(options gate.ClientOptions) *gate.Client {
	if options.CA = shared.CA; options.Token == "" {
		options.Token = c.caller.Token
	}
	client := gate.NewClient(c.t, options)
	client.Transport.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
		return traffic.Dial(ctx, callerAddress, address)
	}
	return client
}

func (c *container) scrape(client *gate.Client) error {
	return client.Check(c.url+"/metrics?namespace=default", http.StatusOK)
}
