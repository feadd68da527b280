package chart_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const (
	inOurNamespace = "--namespace=" + chart.Namespace
	forgetCA       = "# Make kubectl forget"
	operationsPage = "operations.md"
)

// The cluster signs tokens with an RSA key, as kubeadm's does, and has the last release's manifest.
func TestOperations(t *testing.T) {
	t.Parallel()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must.Succeed(t, err)
	keyFile := pki.TempFile(t, "sa.key", pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
	c := cluster.New(t, cluster.Options{
		APIServerArgs:     []string{"--service-account-key-file=" + keyFile, "--service-account-signing-key-file=" + keyFile},
		ControllerManager: true, ControllerManagerArgs: []string{"--service-account-private-key-file=" + keyFile, "--controllers=serviceaccount-token,daemonset"},
	})
	c.T(t).Kubectl("apply", "--filename="+filepath.Join(tools.ReleaseSource(t), "deploy", "own-ca.yaml"))

	// The first brings this checkout's manifest.
	t.Run("a restored CA survives an upgrade", func(t *testing.T) { testRestore(t, c) })
	t.Run("the scraper's token is revoked", func(t *testing.T) { testRevokeToken(t, c) })
	t.Run("nodes that run no DaemonSet are left out", func(t *testing.T) { testVirtualNodes(t, c) })
}

func testRestore(t *testing.T, c *cluster.Cluster) {
	h, dir := c.T(t), t.TempDir()
	expectSameCA := makeCA(t, c, chart.Namespace)
	chart.Follow(t, c, dir, operationsPage, "# Back up")
	if chart.Try(t, c, dir, operationsPage, "# Back up").ExitCode == 0 {
		t.Error("a second backup replaced the first")
	}
	empty := func() {
		chart.Follow(t, c, dir, operationsPage, `kubectl patch secret rbacgate-ca --namespace=rbacgate-system --type=merge --patch='{"data":null}'`)
	}
	saved := h.Kubectl("create", "secret", "generic", "rbacgate-ca", inOurNamespace, "--dry-run=client", "--output=json",
		"--from-file=tls.crt="+filepath.Join(dir, "rbacgate-ca.crt"), "--from-file=tls.key="+filepath.Join(dir, "rbacgate-ca.key"))

	for _, side := range [][]string{nil, {"--server-side", "--force-conflicts"}} {
		apply := func(file string) { h.Kubectl(append([]string{"apply", "--filename=" + file}, side...)...) }
		empty()
		apply(pki.TempFile(t, "saved.json", saved))
		chart.Follow(t, c, dir, "../CHANGELOG.md", forgetCA)
		apply(chart.Path(t, "own-ca.yaml"))
		expectSameCA()

		empty()
		chart.Follow(t, c, dir, operationsPage, "# Restore")
		apply(chart.Path(t, "own-ca.yaml"))
		expectSameCA()
	}
}

func testRevokeToken(t *testing.T, c *cluster.Cluster) {
	h := c.T(t)
	for _, kind := range []string{"ServiceMonitor", "PrometheusRule"} {
		h.Apply(fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`,
			kind, strings.ToLower(kind)+"s"))
	}
	// That release's monitors came with the token, as those of the authority cluster still do.
	apply := func() error {
		_, err := c.Kubectl("apply", "--filename="+filepath.Join(tools.ReleaseSource(t), "deploy", "monitors.yaml"))
		return err
	}
	token := func() string {
		var decoded []byte
		gate.Eventually(t, func() (err error) {
			decoded, err = base64.StdEncoding.DecodeString(h.Kubectl("get", "secret", "rbacgate-scraper", inOurNamespace, "--output=jsonpath={.data.token}"))
			if len(decoded) == 0 {
				return errors.Join(errors.New("the Secret has no token"), err)
			}
			return err
		})
		return string(decoded)
	}
	g := gate.Serve(t, c, "--secure-listen-address=127.0.0.1:0", "--upstream="+gate.NewUpstream(t, gate.UpstreamOptions{}).URL, "--token-cache-ttl=1s")
	awaitStatus := func(token string, want int) {
		t.Helper()
		client := gate.NewClient(t, gate.ClientOptions{CA: c.CA, Token: token})
		client.Await(g.URL("default")+"/metrics", want)
	}

	gate.Eventually(t, apply) // discovery must list the new kinds
	stolen := token()
	awaitStatus(stolen, http.StatusOK)
	h.Kubectl("delete", "secret", "rbacgate-scraper", inOurNamespace)
	gate.Eventually(t, apply)
	if token() != stolen {
		t.Fatal("a new Secret has a new token, so this cluster cannot show that the account must go")
	}

	for _, step := range []string{"kubectl --namespace=rbacgate-system delete secret", "kubectl apply --selector", "kubectl --namespace=rbacgate-system label"} {
		chart.Follow(t, c, must.Repo(t), operationsPage, step)
	}
	gate.Eventually(t, apply)
	awaitStatus(token(), http.StatusOK)
	awaitStatus(stolen, http.StatusUnauthorized)
}

func testVirtualNodes(t *testing.T, c *cluster.Cluster) {
	// The controller hears of them in this order, so a pod for the last comes after any for the others.
	for _, n := range [][3]string{
		{"fargate", "eks.amazonaws.com/compute-type", "fargate"},
		{"virtual", "type", "virtual-kubelet"},
		{"real", "eks.amazonaws.com/compute-type", "ec2"},
	} {
		node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n[0], Labels: map[string]string{"kubernetes.io/os": "linux", n[1]: n[2]}}}
		must.Succeed(t, c.Client.Create(t.Context(), "/api/v1/nodes", node, nil))
	}
	gate.Eventually(t, func() error {
		if nodes := c.T(t).Kubectl("get", "pods", inOurNamespace, "--output=jsonpath={..matchFields[*].values[*]}"); nodes != "real" {
			return fmt.Errorf("there are gates for the nodes %q", nodes)
		}
		return nil
	})
}

// Neither tool runs here. These are the annotations that their documentation and source name.
func TestGitOpsToolsAreToldToKeepTheCA(t *testing.T) {
	t.Parallel()
	m := shipped(t, "own-ca.yaml")
	annotation := func(name, key string) string {
		var object metav1.PartialObjectMetadata
		m.Decode(name, &object)
		return object.Annotations[key]
	}
	for _, name := range []string{"Secret/rbacgate-ca", "ConfigMap/rbacgate-ca", "Secret/rbacgate-scraper-tls", "Namespace/" + chart.Namespace} {
		if annotation(name, "argocd.argoproj.io/sync-options") != "Prune=false,Delete=false" || annotation(name, "kustomize.toolkit.fluxcd.io/prune") != "disabled" {
			t.Errorf("%s may be pruned", name)
		}
		if !strings.HasPrefix(name, "Namespace/") && annotation(name, "kustomize.toolkit.fluxcd.io/ssa") != "Merge" {
			t.Errorf("Flux would remove what kubectl put into %s", name)
		}
	}
}
