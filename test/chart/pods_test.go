package chart_test

import (
	"cmp"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

func TestGateAcceptsItsArguments(t *testing.T) {
	t.Parallel()
	for _, values := range []string{"", everything, chart.Own + tuned, endpoints + "authorizeBy: component"} {
		m := chart.Render(t, values)
		for _, workload := range []string{controlPlane, workers} {
			for _, ips := range [][]string{{"10.0.0.1"}, {"fd00::1"}, {"fd00::1", "10.0.0.1"}} {
				result := gate.Run(t, append([]string{"validate"}, chart.Args(m.Pod(workload), "node.example", ips...)...)...)
				if result.ExitCode != 0 || result.Stderr != "" {
					t.Fatalf("%s on %s: exit code %d: %s", workload, ips, result.ExitCode, result.Stderr)
				}
				for _, ip := range ips {
					if address := net.JoinHostPort(ip, "10249"); !strings.Contains(result.Stdout, address) {
						t.Errorf("%s does not listen on %s:\n%s", workload, address, result.Stdout)
					}
				}
			}
		}
	}
}

func TestContainersAreBoundedAndPassOnlyArguments(t *testing.T) {
	t.Parallel()
	m := chart.Render(t, chart.Cluster)
	for _, pod := range []*corev1.Pod{m.Pod(controlPlane), m.Pod(workers), m.Pod(approver), chart.Render(t, chart.Own).Pod(signer)} {
		workload := pod.Name
		for _, c := range pod.Spec.Containers {
			requests, limits := c.Resources.Requests, c.Resources.Limits
			if requests.Cpu().IsZero() || requests.Memory().IsZero() || limits.Memory().IsZero() || !limits.Cpu().IsZero() {
				t.Errorf("%s has resources %v, want both requests and only a memory limit", workload, c.Resources)
			}
			if len(c.Command) > 0 || !*c.SecurityContext.ReadOnlyRootFilesystem {
				t.Errorf("%s sets a command or can write to its image", workload)
			}
		}
	}
}

func TestGatesNeverCompeteForANodesPorts(t *testing.T) {
	t.Parallel()
	m := chart.Render(t, "")
	for _, workload := range []string{controlPlane, workers} {
		var set appsv1.DaemonSet
		m.Decode(workload, &set)
		if surge := set.Spec.UpdateStrategy.RollingUpdate.MaxSurge; surge.String() != "0" {
			t.Errorf("%s starts %s new gates before the old ones end", workload, surge)
		}
		// The same in both, for a node that changes its role; and none that a component's pod declares.
		if ports := set.Spec.Template.Spec.Containers[0].Ports; len(ports) != 1 || ports[0].HostPort != 6481 {
			t.Errorf("%s declares %v, want only host port 6481", workload, ports)
		}
	}
}

func TestPodsRunOnTheirKindOfNode(t *testing.T) {
	t.Parallel()
	m := chart.Render(t, everything)
	for workload, want := range map[string]corev1.NodeSelectorOperator{controlPlane: "Exists", workers: "DoesNotExist", approver: "Exists"} {
		terms := nodeTerms(m.Pod(workload).Spec)
		if role := terms[0].MatchExpressions[0]; len(terms) != 1 || role.Key != "node-role.kubernetes.io/control-plane" || role.Operator != want {
			t.Errorf("%s runs on %v, want the control-plane label with %s", workload, terms, want)
		}
	}
}

func TestSignerStaysOffWorkersWhereThereAreControlPlaneNodes(t *testing.T) {
	t.Parallel()
	const role = "node-role.kubernetes.io/control-plane"
	for values, required := range map[string]bool{
		"":                             true,
		"signer: {allowWorkers: true}": false,
		"daemonSets: {enabled: false}": false,
		must.Read(t, chart.Path(t, "values/managed.yaml")): false,
	} {
		affinity := chart.Render(t, values).Pod(signer).Spec.Affinity.NodeAffinity
		if strings.Contains(affinity.RequiredDuringSchedulingIgnoredDuringExecution.String(), role) != required || !strings.Contains(affinity.String(), role) {
			t.Errorf("with %q the signer has %v; want the role required: %t, or else preferred", values, affinity, required)
		}
	}
}

func TestGatesFinishTheirRequestsBeforeTheKubeletKillsThem(t *testing.T) {
	t.Parallel()
	help := gate.Run(t, "--help")
	match := regexp.MustCompile(`(?s)\n +--shutdown-timeout duration .*?\(default\s+(\w+)\)`).FindStringSubmatch(help.Stdout + help.Stderr)
	if match == nil {
		t.Fatalf("no default for --shutdown-timeout in %+v", help)
	}
	timeout, err := time.ParseDuration(match[1])
	grace := cmp.Or(chart.Render(t, "").Pod(controlPlane).Spec.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))
	if err != nil || timeout >= time.Duration(*grace)*time.Second {
		t.Errorf("a gate takes up to %s (%v), and its pod has %d seconds", timeout, err, *grace)
	}
}
