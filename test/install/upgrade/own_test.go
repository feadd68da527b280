package upgrade_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

func TestUpgradeLetsTheMonitorsCertificateIn(t *testing.T) {
	released, source, current := tools.ReleaseBinary(t), tools.ReleaseSource(t), tools.Must(t, "rbacgate")
	if !onANode(t, "etcd", "kube-apiserver", "kubectl") {
		return
	}
	c := newNode(t, released, current)
	h := c.T(t)
	h.Apply(`{apiVersion: v1, kind: Node, metadata: {name: cp1, labels: {node-role.kubernetes.io/control-plane: ""}}, status: {addresses: [{type: InternalIP, address: ` + nodeIP + `}]}}`)
	signer := applySigner(t, c, filepath.Join(source, "deploy", "signer.yaml"), released)
	run(t, released, "install", "--image=rbacgate:released", "--authority=own", "--components=kube-scheduler", "--node-name=cp1", "--node-ip="+nodeIP)

	token := h.ServiceAccount(chart.Namespace, "rbacgate-scraper", cluster.TokenOptions{}).Token
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	withToken := func() error { return scrape(t.Context(), trust, token, http.StatusOK) }
	gate.Eventually(t, func() error {
		trust.RootCAs.AppendCertsFromPEM([]byte(h.Kubectl("get", "configmap/"+names.CA, "--namespace="+chart.Namespace, `--output=jsonpath={.data.ca\.crt}`)))
		return withToken()
	})
	check := func(want string, args ...string) {
		t.Helper()
		mirror(t, c)
		gate.Eventually(t, func() error {
			output, _ := exec.Command(current, append([]string{"check", "--kubeconfig=" + c.Kubeconfig}, args...)...).CombinedOutput()
			if !strings.Contains(string(output), want) {
				return errors.New(string(output))
			}
			return nil
		})
	}

	failures := keepScraping(t, withToken)
	signer.Kill()
	applySigner(t, c, chart.Path(t, "signer.yaml"), current)
	manifest := must.Read(t, manifestPath)
	if run(t, current, "install"); must.Read(t, manifestPath) != manifest {
		t.Fatal("install gave the released image a new argument")
	}
	check("sudo rbacgate install --image=IMAGE --signer-namespace=" + chart.Namespace)
	must.Succeed(t, errors.Join(failures()...))

	failures = keepScraping(t, withToken)
	run(t, current, "install", "--image=rbacgate:current")
	for _, err := range failures() {
		// The scheduler restarts too, and for a moment its sidecar may answer 502 or 503.
		if errors.Is(err, errRefused) || errors.As(err, new(*tls.CertificateVerificationError)) {
			t.Errorf("a scrape failed for more than the restart: %v", err)
		}
	}

	failures = keepScraping(t, withToken)
	check("the gate accepts the monitors' certificate")
	check("1 of 1 targets passed")
	check("1 of 1 targets passed", "--service-account="+chart.Namespace+"/rbacgate-scraper")
	run(t, current, "install", "--check", "--signer-namespace="+chart.Namespace)
	run(t, released, "install", "--check")
	must.Succeed(t, errors.Join(failures()...))

	run(t, released, "install", "--image=rbacgate:released", "--components=kube-scheduler", "--node-name=cp1", "--node-ip="+nodeIP)
	gate.Eventually(t, withToken)
}

// applySigner applies a manifest, and runs its signer.
func applySigner(t *testing.T, c *cluster.Cluster, manifest, binary string) *gate.Gate {
	const path = "/apis/apps/v1/namespaces/" + chart.Namespace + "/deployments/" + names.Signer
	h := c.T(t)
	h.Apply(must.Read(t, manifest))
	h.AwaitRBAC()
	var deployment appsv1.Deployment
	must.Succeed(t, c.Client.MergePatch(t.Context(), path+"/status", map[string]any{"status": appsv1.DeploymentStatus{Replicas: 1, ReadyReplicas: 1}}, &deployment))
	spec := deployment.Spec.Template.Spec
	account := h.ServiceAccount(chart.Namespace, spec.ServiceAccountName, cluster.TokenOptions{})
	return gate.StartCommand(t, exec.Command(binary, append(spec.Containers[0].Args,
		"--health-listen-address="+proc.Loopback(proc.FreePort()), "--kubeconfig="+h.Kubeconfig(cluster.Credential{Token: account.Token}))...))
}

// mirror shows the static pod in the API, as the kubelet would.
func mirror(t *testing.T, c *cluster.Cluster) {
	var pod corev1.Pod
	must.Succeed(t, yaml.Unmarshal([]byte(must.Read(t, manifestPath)), &pod))
	pod.Spec.NodeName, pod.Annotations = "cp1", map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
	c.T(t).Kubectl("delete", "pod/"+pod.Name, "--namespace=kube-system", "--force", "--ignore-not-found")
	must.Succeed(t, c.Client.Create(t.Context(), "/api/v1/namespaces/kube-system/pods", pod, nil))
}

// keepScraping scrapes until the function that it returns is called, which gives the failures.
func keepScraping(t *testing.T, scrape func() error) (stop func() []error) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan []error, 1)
	go func() {
		var failures []error
		for more := true; more; more = kube.Sleep(ctx, 100*time.Millisecond) {
			if err := scrape(); err != nil {
				failures = append(failures, err)
			}
		}
		done <- failures
	}()
	return func() []error {
		cancel()
		return <-done
	}
}
