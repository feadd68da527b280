package signer

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// The flood is larger than the signer follows for one namespace, and is all there before the quiet namespace asks.
func TestFloodHoldsUpNoOtherNamespaceAndIsAnsweredInFull(t *testing.T) {
	const flood = 1100
	install(t)
	node, noisy, quiet := addNode(t, "10.2.0.1"), cluster.UniqueName("noisy"), cluster.UniqueName("quiet")
	flooder, honest := runPod(t, noisy, bindSidecar(t, noisy).Name, node, "web"), runPod(t, quiet, bindSidecar(t, quiet).Name, node, "web")
	addService(t, quiet, "web")
	s := start(t)
	ask(t, honest, "web."+quiet+".svc").issued()
	s.Kill()

	csr := newCSR(t, pki.NewKey(), "web.elsewhere.svc")
	must.Each(t, flood, func(i int) error {
		numbered := *csr
		numbered.Name = fmt.Sprint("flood-", i)
		return flooder.Create(t.Context(), kube.CSRsPath, numbered, nil)
	})
	made := ask(t, honest, "web."+quiet+".svc")
	var looks, ahead atomic.Int32
	s = launch(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, kube.CSRPath("flood-")) {
			looks.Add(1)
		} else if r.URL.Path == kube.CSRPath(made.name) {
			ahead.CompareAndSwap(0, looks.Load()+1)
		}
		next.ServeHTTP(w, r)
	})
	made.issued()
	if ahead.Load() > flood/10 {
		t.Errorf("%d requests of the flood went first", ahead.Load()-1)
	}
	s.awaitMetric(flood, "rbacgate_signer_decisions_total", "result=denied")
}

// BenchmarkBurst has the signer start with a backlog, half from workers and half
// from pods, in a cluster of 5,000 Nodes and 20,000 pods behind 200 Services. The
// signer never reads a Pod, so those exist as endpoints and in the requests' extras.
// The clock runs from its start to the last certificate, so it includes listing the Nodes.
//
//	go -C test test ./certificates/signer -run '^$' -bench Burst -benchtime 1x
func BenchmarkBurst(b *testing.B) {
	const nodes, pods, perService, burst = 5000, 20000, 100, 2000
	shared.StopControllerManager()
	install(b)
	shared.T(b).Grant(cluster.Group("benchmark"), rbacv1.PolicyRule{Verbs: []string{"create"}, APIGroups: []string{"*"}, Resources: []string{"certificatesigningrequests"}})
	must.Each(b, nodes, func(i int) error { return shared.Client.Create(b.Context(), kube.NodesPath, cluster.LargeNode(i), nil) })
	must.Each(b, pods/perService, func(service int) error {
		namespace := fmt.Sprint("team-", service)
		var endpoints []object
		for i := service * perService; i < (service+1)*perService; i++ {
			endpoints = append(endpoints, object{
				"addresses": []string{fmt.Sprintf("10.244.%d.%d", i/250, i%250+1)}, "nodeName": cluster.LargeNodeName(i % nodes),
				"conditions": object{"ready": true, "serving": true, "terminating": false},
				"targetRef":  object{"kind": "Pod", "namespace": namespace, "name": fmt.Sprint("web-", i), "uid": fmt.Sprintf("%036d", i)},
			})
		}
		if err := shared.Client.Create(b.Context(), "/api/v1/namespaces", object{"metadata": object{"name": namespace}}, nil); err != nil {
			return err
		}
		return shared.Client.Create(b.Context(), "/apis/discovery.k8s.io/v1/namespaces/"+namespace+"/endpointslices", object{
			"metadata": object{"name": "web", "labels": object{"kubernetes.io/service-name": "web"}}, "addressType": "IPv4", "endpoints": endpoints,
		}, nil)
	})

	config := rest.CopyConfig(shared.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return impersonator{next} })
	anyone, err := kube.New(config)
	must.Succeed(b, err)
	defer anyone.Close()
	var peak float64
	var ready time.Duration
	for b.Loop() {
		b.StopTimer()
		must.Each(b, burst, func(i int) error {
			as, sans := transport.ImpersonationConfig{UserName: names.GateUserPrefix + cluster.LargeNodeName(i)}, []string{cluster.LargeNodeIP(i)}
			if as.Groups = []string{"benchmark", names.GatesGroup}; i%2 == 1 {
				pod := i * pods / burst
				namespace := fmt.Sprint("team-", pod/perService)
				as.UserName, as.Groups, sans = kube.Account{Namespace: namespace, Name: "web"}.User(), as.Groups[:1], names.ServiceDNSNames("web", namespace)
				as.Extra = map[string][]string{kube.ExtraPodUID: {fmt.Sprintf("%036d", pod)}}
			}
			return anyone.Create(context.WithValue(b.Context(), impersonator{}, as), kube.CSRsPath, newCSR(b, pki.NewKey(), sans...), nil)
		})
		b.StartTimer()
		began := time.Now()
		s := start(b)
		ready = time.Since(began)
		s.awaitMetric(burst, "rbacgate_signer_decisions_total", "result=approved")
		peak = max(peak, s.PeakResidentMiB())
		s.Kill()
	}
	b.ReportMetric(float64(burst*b.N)/b.Elapsed().Seconds(), "certificates/s")
	b.ReportMetric(peak, "peak-MiB")
	b.ReportMetric(ready.Seconds(), "s-to-ready")
}

// impersonator lets one connection act as whomever a request's context names.
type impersonator struct{ next http.RoundTripper }

func (i impersonator) RoundTrip(r *http.Request) (*http.Response, error) {
	as, _ := r.Context().Value(impersonator{}).(transport.ImpersonationConfig)
	return transport.NewImpersonatingRoundTripper(as, i.next).RoundTrip(r)
}
