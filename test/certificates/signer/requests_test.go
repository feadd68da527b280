package signer

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

const workersAccount = "rbacgate-workers"

func TestWorkerGetsItsAddressesWithNoSetting(t *testing.T) {
	install(t)
	s, node := start(t), addNode(t, "10.0.1.1", "fd00:1::1")
	for kind, client := range map[string]*kube.Client{
		"DaemonSet": runPod(t, home, workersAccount, node, "gate"), "static pod": staticPod(t, node),
	} {
		cert := ask(t, client, "10.0.1.1", "fd00:1::1").issued()
		for _, ip := range []string{"10.0.1.1", "fd00:1::1"} {
			must.Succeed(t, verify(t, readBundle(t, home), cert, ip))
		}
		if leaf := cert.Leaf; leaf.Subject.String() != "CN=rbacgate node "+node || leaf.IsCA || leaf.NotAfter.Sub(leaf.NotBefore) != 65*time.Minute ||
			!slices.Equal(leaf.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}) {
			t.Errorf("%s: %s from %s to %s, for %v", kind, leaf.Subject, leaf.NotBefore, leaf.NotAfter, leaf.ExtKeyUsage)
		}
	}
	s.awaitMetric(2, "rbacgate_signer_decisions_total", "result=approved")
	s.awaitMetric(0, "rbacgate_signer_pending_requests")
	if left := time.Until(time.Unix(int64(s.metric("rbacgate_signer_ca_expiration_timestamp_seconds")), 0)); left < 3650*24*time.Hour {
		t.Errorf("the CA lasts %s", left)
	}
	if code := s.Stop(); code != 0 || len(s.Lines("level=WARN"))+len(s.Lines("level=ERROR")) > 0 {
		t.Errorf("exit code %d after\n%s", code, s.Logs())
	}
}

func TestWorkerGetsNoOtherAddress(t *testing.T) {
	install(t)
	start(t)
	other := addNode(t, "10.0.2.2")
	pod := runPod(t, home, workersAccount, addNode(t, "10.0.2.1", "10.0.2.2", "10.96.0.1", "127.0.0.1"), "gate")
	ask(t, pod, "10.0.2.1", "10.0.2.9").expect("Pending "+names.RuleNodeAddress, "10.0.2.9 is not an InternalIP")
	ask(t, pod, "10.96.0.1").expect("Pending " + names.RuleAPIServer)
	ask(t, pod, "127.0.0.1").expect("Pending " + names.RuleLoopback)
	ask(t, pod, "kubernetes.default.svc").expect("Pending " + names.RuleDNSNames)
	contested := ask(t, pod, "10.0.2.2").expect("Pending "+names.RuleOtherNodes, other)
	must.Succeed(t, shared.Client.Delete(t.Context(), kube.NodesPath+"/"+other))
	contested.issued()
}

func TestPodGetsOnlyTheNamesOfItsServices(t *testing.T) {
	install(t)
	start(t)
	node, team, other := addNode(t, "10.0.3.1"), cluster.UniqueName("team"), cluster.UniqueName("other")
	account := bindSidecar(t, team)
	pod := runPod(t, team, account.Name, node, "web")

	sans := names.ServiceDNSNames("web", team)
	waiting := ask(t, pod, sans...).expect("Pending "+names.RuleServiceEndpoints, "Service "+team+"/web")
	addService(t, team, "web")
	for _, name := range sans { // though the pod is not ready
		must.Succeed(t, verify(t, readBundle(t, home), waiting.issued(), name))
	}

	// Each of these Services has an endpoint, with the very address of our pod.
	addService(t, team, "db")
	ask(t, runPod(t, team, account.Name, node, "db"), "db."+team+".svc").issued()
	neighbour := runPod(t, other, bindSidecar(t, other).Name, node, "web")
	addService(t, other, "web")
	ask(t, neighbour, "web."+other+".svc").issued()

	ask(t, pod, sans[0], "db."+team+".svc").expect("Pending "+names.RuleServiceEndpoints, "Service "+team+"/db")
	ask(t, pod, "web."+other+".svc").expect("Denied "+names.RuleServiceNames, "its own namespace")
	ask(t, pod, sans[0], "10.0.3.1").expect("Denied " + names.RuleNoAddresses)
	ask(t, pod, sans[0], "10.244.0.1").expect("Denied " + names.RuleNoAddresses)
	ask(t, shared.T(t).Connect(cluster.Credential{Token: account.Token}), sans[0]).expect("Denied " + names.RulePodBinding)
	ask(t, shared.Client, sans[0]).expect("Denied "+names.RuleRequester, `"admin" is not a gate`)
}

// Whoever may write EndpointSlices can make any pod an endpoint of any Service in that namespace.
func TestHandMadeEndpointSlicesReachNoFurtherThanTheirNamespace(t *testing.T) {
	install(t)
	start(t)
	node, team := addNode(t, "10.0.4.1"), cluster.UniqueName("team")
	pod := runPod(t, "default", bindSidecar(t, "default").Name, node, "app")
	bindSidecar(t, team)
	waiting := ask(t, pod, "manual.default.svc").expect("Pending " + names.RuleServiceEndpoints)
	extra := waiting.get().Spec.Extra
	addSlice := func(namespace, service, uid string) {
		must.Succeed(t, shared.Client.Create(t.Context(), "/apis/discovery.k8s.io/v1/namespaces/"+namespace+"/endpointslices", object{
			"metadata": object{"generateName": "manual-", "labels": object{"kubernetes.io/service-name": service}}, "addressType": "IPv4",
			"endpoints": []object{{
				"addresses": []string{"10.244.0.1"},
				"targetRef": object{"kind": "Pod", "namespace": "default", "name": extra[kube.ExtraPodName][0], "uid": uid},
			}},
		}, nil))
	}
	uid := extra[kube.ExtraPodUID][0]
	addSlice("default", "kubernetes", uid)
	addSlice("default", "manual", "of-an-earlier-pod")
	addSlice(team, "manual", uid)
	ask(t, pod, "kubernetes.default.svc").expect("Denied "+names.RuleServiceNames, "the API server's name")
	ask(t, pod, "manual."+team+".svc").expect("Denied " + names.RuleServiceNames)
	ask(t, pod, "manual.default.svc").expect("Pending " + names.RuleServiceEndpoints)

	addSlice("default", "manual", uid)
	waiting.issued()
}

func TestApprovalByHandCountsForNothing(t *testing.T) {
	install(t)
	team := cluster.UniqueName("team")
	node := addNode(t, "10.0.5.1")
	wrong := ask(t, runPod(t, team, bindSidecar(t, team).Name, node, "web"), "10.0.5.1")
	early, right := ask(t, staticPod(t, node), "10.0.5.2"), ask(t, staticPod(t, node), "10.0.5.1")
	shared.T(t).Kubectl("certificate", "approve", wrong.name, early.name, right.name)
	start(t)
	wrong.expect("Failed " + names.RuleNoAddresses)
	early.expect("Pending " + names.RuleNodeAddress)
	right.issued()
}

func TestGatesCertificateIsNothingToTheCluster(t *testing.T) {
	install(t)
	start(t)
	cert := ask(t, staticPod(t, addNode(t, "10.0.6.1")), "10.0.6.1").issued()
	server := gate.NewUpstream(t, gate.UpstreamOptions{
		TLS:     &tls.Config{Certificates: []tls.Certificate{cert.TLS()}},
		Handler: func(http.ResponseWriter, *http.Request) {},
	})
	get := []string{"get", "--raw=/version", "--server=" + server.URL, "--tls-server-name=10.0.6.1"}
	if _, err := shared.Kubectl(get...); err == nil || !strings.Contains(err.Error(), "unknown authority") {
		t.Errorf("kubectl, at a server with a gate's certificate: %v", err)
	}
	shared.T(t).Kubectl(append(get, "--certificate-authority="+pki.TempFile(t, "ca.crt", readBundle(t, home)))...)

	if err := shared.T(t).Connect(cluster.Credential{Cert: cert}).Get(t.Context(), "/api", nil); !apierrors.IsUnauthorized(err) {
		t.Errorf("the API server, to a client with a gate's certificate: %v", err)
	}
}

func TestBadFlagsAreAllReported(t *testing.T) {
	result := gate.Run(t, "signer", "--trusted-service-accounts=workers", "--kubeconfig=/missing")
	for _, flag := range []string{"--namespace", "--trusted-service-accounts", "--kubeconfig"} {
		if result.ExitCode != 2 || !strings.Contains(result.Stderr, flag) {
			t.Errorf("%s: %+v", flag, result)
		}
	}
}
