package approver

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
)

// BenchmarkBurst times the costliest decision, a worker's serving certificate,
// under the shipped RBAC and policy. The clock runs from the first request being
// sent to the last approval, so it includes making them.
//
//	go -C test test ./approver -run '^$' -bench Burst -benchtime 1x
func BenchmarkBurst(b *testing.B) {
	const nodes, burst = 5000, 1000
	c := cluster.New(b, cluster.Options{})
	kubeconfig, err := install(c, "static-pods.yaml")
	must(b, err)
	inParallel(b, nodes, func(i int) error { return c.Client.Create(b.Context(), nodesPath, largeNode(i), nil) })

	began := time.Now()
	approver, health := ownSigners{names.ClientSigner, names.ServingSigner}.start(b, kubeconfig, "--allowed-cidrs=10.0.0.0/16")
	ready := time.Since(began)

	config := rest.CopyConfig(c.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return impersonator{next} })
	gates, client := connect(b, config), gate.NewClient(b, gate.ClientOptions{})
	approvals := 0
	for b.Loop() {
		inParallel(b, burst, func(i int) error {
			n := &node{name: nodeName(i)}
			return gates.Create(context.WithValue(b.Context(), impersonator{}, n.name), kube.CSRsPath, n.serving(nodeIP(i)).object(b), nil)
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
	b.ReportMetric(peakResidentMiB(b, approver.PID()), "peak-MiB")
	b.ReportMetric(ready.Seconds(), "s-to-ready")
}

func inParallel(b *testing.B, count int, do func(i int) error) {
	b.Helper()
	var group errgroup.Group
	group.SetLimit(16)
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	must(b, group.Wait())
}

func nodeName(i int) string { return fmt.Sprintf("worker-%d.region.example", i) }

func nodeIP(i int) string { return fmt.Sprintf("10.0.%d.%d", i/250, i%250+1) }

// largeNode lists 50 images, the most that a kubelet reports by default: about 9 KB of JSON.
func largeNode(i int) object {
	var images []object
	for image := range 50 {
		repository := fmt.Sprintf("registry.example/team/image-%d", image)
		images = append(images, object{"names": []string{fmt.Sprintf("%s@sha256:%064d", repository, image), repository + ":v1"}, "sizeBytes": 1 << 27})
	}
	return object{
		"metadata": object{"name": nodeName(i), "labels": object{"kubernetes.io/hostname": nodeName(i), "kubernetes.io/os": "linux"}},
		"status": object{"images": images, "addresses": []object{
			{"type": "InternalIP", "address": nodeIP(i)}, {"type": "Hostname", "address": nodeName(i)},
		}},
	}
}

// impersonator lets one connection act as the gate of whichever node a request's context names.
type impersonator struct{ next http.RoundTripper }

func (i impersonator) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Impersonate-User", fmt.Sprint(names.GateUserPrefix, r.Context().Value(impersonator{})))
	r.Header.Set("Impersonate-Group", names.GatesGroup)
	return i.next.RoundTrip(r)
}

func peakResidentMiB(b *testing.B, pid int) float64 {
	b.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must(b, err)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, err = fmt.Sscan(peak, &kib)
	must(b, err)
	return kib / 1024
}
