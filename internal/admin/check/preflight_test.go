package check

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

// test/install/check has kubeadm's layout, on a real API server. These are the ones that it cannot be.
func TestPreflightOfOtherClusters(t *testing.T) {
	node := func(controlPlane bool, addressType string, info object) object {
		labels := object{}
		if controlPlane {
			labels[kube.ControlPlaneLabel] = "true"
		}
		return object{"metadata": object{"name": "one", "labels": labels}, "status": object{"nodeInfo": info, "addresses": []object{{"type": addressType, "address": "10.0.0.1"}}}}
	}
	master := node(true, "InternalIP", nil)
	for _, c := range []struct {
		version string
		node    object
		want    []string
	}{
		{"v1.29.9", master, []string{"FAIL     version: v1.29.9", "1 of "}},
		{"v1.30.3", master, []string{"ok       version: v1.30.3, whose scheduler has /healthz but no /livez", "<nil>"}},
		{"v1.33.1+k3s1", master, []string{"values/k3s.yaml", "unknown  kube-proxy: it has no pod", "unknown  NodeRestriction", "unknown  Pod Security", "unknown  authority cluster"}},
		{"v1.33.1+rke2r1", master, []string{"values/rke2.yaml"}},
		{"v1.34.0", node(true, "InternalIP", object{"osImage": "Talos (v1.11.0)"}), []string{"values/talos.yaml"}},
		{"v1.31.2-eks-7f9249a", node(false, "ExternalIP", object{"kubeletVersion": "v1.28.3-eks-1"}), []string{
			"values/managed.yaml", "older than 1.30 on one", "no InternalIP on one", "daemonSets:\n  enabled: false", "kube-scheduler:\n    enabled: false"}},
		{"latest", master, []string{`unknown  version: "latest"`}},
	} {
		checker := checkerFor(t, map[string]any{"/version": object{"gitVersion": c.version}, "/nodes": object{"items": []object{c.node}}, "/pods": object{}})
		checker.given.Preflight, checker.given.Namespace = true, "gates"
		var out strings.Builder
		err := checker.Run(t.Context(), &out, nil)
		testkit.Contains(t, out.String()+fmt.Sprint(err), c.want...)
	}
}

func TestWhetherTheControllerManagerSigns(t *testing.T) {
	const key = "--cluster-signing-key-file=/ca.key "
	for flags, want := range map[string]bool{
		key:                                    true,
		"":                                     false,
		key + "--cluster-signing-key-file=":    false,
		key + "--controllers=*,tokencleaner":   true,
		key + "--controllers=*,-csrsigning":    false,
		key + "--controllers=tokencleaner":     false,
		key + "--controllers csrsigning,other": true,
		key + "--controllers=* --controllers=-certificatesigningrequest-signing-controller":               false,
		"--cluster-signing-kubelet-serving-key-file=a":                                                    false,
		"--cluster-signing-kubelet-serving-key-file=a --cluster-signing-kube-apiserver-client-key-file=b": true,
	} {
		if p := (componentPod{Component: pod.Component{Flags: pod.ParseFlags(strings.Fields(flags))}}); p.signs() != want {
			t.Errorf("%s: want %t", flags, want)
		}
	}
}

// RKE2 gives etcd nothing but a file on the node.
func TestPreflightCannotTellWhereEtcdWithAConfigFileListens(t *testing.T) {
	etcd := object{"metadata": object{"name": "etcd-one", "labels": object{"component": "etcd"}}, "spec": object{"containers": []object{
		{"name": "etcd", "command": []string{"etcd"}, "args": []string{"--config-file=/var/lib/rancher/rke2/server/db/etcd/config"}},
	}}}
	c := checkerFor(t, map[string]any{"/pods": object{"items": []object{etcd}}})
	s := &survey{Checker: c, values: object{}, controlPlaneNodes: 1}
	testkit.Check(t, s.checkComponents(t.Context()))
	i := slices.IndexFunc(s.findings, func(f finding) bool { return f.id == "etcd" })
	if f := s.findings[i]; f.status != statusUnknown || strings.Contains(f.String(), "kubeadm") || s.values["presets"] != nil {
		t.Errorf("got %s with the values %v", f, s.values)
	}
}
