package check

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestTargetsComeFromTheGatesFlags(t *testing.T) {
	const dualStack = `"hostIP": "10.0.0.1", "hostIPs": [{"ip": "10.0.0.1"}, {"ip": "fd00::1"}]`
	for _, c := range []struct {
		name, args, status      string
		podNetwork, inDaemonSet bool
		want                    []string
	}{
		{name: "each IP", args: "--preset=etcd --node-ip=$(IPS)", status: dualStack,
			want: []string{"https://10.0.0.1:2381/metrics 10.0.0.1", "https://[fd00::1]:2381/metrics fd00::1"}},
		{name: "each preset with metrics", args: "-v=2 --rotate-certificates --preset kube-scheduler --preset=kube-apiserver-health --preset=kube-proxy:9 --node-ip 10.0.0.2",
			want: []string{"https://10.0.0.2:10259/metrics 10.0.0.2", "https://10.0.0.2:9/metrics 10.0.0.2"}},
		{name: "underscores", args: "--preset=etcd --node_ip=10.0.0.2 --serving_sans a.example", want: []string{"https://10.0.0.2:2381/metrics a.example"}},
		{name: "local", args: "--preset=local:9100 --preset=local:1338/v1/metrics --node-ip=10.0.0.2",
			want: []string{"https://10.0.0.2:9100/metrics 10.0.0.2", "https://10.0.0.2:1338/v1/metrics 10.0.0.2"}},
		{name: "a DNS name", args: "--preset=etcd --node-ip=10.0.0.2 --serving-sans=$(NODE).example", want: []string{"https://10.0.0.2:2381/metrics cp1.example"}},
		{name: "a DNS name beside the IP", args: "--preset=etcd --node-ip=10.0.0.2 --serving-sans=a.example,10.0.0.2", want: []string{"https://10.0.0.2:2381/metrics 10.0.0.2"}},
		{name: "not started", args: "--preset=etcd --node-ip=$(IPS)", want: []string{"<nil> "}},
		{name: "another's address", args: "--preset=etcd --node-ip=10.0.0.1,10.0.0.2", status: dualStack, inDaemonSet: true, want: []string{"https://10.0.0.1:2381/metrics 10.0.0.1"}},
		{name: "only our labels", args: "--preset=etcd --node-ip=10.0.0.2", podNetwork: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			args, _ := json.Marshal(strings.Fields(c.args))
			var pod corev1.Pod
			if err := json.Unmarshal(fmt.Appendf(nil, `{"spec": {"nodeName": "cp1", "hostNetwork": %t, "containers": [{"name": "rbacgate", "args": %s, "env": [
				{"name": "IPS", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIPs"}}},
				{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]}]}, "status": {%s}}`, !c.podNetwork, args, c.status), &pod); err != nil {
				t.Fatal(err)
			}
			if !c.inDaemonSet {
				pod.Namespace, pod.Labels = "kube-system", map[string]string{"tier": "control-plane"}
			}
			var got []string
			for _, target := range targetsOf(&pod) {
				got = append(got, fmt.Sprint(target.url, " ", target.serverName))
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestLaterCertificateExcusesARefusalButNoWait(t *testing.T) {
	// A history lists requests from the oldest, as "common name:state".
	for history, want := range map[string]string{
		"":                                "",
		"client:Issued serving:Issued":    "",
		"client:Issued serving:Denied":    "serving:Denied",
		"serving:Denied client:Issued":    "serving:Denied",
		"serving:Denied serving:Issued":   "",
		"serving:Pending serving:Issued":  "serving:Pending",
		"client:Pending serving:Approved": "serving:Approved",
		"serving:Failed client:Issued":    "serving:Failed",
	} {
		var requests []*request
		for i, entry := range strings.Fields(history) {
			name, state, _ := strings.Cut(entry, ":")
			r := requestOf(&certificatesv1.CertificateSigningRequest{Status: certificatesv1.CertificateSigningRequestStatus{
				Conditions: []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.RequestConditionType(state)}},
			}})
			r.name, r.commonName, r.created, r.issued = entry, name, time.Unix(int64(i), 0), state == "Issued"
			requests = append(requests, r)
		}
		got := ""
		if r := newestStuck(requests); r != nil {
			got = r.name
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", history, got, want)
		}
	}
}

// checkerFor returns a Checker whose API server has these replies, by the end of the path.
func checkerFor(t testing.TB, replies map[string]any) *Checker {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for suffix, reply := range replies {
			if strings.HasSuffix(r.URL.Path, suffix) {
				_ = json.NewEncoder(w).Encode(reply)
				return
			}
		}
		http.NotFound(w, r)
	}))
	t.Cleanup(server.Close)
	c := &Checker{given: Options{Program: "rbacgate", Timeout: time.Minute, Concurrency: 64}}
	if err := c.useCluster(&rest.Config{Host: server.URL}); err != nil {
		t.Fatal(err)
	}
	return c
}

type object = map[string]any

func pendingRequest(t *testing.T, name, user string) object {
	t.Helper()
	_, key, _ := ed25519.GenerateKey(rand.Reader)
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: names.ServingSubject("cp")}, key)
	testkit.Check(t, err)
	return object{"metadata": object{"name": name, "uid": name}, "spec": object{
		"username": user, "request": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
	}}
}

func onControlPlane() target {
	return target{gate: &gatePod{node: "cp"}, preset: "etcd", needsApprover: true}
}

func TestAnotherNodeCannotPlantARequest(t *testing.T) {
	fromPod := pendingRequest(t, "planted", "system:serviceaccount:rbacgate-system:rbacgate")
	fromPod["spec"].(object)["extra"] = object{"authentication.kubernetes.io/node-name": []string{"worker"}}
	for _, request := range []object{
		pendingRequest(t, "--server=worker:10249", names.GateUserPrefix+"cp"),
		pendingRequest(t, "planted", names.GateUserPrefix+"worker"),
		pendingRequest(t, "planted", "system:node:worker"),
		pendingRequest(t, "planted", "system:serviceaccount:a-tenant:sidecar"),
		fromPod,
	} {
		c := checkerFor(t, map[string]any{"/certificatesigningrequests": object{"items": []object{request}}})
		if f := c.stuckRequest(t.Context(), onControlPlane(), trust, "self-signed"); f != nil {
			t.Errorf("got %q, with the commands %q", f.cause, f.commands)
		}
	}
}

func TestRequestExplainsOnlyItsOwnNode(t *testing.T) {
	c := checkerFor(t, map[string]any{"/certificatesigningrequests": object{"items": []object{pendingRequest(t, "for-cp", "someone")}}})
	for node, want := range map[string]bool{"cp": true, "worker": false} {
		if f := c.stuckRequest(t.Context(), target{gate: &gatePod{node: node}, preset: "etcd", needsApprover: true}, trust, "self-signed"); (f != nil) != want {
			t.Errorf("%s: got %v", node, f)
		}
	}
}

func TestLastOfTwoEventsInOneSecond(t *testing.T) {
	event := func(version string) object {
		return object{"metadata": object{"resourceVersion": version}, "source": object{"component": names.Signer}, "lastTimestamp": "2026-01-01T00:00:00Z"}
	}
	c := checkerFor(t, map[string]any{"/events": object{"items": []object{event("8"), event("10"), event("9")}}}).cluster
	if got := c.lastEvent(t.Context(), &request{}, &controller{name: names.Signer}).version; got != "10" {
		t.Errorf("got the Event of version %s", got)
	}
}

func TestApproverIsTheOneThatMayApprove(t *testing.T) {
	deploymentIn := func(namespace string) object {
		return object{"metadata": object{"name": "rbacgate-approver", "namespace": namespace}}
	}
	c := checkerFor(t, map[string]any{
		"/certificatesigningrequests":                        object{"items": []object{pendingRequest(t, "own", names.GateUserPrefix+"cp")}},
		"/namespaces/a-tenant/deployments/rbacgate-approver": deploymentIn("a-tenant"),
		"/namespaces/gates/deployments/rbacgate-approver":    deploymentIn("gates"),
		"/clusterrolebindings/rbacgate-approver":             object{"subjects": []object{{"kind": "ServiceAccount", "namespace": "gates"}}},
	})
	testkit.Contains(t, c.stuckRequest(t.Context(), onControlPlane(), trust, "self-signed").commands[0], "--namespace=gates")
}

func TestGateCannotChooseTheComponent(t *testing.T) {
	for _, c := range []struct{ url, known, claimed, want string }{
		{"https://a:10259/metrics", "", "kube-scheduler", "kube-scheduler"},
		{"https://a:10249/metrics", "", "etcd", "COMPONENT"},
		{"https://a:9100/metrics", "", "local-1338", "COMPONENT"},
		{"https://a:9100/metrics", "", "", "COMPONENT"},
		{"https://a:2381/metrics", "local-2381", "etcd", "local-2381"},
		{"https://a:2381/metrics/rbacgate", "etcd", "etcd", "rbacgate"},
	} {
		u, _ := url.Parse(c.url)
		if got := (target{url: u, preset: c.known}).component(c.claimed); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestGateCannotChooseWhoIsGranted(t *testing.T) {
	claims := base64.RawURLEncoding.EncodeToString([]byte(`{"sub":"system:serviceaccount:monitoring:prometheus"}`))
	for token, want := range map[string]string{"opaque": "--user=USER", "a." + claims + ".b": "--serviceaccount=monitoring:prometheus"} {
		for _, path := range []string{"/metrics", "/other"} {
			c, as := &Checker{}, readToken(testkit.File(t, token), &problem.List{})
			answer := reply{status: http.StatusForbidden, permission: url.Values{"user": {"intruder"}, "verb": {"get"}, "path": {path}}}
			commands := strings.Join(c.unauthorized(t.Context(), target{url: &url.URL{Path: "/metrics"}, credential: as}, answer).commands, "\n")
			if !strings.Contains(commands, want) || strings.Contains(commands, "intruder") {
				t.Errorf("want %s, got:\n%s", want, commands)
			}
		}
	}
}
