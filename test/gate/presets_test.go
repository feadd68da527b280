package gate_test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// servePresets starts a gate whose own user may get paths. Each test binds the
// components' ports on an address of its own, which is returned.
func servePresets(t *testing.T, paths []string, args ...string) (*gate.Gate, string) {
	t.Helper()
	ip := ownLoopbackIP()
	user, flags := gate.Credentials(t, shared)
	shared.T(t).Grant(cluster.User(user), cluster.WatchClientCA())
	if paths != nil {
		shared.T(t).Grant(cluster.User(user), cluster.GetPaths(paths...))
	}
	certFile, keyFile := shared.CA.Server(ip).Files(t)
	flags = append(flags, "--node-ip="+ip, "--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile)
	return gate.Start(t, append(flags, args...)...), ip
}

func ownLoopbackIP() string {
	return fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(254), rand.IntN(256), 1+rand.IntN(254))
}

func preset(name string, port int) string { return fmt.Sprintf("--preset=%s:%d", name, port) }

func TestPresetsInFrontOfTheRealComponents(t *testing.T) {
	t.Parallel()
	ports, paths := shared.Ports, []string{"/metrics", "/metrics/slis", "/metrics/resources"}
	g, ip := servePresets(t, paths,
		preset("kube-scheduler", ports.Scheduler), preset("kube-controller-manager", ports.ControllerManager), preset("etcd", ports.EtcdMetrics))
	everything, onlyMetrics := reader(t, "*"), reader(t, "/metrics")
	// With a preset, the API server's client CA is the default.
	byCertificate := withCert(t, shared.CA.Client(grantedUser(t, "/metrics")))

	for name, test := range map[string]struct {
		port                 int
		series               string
		more, probes, hidden []string
	}{
		"kube-scheduler":          {ports.Scheduler, "scheduler_pending_pods", paths[1:], []string{"/healthz", "/livez", "/readyz"}, []string{"/configz", "/debug/pprof/", "/"}},
		"kube-controller-manager": {ports.ControllerManager, "workqueue_adds_total", paths[1:2], []string{"/healthz"}, []string{"/configz", "/debug/pprof/", "/metrics/resources"}},
		"etcd":                    {ports.EtcdMetrics, "etcd_server_has_leader", nil, []string{"/health", "/livez", "/readyz"}, []string{"/version", "/metrics/slis"}},
	} {
		url := fmt.Sprint("https://", ip, ":", test.port)
		if got := g.URL(name); got != url {
			t.Fatalf("%s listens at %s, want %s", name, got, url)
		}
		for _, client := range []*gate.Client{onlyMetrics, byCertificate} {
			if len(client.Metrics(url+"/metrics").Select(test.series)) == 0 {
				t.Errorf("%s has no %s", name, test.series)
			}
			expect.Contains(t, client.Expect(url+"/metrics/rbacgate", 200).Body, "rbacgate_build_info")
		}
		for _, path := range []string{"/metrics", "/metrics/rbacgate"} {
			anonymous(t).Expect(url+path, 401)
			expectStatus(t, everything, "POST", url+path, 405)
		}
		expectStatus(t, onlyMetrics, "HEAD", url+"/metrics", 200)
		for _, path := range test.more {
			everything.Expect(url+path, 200)
			expectRefusal(t, onlyMetrics, url+path, 403, "authorization")
		}
		for _, path := range test.probes {
			anonymous(t).Await(url+path, 200)
		}
		for _, path := range test.hidden {
			expectRefusal(t, everything, url+path, 404, "route")
		}
	}
}

// The scheduler authorizes the gate in turn, so the gate's rights are a ceiling.
func TestSchedulerRefusesAGateWithoutPermission(t *testing.T) {
	t.Parallel()
	g, _ := servePresets(t, nil, preset("kube-scheduler", shared.Ports.Scheduler))
	got := reader(t, "/metrics").Get(g.URL("kube-scheduler") + "/metrics")
	if got.Status != 403 || got.Header.Get(names.StageHeader) == "authorization" {
		t.Errorf("got %d %v, want the scheduler's 403", got.Status, got.Header)
	}
}

func TestPresetOnAnAddressThatTheNodeLacks(t *testing.T) {
	t.Parallel()
	g := gate.Serve(t, shared, preset("etcd", shared.Ports.EtcdMetrics), "--node-ip=192.0.2.1") // only ever bound to
	if line := g.WaitLog("level=WARN", "listener=etcd"); !strings.Contains(line, "check --node-ip") || strings.Contains(line, "0.0.0.0") {
		t.Error(line)
	}
}

// The real kube-proxy needs root and a node, which make e2e gives it.
func TestKubeProxyPreset(t *testing.T) {
	t.Parallel()
	port := proc.FreePort()
	upstream := gate.NewUpstream(t, gate.UpstreamOptions{Address: proc.Loopback(port)})
	g, _ := servePresets(t, nil, preset("kube-proxy", port))
	s := sidecar{g, upstream, g.URL("kube-proxy")}
	expectStatuses(t, reader(t, "*"), s, map[string]int{"GET /metrics": 200, "GET /metrics/slis": 200, "GET /proxyMode": 404, "GET /configz": 404})
	expectStatuses(t, anonymous(t), s, map[string]int{"GET /metrics": 401, "GET /healthz": 200})
	for _, seen := range upstream.Requests() {
		if seen.Header.Get("Authorization") != "" {
			t.Errorf("%s carried a token over plain HTTP", seen.URI)
		}
	}
}

func TestPresetFindsItsComponentOnIPv6(t *testing.T) {
	t.Parallel()
	port := proc.FreePort()
	gate.NewUpstream(t, gate.UpstreamOptions{Address: fmt.Sprint("[::1]:", port)})
	g, _ := servePresets(t, nil, preset("etcd", port))
	expect.Contains(t, reader(t, "/metrics").Expect(g.URL("etcd")+"/metrics", 200).Body, gate.UpstreamBody)
}

func TestPresetHoldsThePortOnlyWhileItsComponentIsOnLoopback(t *testing.T) {
	t.Parallel()
	port, ownPort := proc.FreePort(), proc.FreePort()
	g, ip := servePresets(t, nil, preset("etcd", port), fmt.Sprint("--proxy-endpoints-port=", ownPort))
	address, own := fmt.Sprint(ip, ":", port), fmt.Sprint("https://", ip, ":", ownPort)
	client := reader(t, "/metrics")
	expectHeld := func(want float64) {
		t.Helper()
		gate.Eventually(t, func() error {
			if got := client.Metrics(own+"/metrics").Select("rbacgate_listener_up", "listener=etcd"); len(got) != 1 || float64(got[0].Value) != want {
				return fmt.Errorf("got %v, want %v", got, want)
			}
			return nil
		})
	}

	client.Await(own+"/livez", 200)
	expectHeld(0)
	must.Succeed(t, refused(address))

	component := gate.NewUpstream(t, gate.UpstreamOptions{Address: proc.Loopback(port)})
	client.Await("https://"+address+"/metrics", 200)
	expectHeld(1)

	// The component is switched to every address, and retries as a crash-looping one does.
	component.Close()
	var everywhere net.Listener
	gate.Eventually(t, func() (err error) {
		everywhere, err = net.Listen("tcp", fmt.Sprint(":", port))
		return err
	})
	// The gate sees it accept on loopback, cannot bind, and lives on.
	g.WaitLog("address already in use")
	expectHeld(0)

	must.Succeed(t, everywhere.Close())
	// A child that another test has just forked holds a copy of the socket until it execs.
	gate.Eventually(t, func() error { return refused(proc.Loopback(port)) })
	gate.NewUpstream(t, gate.UpstreamOptions{Address: proc.Loopback(port)})
	client.Await("https://"+address+"/metrics", 200)
}

func TestAPIServerHealthPreset(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{APIServerArgs: []string{"--anonymous-auth=false"}})
	gate.NewClient(t, gate.ClientOptions{CA: c.CA}).Expect(c.URL+"/readyz", 401)

	file := filepath.Join(t.TempDir(), "client.pem")
	g := gate.Start(t, preset("kube-apiserver-health", c.Ports.APIServer), "--node-ip="+ownLoopbackIP(), "--tls-reload-interval=50ms",
		"--upstream-client-cert-file="+file, "--upstream-client-key-file="+file)
	url, kubelet := g.URL("kube-apiserver-health"), likeKubelet(anonymous(t))
	expect.Contains(t, url, ":6480")
	kubelet.Expect(url+"/readyz", 503)

	must.Succeed(t, pki.WriteFile(file, c.CA.Client(names.HealthUser).PEM()))
	for _, path := range []string{"/readyz", "/livez", "/healthz"} {
		kubelet.Await(url+path, 200)
	}
	if got := kubelet.Expect(url+"/readyz?verbose", 200).Body; len(got) > 20 {
		t.Errorf("?verbose listed the checks: %q", got)
	}
	for _, path := range []string{"/version", "/api", "/metrics", "/metrics/rbacgate", "/readyz/etcd"} {
		expectRefusal(t, kubelet, url+path, 404, "route")
	}

	c.StopAPIServer()
	kubelet.Await(url+"/readyz", 502)
}

// An API server answers 403 until it has read its roles, which is too brief to catch in the real one.
func TestAPIServerHealthWhileStarting(t *testing.T) {
	t.Parallel()
	port, options := proc.FreePort(), servesTLS(shared.CA.Server())
	options.Address = proc.Loopback(port)
	options.Handler = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }
	upstream := gate.NewUpstream(t, options)
	certFile, keyFile := shared.CA.Client(names.HealthUser).Files(t)
	g := gate.Start(t, preset("kube-apiserver-health", port), "--node-ip="+ownLoopbackIP(),
		"--upstream-client-cert-file="+certFile, "--upstream-client-key-file="+keyFile)
	likeKubelet(anonymous(t)).Expect(g.URL("kube-apiserver-health")+"/readyz", 503)
	if got := upstream.Last().User; got != names.HealthUser {
		t.Errorf("the probe went as %q", got)
	}
}
