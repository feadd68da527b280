// Package oncall runs docs/operations.md and docs/sidecar.md on a kubeadm node, while
// callers on a second host use the Service.
package oncall

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/example"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/node"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

const (
	caller = "system:serviceaccount:monitoring:prometheus"
	// etcd is the application: it has /readyz, /metrics and a stream.
	application = node.EtcdImage + "\n        args: [--listen-client-urls=http://127.0.0.1:8080, --advertise-client-urls=http://127.0.0.1:8080]"
)

// service is an example's Service, whose Deployment and label have the same name.
type service struct {
	*node.Node
	t               *testing.T
	namespace, name string
	caFile, token   string
}

func TestOnCall(t *testing.T) {
	n := node.New(t, node.IPv4)
	n.Init("")
	n.RouteServices()
	n.Run("sh", "-ec", `
kubectl taint node --all node-role.kubernetes.io/control-plane-
kubectl create namespace monitoring
kubectl --namespace=monitoring create serviceaccount prometheus
kubectl apply --filename=- <<END
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: metrics}
rules: [{verbs: [get, create], nonResourceURLs: [/metrics, /v3/watch]}]
END
kubectl create clusterrolebinding prometheus-metrics --clusterrole=metrics --serviceaccount=monitoring:prometheus`)
	token := strings.TrimSpace(n.Run("kubectl", "--namespace=monitoring", "create", "token", "prometheus"))

	ca := pki.NewCA("web")
	web := service{n, t, "web", "app", pki.TempFile(t, "ca.crt", ca.CertPEM), token}
	web.apply(example.Path(t, "sidecar/app.yaml"), "- --secure-listen-address", "- --audit-log-path=-\n        - --secure-listen-address")
	certFile, keyFile := ca.Server("app.web.svc").Files(t)
	n.Run("kubectl", "--namespace=web", "create", "secret", "tls", "app-tls", "--cert="+certFile, "--key="+keyFile)
	web.follow("sidecar.md", "kubectl --namespace=web patch")

	shop := service{n, t, "shop", "web", "", token}
	shop.apply(chart.Path(t, "signer.yaml"))
	shop.apply(example.Path(t, "service-name/app.yaml"))
	shop.caFile = pki.TempFile(t, "ca.crt", n.Await("sh", "-c", // it is empty until the signer has started
		`kubectl --namespace=rbacgate-system get configmap/rbacgate-ca --output='jsonpath={.data.ca\.crt}' | grep .`))

	t.Run("roll out examples/sidecar", func(t *testing.T) { rollOut(web.in(t)) })
	t.Run("roll out examples/service-name", func(t *testing.T) { rollOut(shop.in(t)) })
	t.Run("find who read", func(t *testing.T) { whoRead(web.in(t)) })
	t.Run("revoke", func(t *testing.T) { revoke(web.in(t)) })
}

func rollOut(s service) {
	s.awaitOnePod()
	s.awaitStatus("200")
	callers := map[string]*gate.Gate{}
	for name, flags := range map[string][]string{
		"new connections": {"--http1.1", "--header", "Connection: close"},
		"HTTP/1.1":        {"--http1.1"},
		"HTTP/2":          {"--http2"},
	} {
		callers[name] = s.start("/metrics?[1-10000]", append(flags, "--rate", "20/s", "--max-time", "20",
			"--output", "/dev/null", "--write-out", `%{stderr}status %{http_code}\n`)...)
		callers[name].WaitLog("status")
	}
	old := s.pods()
	s.follow("sidecar.md", "kubectl --namespace=web rollout restart", "=web", "="+s.namespace, "/app", "/"+s.name)
	s.Run("kubectl", "--namespace="+s.namespace, "wait", "--for=delete", "--timeout=2m", old[0])

	for name, c := range callers {
		if c.Exited() {
			s.t.Errorf("%s: the caller ended before the rollout did", name)
		}
		c.Kill()
		sent, answered := len(c.Lines("status")), len(c.Lines("status 200"))
		s.t.Logf("%s: %d of %d requests answered", name, answered, sent)
		if failures := c.Lines("curl:"); answered != sent || len(failures) > 0 {
			s.t.Errorf("%s: requests failed: %q", name, failures)
		}
	}
}

func whoRead(s service) {
	s.awaitStatus("200")
	s.Eventually(func() error {
		output := s.follow("operations.md", "kubectl --namespace=web logs")
		if fields := strings.Fields(output); len(fields) != 4 || !slices.Equal(fields[1:], []string{caller, "10.99.0.2", "/metrics"}) {
			return fmt.Errorf("the readers are %q", output)
		}
		return nil
	})
}

func revoke(s service) {
	stream := s.start("/v3/watch", "--no-buffer", "--data", `{"create_request": {"key": "YQ=="}}`)
	stream.WaitLog(`"created":true`)
	pods := s.pods()
	s.follow("operations.md", "kubectl delete clusterrolebinding")
	s.Await("sh", "-c", `[ "$(`+chart.Documented(s.t, "operations.md", "kubectl auth can-i")+`)" = no ]`)
	s.Eventually(func() error {
		if !stream.Exited() {
			return errors.New("the stream goes on")
		}
		return nil
	})
	s.awaitStatus("403")
	if now := s.pods(); !slices.Equal(now, pods) {
		s.t.Errorf("the pods were %q, and are %q", pods, now)
	}
}

func (s service) in(t *testing.T) service {
	s.t, s.Node = t, s.T(t)
	return s
}

// follow runs the page's block that starts with prefix. replacements are old and new texts in turn.
func (s service) follow(page, prefix string, replacements ...string) string {
	s.t.Helper()
	return s.Run("bash", "-euo", "pipefail", "-c", strings.NewReplacer(replacements...).Replace(chart.Documented(s.t, page, prefix)))
}

func (s service) apply(path string, replacements ...string) {
	s.t.Helper()
	manifests, err := os.ReadFile(path)
	must.Succeed(s.t, err)
	s.Write("/run/apply.yaml", strings.NewReplacer(append(replacements, "localhost/app:dev", application)...).Replace(string(manifests)))
	s.Run("kubectl", "apply", "--filename=/run/apply.yaml")
}

func (s service) pods() []string {
	return strings.Fields(s.Run("kubectl", "--namespace="+s.namespace, "get", "pods", "--output=name"))
}

func (s service) awaitOnePod() {
	s.t.Helper()
	s.Run("kubectl", "--namespace="+s.namespace, "rollout", "status", "--timeout=3m", "deployment/"+s.name)
	s.Eventually(func() error {
		if pods := s.pods(); len(pods) != 1 {
			return fmt.Errorf("the pods are %q", pods)
		}
		return nil
	})
}

// curl is the command with which the caller asks the Service for path, and verifies it.
func (s service) curl(path string, flags ...string) []string {
	s.t.Helper()
	host := s.name + "." + s.namespace + ".svc"
	ip := s.Run("kubectl", "--namespace="+s.namespace, "get", "service/"+s.name, "--output=jsonpath={.spec.clusterIP}")
	return append([]string{
		"curl", "--silent", "--show-error", "--noproxy", "*", "--cacert", s.caFile, "--resolve", host + ":443:" + ip,
		"--header", "Authorization: Bearer " + s.token, "https://" + host + path,
	}, flags...)
}

func (s service) start(path string, flags ...string) *gate.Gate {
	s.t.Helper()
	args := slices.Concat(s.Peer(), s.curl(path, flags...))
	return gate.StartCommand(s.t, exec.Command(args[0], args[1:]...))
}

func (s service) status() (string, error) {
	return s.TryOnPeer(s.curl("/metrics", "--max-time", "5", "--output", "/dev/null", "--write-out", "%{http_code}")...)
}

func (s service) awaitStatus(want string) {
	s.t.Helper()
	s.Eventually(func() error {
		if status, err := s.status(); status != want {
			return fmt.Errorf("status %s: %w", status, err)
		}
		return nil
	})
}
