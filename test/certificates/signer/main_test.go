// Package signer tests the signer against a real API server and controller
// manager, under the rights that deploy/own-ca.yaml gives it.
package signer

import (
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

const (
	home        = chart.Namespace
	secretPath  = "/api/v1/namespaces/" + home + "/secrets/" + names.CA
	scraperPath = "/api/v1/namespaces/" + home + "/secrets/" + names.ScraperSecret
)

type object = map[string]any

// A cluster has one CA, so the tests take turns, and each starts with install.
var shared *cluster.Cluster

func TestMain(m *testing.M) {
	cluster.Main(m, &shared, cluster.Options{ControllerManager: true, ControllerManagerArgs: []string{"--controllers=endpointslice,statefulset"}})
}

// install leaves the cluster as after a first apply: no request, and no CA.
func install(t testing.TB) {
	t.Helper()
	for _, path := range []string{kube.CSRsPath, secretPath, scraperPath, configMapPath(home)} {
		if err := shared.Client.Delete(t.Context(), path); !apierrors.IsNotFound(err) {
			must.Succeed(t, err)
		}
	}
	apply(t)
	shared.T(t).AwaitRBAC()
}

func apply(t testing.TB) {
	t.Helper()
	shared.T(t).Kubectl("apply", "--filename="+chart.Path(t, "own-ca.yaml"))
}

// signer is a running `rbacgate signer`.
type signer struct {
	*gate.Gate
	t      testing.TB
	health string
	client *gate.Client
}

// launch runs the Deployment's command under its account, through the meddler unless that is nil.
func launch(t testing.TB, meddler gate.Meddler) *signer {
	t.Helper()
	return launchCommand(t, gate.Command(t), meddler)
}

func launchCommand(t testing.TB, cmd *exec.Cmd, meddler gate.Meddler, flags ...string) *signer {
	t.Helper()
	h := shared.T(t)
	credential := cluster.Credential{Token: h.ServiceAccount(home, names.Signer, cluster.TokenOptions{}).Token}
	kubeconfig := h.Kubeconfig(credential)
	if meddler != nil {
		kubeconfig = meddler.Kubeconfig(t, shared, shared.RESTConfig(credential))
	}
	var deployment struct {
		Spec struct{ Template corev1.PodTemplateSpec }
	}
	must.Succeed(t, shared.Client.Get(t.Context(), "/apis/apps/v1/namespaces/"+home+"/deployments/"+names.Signer, &deployment))
	// Only the scraper's tests want its writes, and the last release lacks the flag.
	cmd.Args = append(cmd.Args, slices.DeleteFunc(deployment.Spec.Template.Spec.Containers[0].Args, func(arg string) bool {
		return strings.HasPrefix(arg, "--scraper-secret=")
	})...)
	cmd.Args = append(cmd.Args, "--kubeconfig="+kubeconfig, "--health-listen-address=127.0.0.1:0")
	cmd.Args = append(cmd.Args, flags...)
	g := gate.StartCommand(t, cmd)
	return &signer{g, t, "http://" + g.Address("health"), gate.NewClient(t, gate.ClientOptions{})}
}

func start(t testing.TB) *signer {
	t.Helper()
	return launch(t, nil).await("ready")
}

// await waits for a state of the CA, and for the readiness that goes with it.
func (s *signer) await(state string) *signer {
	s.t.Helper()
	s.awaitMetric(1, "rbacgate_signer_ca_state", "state="+state)
	status, ready := http.StatusServiceUnavailable, 0.0
	if state == "ready" {
		status, ready = http.StatusOK, 1
	}
	s.awaitMetric(ready, "rbacgate_signer_ready")
	s.client.Expect(s.health+"/readyz", status)
	return s
}

func (s *signer) metric(name string, labels ...string) float64 {
	return s.client.Metrics(s.health+"/metrics").Sum(name, labels...)
}

func (s *signer) awaitMetric(want float64, name string, labels ...string) {
	s.t.Helper()
	gate.Eventually(s.t, func() error {
		if got := s.metric(name, labels...); got != want {
			return fmt.Errorf("%s%v is %v, want %v\n%s", name, labels, got, want, s.Tail(5))
		}
		return nil
	})
}

func configMapPath(namespace string) string {
	return "/api/v1/namespaces/" + namespace + "/configmaps/" + names.CA
}

func setData(t testing.TB, path string, data any) {
	t.Helper()
	must.Succeed(t, shared.Client.MergePatch(t.Context(), path, object{"data": data}, nil))
}

func readSecret(t testing.TB) (secret corev1.Secret) {
	t.Helper()
	must.Succeed(t, shared.Client.Get(t.Context(), secretPath, &secret))
	return secret
}

// awaitCA returns the Secret's certificate, once there is one.
func awaitCA(t testing.TB) (ca string) {
	t.Helper()
	gate.Eventually(t, func() error {
		if ca = string(readSecret(t).Data[names.CACertificateKey]); ca == "" {
			return fmt.Errorf("the Secret has no %s", names.CACertificateKey)
		}
		return nil
	})
	return ca
}

func readBundle(t testing.TB, namespace string) string {
	t.Helper()
	var configMap corev1.ConfigMap
	must.Succeed(t, shared.Client.Get(t.Context(), configMapPath(namespace), &configMap))
	return configMap.Data[names.CABundleKey]
}

func awaitBundle(t testing.TB, namespace, want string) {
	t.Helper()
	gate.Eventually(t, func() error {
		if got := readBundle(t, namespace); got != want {
			return fmt.Errorf("the bundle in %s is\n%s\nwant\n%s", namespace, got, want)
		}
		return nil
	})
}

// subscribe makes a namespace with that ConfigMap as its rbacgate-ca.
func subscribe(t testing.TB, configMap corev1.ConfigMap) (namespace string) {
	t.Helper()
	namespace, configMap.ObjectMeta = cluster.UniqueName("scraper"), metav1.ObjectMeta{Name: names.CA}
	must.Succeed(t, shared.Client.Create(t.Context(), "/api/v1/namespaces", object{"metadata": object{"name": namespace}}, nil))
	must.Succeed(t, shared.Client.Create(t.Context(), "/api/v1/namespaces/"+namespace+"/configmaps", configMap, nil))
	cleanUp(t, configMapPath(namespace))
	return namespace
}
