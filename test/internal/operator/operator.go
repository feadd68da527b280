// Package operator runs the real Prometheus operator against a control plane that has
// no kubelet, and a current Prometheus on the configuration that it writes.
//
// Prometheus finds its targets in the API server, behind the real endpoints controllers.
// Those refuse loopback addresses, so a pod has an address that nothing connects to, and
// Prometheus is told to scrape it on its node's, which is on loopback. See Publish.
package operator

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

type object = map[string]any

// Cluster is a control plane that puts pods behind their Services, and tokens into Secrets.
func Cluster() cluster.Options {
	return cluster.Options{
		Scheduler: true, ControllerManager: true,
		ControllerManagerArgs: []string{"--controllers=endpoint,endpointslice,serviceaccount-token"},
	}
}

// InstallCRDs creates the kinds that a Prometheus needs, and waits until they are served.
func InstallCRDs(t testing.TB, c *cluster.Cluster) {
	t.Helper()
	kinds := []string{"prometheuses", "servicemonitors", "podmonitors", "probes", "prometheusrules"}
	args := []string{"create", "--validate=false"}
	for _, kind := range kinds {
		args = append(args, "--filename="+filepath.Join(tools.Must(t, "prometheus-operator-crds"), "monitoring.coreos.com_"+kind+".yaml"))
	}
	c.T(t).Kubectl(args...)
	// Discovery lists a kind only some time after its CRD is Established.
	gate.Eventually(t, func() error {
		var list struct{ Resources []struct{ Name string } }
		err := c.Client.Get(t.Context(), "/apis/monitoring.coreos.com/v1", &list)
		missing := slices.Clone(kinds)
		for _, resource := range list.Resources {
			missing = slices.DeleteFunc(missing, func(kind string) bool { return kind == resource.Name })
		}
		if err == nil && len(missing) > 0 {
			return fmt.Errorf("discovery lacks %q", missing)
		}
		return err
	})
}

// Start runs the operator as an administrator, and does not wait for it.
func Start(t testing.TB, c *cluster.Cluster, flags ...string) *gate.Gate {
	t.Helper()
	cmd := exec.Command(tools.Must(t, "prometheus-operator"), append(flags, "--web.listen-address="+proc.Loopback(proc.FreePort()))...)
	cmd.Env = []string{"KUBECONFIG=" + c.Kubeconfig}
	return gate.StartCommand(t, cmd)
}

var podIPs atomic.Uint32

// Publish gives a running pod an IP, which puts it behind its Services. Prometheus scrapes
// it at address or, if that is empty, at the monitor's port on the pod's status.hostIP.
func Publish(t testing.TB, c *cluster.Cluster, namespace, pod, address string) {
	t.Helper()
	path, ip := "/api/v1/namespaces/"+namespace+"/pods/"+pod, fmt.Sprint("192.0.2.", 1+podIPs.Add(1)%254)
	must.Succeed(t, c.Client.MergePatch(t.Context(), path+"/status", object{
		"metadata": object{"annotations": object{"test/address": address}},
		"status":   object{"podIP": ip, "podIPs": []object{{"ip": ip}}},
	}, nil))
}

// onLoopback is the relabeling that Publish relies on. Its last rule drops every other target.
func onLoopback() []object {
	return []object{
		{"sourceLabels": []string{"__meta_kubernetes_pod_host_ip", "__address__"}, "regex": `(.+);.+:(\d+)`, "replacement": "$1:$2", "targetLabel": "__address__"},
		{"sourceLabels": []string{"__meta_kubernetes_pod_annotation_test_address"}, "regex": "(.+)", "targetLabel": "__address__"},
		{"sourceLabels": []string{"__address__"}, "regex": `127\.[\d.]+:\d+`, "action": "keep"},
	}
}
