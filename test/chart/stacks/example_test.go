package stacks_test

import (
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/example"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/operator"
)

func TestMonitorsOfAUsersSidecar(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, operator.Cluster())
	h := c.T(t)
	operator.InstallCRDs(t, c)
	operator.AddPrometheus(t, c)
	k := newKubelet(t, c, chart.Install(t, c, "{daemonSets: {enabled: false}, monitoring: {namespace: monitoring}}"))
	for _, name := range []string{"app.yaml", "discovery.yaml", "servicemonitor.yaml", "podmonitor.yaml"} {
		h.Kubectl("apply", "--filename="+example.Path(t, "service-name/"+name))
	}
	h.AwaitRBAC()
	pod := chart.Parse(t, gate.Result{Stdout: must.Read(t, example.Path(t, "service-name/app.yaml"))}).Pod("Deployment/web")
	k.awaitProbes(pod, k.start(pod))

	operator.Start(t, c)
	p := operator.StartPrometheus(t, c, "monitoring", "k8s", "prometheus-k8s")
	// A ServiceMonitor's job is named after the Service, and a PodMonitor's after itself.
	awaitUp(p, map[string]int{"web": 1, "monitoring/web": 1})
	k.expectVerifiedWithNoToken(p, "serviceMonitor/monitoring/web", "podMonitor/monitoring/web")
}
