package signer

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"testing"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

// The controller manager makes the pods and their EndpointSlices. The test does the kubelet's part.
func TestStatefulSetsPodsAreEachVerifiedByTheirOwnName(t *testing.T) {
	install(t)
	start(t)
	h, node, team := shared.T(t), addNode(t, "10.0.7.1"), cluster.UniqueName("team")
	account := bindSidecar(t, team).Name
	h.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: db, namespace: %[1]s}
spec: {clusterIP: None, selector: {app: db}, ports: [{port: 8443}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: %[1]s}
spec:
  replicas: 2
  serviceName: db
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {nodeName: %[2]s, serviceAccountName: %[3]s, containers: [{name: gate, image: none}]}`, team, node, account))

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(readBundle(t, home)))
	dial := func(g *gate.Gate, name string) error {
		conn, err := tls.Dial("tcp", g.Address("default"), &tls.Config{RootCAs: roots, ServerName: name})
		if err != nil {
			return err
		}
		return conn.Close()
	}
	for i := range 2 {
		own, other := fmt.Sprintf("db-%d", i), fmt.Sprintf("db-%d", 1-i)
		credential := startPod(t, team, account, own, fmt.Sprintf("10.244.7.%d", i+1))
		g := gate.Start(t, "--secure-listen-address=127.0.0.1:0", "--upstream=http://127.0.0.1:1", "--service-name="+own+".db", "--kubeconfig="+h.Kubeconfig(credential))
		for _, name := range []string{own + ".db." + team + ".svc", own + ".db." + team + ".svc.cluster.local", "db." + team + ".svc", "db." + team + ".svc.cluster.local"} {
			gate.Eventually(t, func() error { return dial(g, name) })
		}
		if err := dial(g, other+".db."+team+".svc"); !errors.As(err, new(x509.HostnameError)) {
			t.Errorf("%s, called as %s: %v", own, other, err)
		}
		ask(t, h.Connect(credential), names.SidecarDNSNames(other+".db", team)...).expect("Pending "+names.RuleServiceEndpoints, "hostname "+other)
	}

	// The Service selects this pod too, under the same account, but it has no hostname there.
	plain := runPod(t, team, account, node, "db")
	ask(t, plain, "db."+team+".svc").issued()
	ask(t, plain, "db-0.db."+team+".svc").expect("Pending "+names.RuleServiceEndpoints, "hostname db-0")
}

// Whoever may write EndpointSlices gives out the hostnames of that namespace, in DNS as here.
func TestHandMadeHostnameCountsOnlyForItsPodAndItsService(t *testing.T) {
	install(t)
	start(t)
	pod := runPod(t, "default", bindSidecar(t, "default").Name, addNode(t, "10.0.8.1"), "app")
	first := ask(t, pod, "mine.hand.default.svc")
	uid := first.get().Spec.Extra[kube.ExtraPodUID][0]
	for service, hostnames := range map[string]map[string]string{
		"hand": {"mine": uid, "theirs": "of-another-pod"}, "other": {"elsewhere": uid}, "kubernetes": {"mine": uid},
	} {
		var endpoints []object
		for hostname, uid := range hostnames {
			endpoints = append(endpoints, object{"addresses": []string{"10.244.0.1"}, "hostname": hostname, "targetRef": object{"kind": "Pod", "uid": uid}})
		}
		must.Succeed(t, shared.Client.Create(t.Context(), "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", object{
			"metadata": object{"generateName": "hand-", "labels": object{"kubernetes.io/service-name": service}}, "addressType": "IPv4", "endpoints": endpoints,
		}, nil))
	}
	first.issued()
	ask(t, pod, "theirs.hand.default.svc").expect("Pending " + names.RuleServiceEndpoints)
	ask(t, pod, "elsewhere.hand.default.svc").expect("Pending " + names.RuleServiceEndpoints)
	ask(t, pod, "mine.kubernetes.default.svc").expect("Denied "+names.RuleServiceNames, "the API server's name")
}
