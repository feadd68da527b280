package check_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

// placeComponent creates a pod in kube-system. A probe goes with the scheduler's, to probeHost.
func placeComponent(t *testing.T, c *cluster.Cluster, name, node, probeHost string, flags ...string) {
	t.Helper()
	pod := corev1.Pod{Spec: corev1.PodSpec{HostNetwork: true, NodeName: node, Containers: []corev1.Container{{Name: name, Image: name, Command: append([]string{name}, flags...)}}}}
	pod.Name, pod.Labels = name+"-"+node, map[string]string{"component": name}
	switch main := &pod.Spec.Containers[0]; name {
	case "kube-scheduler":
		main.LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Host: probeHost, Port: intstr.FromInt(10259)}}}
	case "kube-proxy":
		pod.Labels = map[string]string{"k8s-app": name}
		main.VolumeMounts = []corev1.VolumeMount{{Name: "config", MountPath: "/var/lib/kube-proxy"}}
		pod.Spec.Volumes = []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}},
		}}}
	}
	gate.Eventually(t, func() error { return c.Client.Create(t.Context(), "/api/v1/namespaces/kube-system/pods", pod, nil) })
}

// preflight runs before anything is installed in c, and leaves no pod or Node there.
func preflight(t *testing.T, c *cluster.Cluster) {
	const user = "surveyor"
	h := c.T(t)
	run := func(args ...string) output {
		return check(t, append([]string{"--preflight", "--kubeconfig=" + h.Kubeconfig(cluster.Credential{Cert: c.CA.Client(user)})}, args...)...)
	}
	if o := run("--output=json"); o.ExitCode != 1 || !strings.Contains(o.Stdout, `"error": "listing nodes: `) {
		t.Errorf("with no rights: %+v", o)
	}
	// It may do anything, so only the audit log shows that it does not.
	h.Grant(cluster.User(user), rbacv1.PolicyRule{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}})
	h.ServiceAccount("kube-system", "default", cluster.TokenOptions{})
	bindKubeProxy := func(address string) {
		h.Apply(fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"kube-system","name":"kube-proxy"},"data":{"config.conf":"metricsBindAddress: '%s'"}}`, address))
	}

	must.Succeed(t, c.AddControlPlaneNode("good", "127.0.0.5"))
	placeComponent(t, c, "kube-apiserver", "good", "", "--enable-admission-plugins=NodeRestriction", "--etcd-servers=https://etcd.example:2379")
	placeComponent(t, c, "kube-scheduler", "good", "127.0.0.1", "--bind-address=127.0.0.1")
	placeComponent(t, c, "kube-controller-manager", "good", "", "--bind-address=127.0.0.1", "--secure-port=11257", "--cluster-signing-key-file=ca.key")
	placeComponent(t, c, "kube-proxy", "good", "", "--config=/var/lib/kube-proxy/config.conf")
	bindKubeProxy("")
	o := run()
	o.says(t, "ok       version: v1.", "ok       kube-scheduler-good: it listens on 127.0.0.1:10259", "ok       kube-proxy-good: it listens on 127.0.0.1:10249",
		"ok       authority cluster", "ok       Pod Security", "ok       NodeRestriction")
	if t.Log(o.Stdout); o.ExitCode != 0 {
		t.Errorf("exit code %d: %s", o.ExitCode, o.Stderr)
	}
	_, values, _ := strings.Cut(o.Stdout, "Values for the chart:")
	if text := chart.Render(t, values).Text; !strings.Contains(text, "--preset=kube-controller-manager:11257") ||
		strings.Contains(text, "--preset=etcd") || !strings.Contains(text, "name: rbacgate-signer") {
		t.Errorf("the chart did not take these values:%s", values)
	}

	placeComponent(t, c, "kube-apiserver", "lax", "")
	placeComponent(t, c, "kube-scheduler", "kubespray", "", "--bind-address=::")
	placeComponent(t, c, "kube-scheduler", "half", "", "--bind-address=127.0.0.1")
	placeComponent(t, c, "kube-controller-manager", "external", "", "--bind-address=127.0.0.1", "--cluster-signing-key-file=")
	placeComponent(t, c, "etcd", "open", "", "--listen-metrics-urls=http://0.0.0.0:2381")
	bindKubeProxy("0.0.0.0:10249")
	h.Apply(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"strict","labels":{"pod-security.kubernetes.io/enforce":"baseline"}}}`)
	o = run("--namespace=strict")
	o.says(t, "FAIL     kube-scheduler-half: the kubelet would send its livenessProbe to the gate",
		"set --bind-address=127.0.0.1 and set host: 127.0.0.1 in its livenessProbe", "FAIL     etcd-open: etcd listens on 0.0.0.0:2381",
		"FAIL     kube-proxy-good: kube-proxy listens on 0.0.0.0:10249", "its pods have the ports [10257 11257]",
		"warn     authority cluster: kube-controller-manager-external does not sign", "warn     NodeRestriction: off in kube-apiserver-lax,",
		"FAIL     Pod Security: the namespace strict enforces baseline", "6 of 14 checks failed")
	t.Log(o.Stdout)

	var document struct {
		Passed   bool
		Findings []struct{ ID, Status string }
		Values   struct{ Certificates struct{ Authority string } }
	}
	asJSON := run("--namespace=strict", "--output=json")
	if err := json.Unmarshal([]byte(asJSON.Stdout), &document); err != nil || asJSON.ExitCode != 1 || document.Passed ||
		!strings.Contains(fmt.Sprint(document.Findings), "{pod-security fail}") || document.Values.Certificates.Authority != "own" {
		t.Errorf("%v: %+v", err, asJSON)
	}

	requests := h.Requests(user)
	for request := range requests {
		if verb, _, _ := strings.Cut(request, " "); verb != "get" && verb != "list" {
			t.Errorf("--preflight sent %q", request)
		}
	}
	if requests["list pods"] == 0 {
		t.Errorf("the audit log has only %v", requests)
	}

	o.runFix(t)
	run("--namespace=strict").says(t, "ok       Pod Security")
	h.Kubectl("delete", "pods,nodes", "--all", "--namespace=kube-system", "--force")
}
