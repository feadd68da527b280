package check

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/internal/pki"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func tenantPod(namespace, ip string, gates int, args string) object {
	container := object{
		"name": "gate", "image": "rbacgate", "args": strings.Fields(args), "ports": []object{{"containerPort": 9443}},
		"env": []object{{"name": "POD", "valueFrom": object{"fieldRef": object{"fieldPath": "metadata.name"}}}},
	}
	return object{
		"metadata": object{"namespace": namespace, "name": "db-0"},
		"spec":     object{"containers": slices.Repeat([]object{container}, gates)},
		"status":   object{"podIP": ip, "containerStatuses": []object{{"name": "gate", "state": object{"running": object{}}}}},
	}
}

func TestSidecarChoosesNeitherItsAddressNorAnothersName(t *testing.T) {
	const own = "https://10.1.0.7:8443/metrics "
	for _, c := range []struct{ ip, args, want string }{
		{"10.1.0.7", "--service-name=db --secure-listen-address=:8443", own + "db.shop.svc"},
		{"10.1.0.7", "--service-name=$(POD).db --secure-listen-address=:8443", own + "db-0.db.shop.svc"},
		{"fd00::7", "--service-name=db --config-file=/a", "https://[fd00::7]:9443/metrics db.shop.svc"},
		{"10.1.0.7", "--service-name=db --secure-listen-address=10.0.0.1:8443 --node-ip=10.0.0.1 --serving-sans=10.0.0.1 --preset=etcd", own + "db.shop.svc"},
		{"10.1.0.7", "--service-name=web.other --secure-listen-address=a.example:8443", own + "web.other.shop.svc"},
		{"10.1.0.7", "--service-name=db --secure-listen-address=:8443@a.example", "<nil> db.shop.svc"},
		{"10.1.0.7", "--service-name=db --secure-listen-address=127.0.0.1:8443", "<nil> db.shop.svc"},
		{"10.1.0.7", "--service-name=web.other.svc --secure-listen-address=:8443", "<nil> "},
		{"10.1.0.7", "--service-name=$(UNSEEN) --secure-listen-address=:8443", "<nil> "},
		{"fe80::7", "--service-name=db --secure-listen-address=:8443", "<nil> db.shop.svc"},
		{"", "--service-name=db --secure-listen-address=:8443", "<nil> db.shop.svc"},
	} {
		var p corev1.Pod
		text, _ := json.Marshal(tenantPod("shop", c.ip, 1, c.args))
		testkit.Check(t, json.Unmarshal(text, &p))
		found, _ := sidecarsIn(&p)
		if got := fmt.Sprint(found[0].url, " ", found[0].serverName); got != c.want {
			t.Errorf("%s at %s: got %s, want %s", c.args, c.ip, got, c.want)
		}
	}
}

func TestOneNamespaceCannotCrowdOutAnother(t *testing.T) {
	const args, pods = "--service-name=db", maxInNamespace/maxInPod + 1
	items := append(slices.Repeat([]object{tenantPod("a", "10.1.0.7", maxInPod+1, args)}, pods), tenantPod("b", "10.1.0.8", 1, args))
	var left gaps
	found := checkerFor(t, map[string]any{"/v1/pods": object{"items": items}}).cluster.sidecars(t.Context(), &left)
	if len(found) != maxInNamespace+1 || found[maxInNamespace].gate.namespace != "b" || len(found)+left.count != pods*(maxInPod+1)+1 {
		t.Errorf("found %d, and left %+v", len(found), left)
	}
}

func TestSidecarOutOfReachNeitherPassesNorFails(t *testing.T) {
	f := fleet{t: t}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	defer func() { _ = listener.Close() }()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	f.pods = append(f.pods, tenantPod("shop", "127.0.0.1", 1, "--service-name=db --secure-listen-address=:"+port))
	c := f.checker()
	sidecars := c.cluster.sidecars(t.Context(), &gaps{})
	c.given.Timeout = 1 // no connection is made in a nanosecond
	var left gaps
	if reports, interrupted := c.reportAll(t.Context(), sidecars, &left, &console{out: &strings.Builder{}}); len(reports)+interrupted != 0 {
		t.Fatalf("got %v", reports)
	}
	testkit.Contains(t, c.uncheckedSidecars(left)[0].String(), "unknown  1 not checked, such as pod shop/db-0", "timeout")
}

func TestPodsOwnNameIsOfItsService(t *testing.T) {
	for host, want := range map[string]service{
		"db.shop.svc": {"db", "shop"}, "db-0.db.shop.svc.cluster.local": {"db", "shop"}, "a.b.db.shop.svc": {}, "db.shop.example": {}, "shop.svc": {},
	} {
		if got := serviceNamed(host); got != want {
			t.Errorf("%s: got %v", host, got)
		}
	}
}

func TestLargePodsAreNotKept(t *testing.T) {
	heap := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // the first only ages what pools hold
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	const pods, size = 32, 1 << 19
	large := tenantPod("shop", "10.1.0.7", 1, "")
	large["spec"].(object)["containers"].([]object)[0]["args"] = []string{"-c", "--service-name=db --signer-namespace=gates " + strings.Repeat("x", size)}
	c := checkerFor(t, map[string]any{"/v1/pods": object{"items": slices.Repeat([]object{large}, pods)}})
	before := heap()
	found := c.cluster.sidecars(t.Context(), &gaps{})
	if kept := heap() - before; len(found) != pods || kept > pods*size/4 {
		t.Errorf("%d sidecars take %d bytes", len(found), kept)
	}
	runtime.KeepAlive(found)
}

func TestServicesCertificateDoesNotPassForANodes(t *testing.T) {
	pair, err := pki.SelfSign(pki.Leaf{
		Subject: pkix.Name{CommonName: "rbacgate namespace shop"}, DNSNames: []string{"web.shop.svc"}, Usage: x509.ExtKeyUsageServerAuth, Lifetime: time.Hour,
	}, time.Now())
	testkit.Check(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the server got a request") }))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*pair}}
	server.StartTLS()
	defer server.Close()
	f := fleet{t: t, roots: x509.NewCertPool()}
	f.roots.AddCert(pair.Leaf)
	f.add(1, server.Listener.Addr())
	gate := f.pods[0]["spec"].(object)["containers"].([]object)[0]
	gate["args"] = append(gate["args"].([]string), "--serving-sans=web.shop.svc")
	var out strings.Builder
	err = f.checker().Run(t.Context(), &out, nil)
	testkit.Contains(t, fmt.Sprint(&out, err), "poses as a node's gate", "1 of 1 targets failed")
}

func TestPublicCertificateDoesNotPassForANodes(t *testing.T) {
	for _, name := range []string{"gate.tenant.example", "192.0.2.1"} {
		posing := target{gate: &gatePod{}, preset: "etcd", serverName: name}
		verified := tls.ConnectionState{PeerCertificates: []*x509.Certificate{{}}}
		if posing.tlsConfig().VerifyConnection(verified) == nil {
			t.Errorf("the system's CAs vouched for %s", name)
		}
		posing.authority.pool = x509.NewCertPool()
		testkit.Check(t, posing.tlsConfig().VerifyConnection(verified))
	}
}

func TestPodWithCountlessListenersIsOneFailure(t *testing.T) {
	f := fleet{t: t}
	f.serve(2, answerAsGate)
	f.pods[0]["spec"].(object)["containers"].([]object)[0]["args"] = []string{
		"--preset=etcd" + strings.Repeat(",etcd", 20_000), "--node-ip=127.0.0.1" + strings.Repeat(",127.0.0.1", 10_000),
	}
	var out strings.Builder
	err := f.checker().Run(t.Context(), &out, nil)
	testkit.Contains(t, fmt.Sprint(&out, err), "over 64 ports and addresses", "1 of 2 targets failed")
}

func TestServerThatSwitchesProtocolsCannotHoldTheCheck(t *testing.T) {
	f := fleet{t: t}
	f.serve(1, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err == nil {
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n")
			<-t.Context().Done()
			_ = conn.Close()
		}
	})
	c := f.checker()
	c.given.Timeout = time.Second
	var out strings.Builder
	testkit.Contains(t, fmt.Sprint(c.Run(t.Context(), &out, nil)), "1 of 1 targets failed")
}
