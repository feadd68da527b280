package approver

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

// BenchmarkBurst times the costliest decision, a worker's serving certificate,
// under the shipped RBAC and policy. The clock runs from the first request being
// sent to the last approval, so it includes making them.
//
//	go -C test test ./certificates/approver -run '^$' -bench Burst -benchtime 1x
func BenchmarkBurst(b *testing.B) {
	const nodes, burst = 5000, 1000
	c := cluster.New(b, cluster.Options{})
	kubeconfig, err := install(c, "static-pods.yaml")
	must.Succeed(b, err)
	must.Each(b, nodes, func(i int) error { return c.Client.Create(b.Context(), nodesPath, cluster.LargeNode(i), nil) })

	began := time.Now()
	approver, health := ownSigners{names.ClientSigner, names.ServingSigner}.start(b, kubeconfig, "--allowed-cidrs=10.0.0.0/16")
	ready := time.Since(began)

	config := rest.CopyConfig(c.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return impersonator{next} })
	gates, client := connect(b, config), gate.NewClient(b, gate.ClientOptions{})
	approvals := 0
	for b.Loop() {
		must.Each(b, burst, func(i int) error {
			n := &node{name: cluster.LargeNodeName(i)}
			return gates.Create(context.WithValue(b.Context(), impersonator{}, n.name), kube.CSRsPath, n.serving(cluster.LargeNodeIP(i)).object(b), nil)
		})
		approvals += burst
		gate.Eventually(b, func() error {
			if got := client.Metrics(health+"/metrics").Sum("rbacgate_approver_decisions_total", "result=approved"); int(got) != approvals {
				return fmt.Errorf("%v of %d are approved", got, approvals)
			}
			return nil
		})
	}
	b.ReportMetric(float64(approvals)/b.Elapsed().Seconds(), "approvals/s")
	b.ReportMetric(approver.PeakResidentMiB(), "peak-MiB")
	b.ReportMetric(ready.Seconds(), "s-to-ready")
}

// impersonator lets one connection act as the gate of whichever node a request's context names.
type impersonator struct{ next http.RoundTripper }

func (i impersonator) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Impersonate-User", fmt.Sprint(names.GateUserPrefix, r.Context().Value(impersonator{})))
	r.Header.Set("Impersonate-Group", names.GatesGroup)
	return i.next.RoundTrip(r)
}
