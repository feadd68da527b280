// Package load holds the built binary to docs/security.md, under floods,
// faults and hostile input. All traffic is bounded and stays on loopback.
//
// Tests that load the machine run one after another. Those that mostly wait
// are parallel, and so run after them.
package load

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/traffic"
)

const (
	// memoryLimit is that of the shipped manifests, in MiB.
	memoryLimit = 128

	floodAddress = "127.0.0.66"
	otherAddress = "127.0.0.7"
)

var shared *cluster.Cluster

func TestMain(m *testing.M) { cluster.Main(m, &shared, cluster.Options{}) }

// target is a gate in front of an upstream, with a caller who may get every path.
type target struct {
	*gate.Gate
	t        *testing.T
	cluster  *cluster.Cluster
	upstream *gate.Upstream
	caller   cluster.Account
	// address is the listener's, and url is /metrics there.
	address, url string
	// monitor reads the gate's own metrics, at ownURL.
	monitor *gate.Client
	ownURL  string
}

// start serves handler, or else an empty page. args may override any flag.
func start(t *testing.T, c *cluster.Cluster, handler http.HandlerFunc, args ...string) *target {
	t.Helper()
	g := &target{t: t, cluster: c, caller: c.T(t).Caller("*"), upstream: gate.NewUpstream(t, gate.UpstreamOptions{Handler: unpooled(handler)})}
	user, flags := gate.Credentials(t, c)
	flags = append(flags, "--secure-listen-address=127.0.0.1:0", "--upstream="+g.upstream.URL,
		"--client-ca-file="+c.CAFile, "--proxy-endpoints-port="+strconv.Itoa(proc.FreePort()))
	g.Gate = gate.Start(t, append(flags, args...)...)
	g.User = user
	g.address, g.url = g.Address("default"), g.URL("default")+"/metrics"
	g.ownURL = g.URL("proxy-endpoints") + "/metrics"
	g.monitor = gate.NewClient(t, gate.ClientOptions{CA: c.CA, Cert: c.CA.Client(g.caller.User, "monitor")})
	return g
}

// unpooled ends each connection after one reply. The gate would otherwise keep
// some for a while on purpose, which a count of descriptors cannot tell from a leak.
func unpooled(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		if handler != nil {
			handler(w, r)
		}
	}
}

// client connects from the given address.
func (g *target) client(from string, options gate.ClientOptions) *gate.Client {
	options.CA = g.cluster.CA
	client := gate.NewClient(g.t, options)
	client.Transport.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
		return traffic.Dial(ctx, from, address)
	}
	return client
}

// knownCaller returns a client that has been let in once.
func (g *target) knownCaller(options gate.ClientOptions) *gate.Client {
	g.t.Helper()
	options.Token = g.caller.Token
	client := g.client(otherAddress, options)
	g.await(client, http.StatusOK)
	return client
}

func (g *target) await(client *gate.Client, status int) {
	g.t.Helper()
	client.Await(g.url, status)
}

func (g *target) metrics() gate.Metrics {
	g.t.Helper()
	g.monitor.Await(g.ownURL, http.StatusOK)
	return g.monitor.Metrics(g.ownURL)
}

// largeToken returns a valid token of the caller's, as large as a directory's.
func (g *target) largeToken() string {
	audiences := []string{cluster.Audience, strings.Repeat("a", 9<<10)}
	return g.cluster.T(g.t).ServiceAccount(g.caller.Namespace, g.caller.Name, cluster.TokenOptions{Audiences: audiences}).Token
}

func (g *target) checkMemory() {
	g.t.Helper()
	peak := g.PeakResidentMiB()
	g.t.Logf("peak memory %.1f MiB", peak)
	if peak > memoryLimit {
		g.t.Errorf("that is over the limit of %d MiB", memoryLimit)
	}
}

// baseline returns a function that waits until the gate has no more goroutines
// and descriptors than now.
func (g *target) baseline() (awaitReturn func()) {
	g.t.Helper()
	before := g.metrics()
	return func() {
		g.t.Helper()
		gate.Eventually(g.t, func() error {
			now := g.metrics()
			// Gathering the metrics starts goroutines, of which a varying number are counted.
			for name, noise := range map[string]float64{"rbacgate_connections": 0, "process_open_fds": 0, "go_goroutines": 3} {
				if was := before.Sum(name); was == 0 || now.Sum(name) > was+noise {
					return fmt.Errorf("%s is %v, and was %v", name, now.Sum(name), was)
				}
			}
			return nil
		})
	}
}
