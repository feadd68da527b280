// Package chart renders deploy/chart with the real helm, and reads the result.
package chart

import (
	"encoding/json"
	"errors"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

// Namespace is where the chart is rendered to, unless a flag says otherwise.
const Namespace = "rbacgate-system"

// Own is the values for a CA of rbacgate's own. More top-level keys may follow it.
const Own = "certificates: {authority: own}\n"

// Cluster is the values for certificates from the cluster's CA. More top-level keys may follow it.
const Cluster = "certificates: {authority: cluster}\n"

// Path returns the path of a file under deploy.
func Path(t testing.TB, name string) string {
	t.Helper()
	return must.Repo(t, "deploy", name)
}

// Helm runs helm with an empty environment, so that it knows no cluster of the developer's.
func Helm(t testing.TB, args ...string) gate.Result {
	t.Helper()
	cmd := exec.Command(tools.Must(t, "helm"), args...)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	return gate.RunCommand(t, cmd)
}

// Template runs `helm template` on the chart, with values in YAML.
func Template(t testing.TB, values string, flags ...string) gate.Result {
	t.Helper()
	args := []string{"template", "rbacgate", Path(t, "chart"), "--namespace=" + Namespace, "--values=" + pki.TempFile(t, "values.yaml", values)}
	return Helm(t, append(args, flags...)...)
}

// Render is Template for values that must be accepted.
func Render(t testing.TB, values string, flags ...string) Manifests {
	t.Helper()
	return Parse(t, Template(t, values, flags...))
}

// Manifests are what helm printed.
type Manifests struct {
	Text string
	// objects holds each one's JSON, by "Kind/name". A later one of the same name is "Kind/namespace/name".
	objects map[string]json.RawMessage
	t       testing.TB
}

// Parse reads the output of a `helm template` that must have succeeded.
func Parse(t testing.TB, result gate.Result) Manifests {
	t.Helper()
	if result.ExitCode != 0 {
		t.Fatalf("helm failed: %s", result.Stderr)
	}
	m := Manifests{Text: result.Stdout, objects: map[string]json.RawMessage{}, t: t}
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(m.Text)); ; {
		var raw json.RawMessage
		err := decoder.Decode(&raw)
		if errors.Is(err, io.EOF) {
			return m
		}
		if err == nil && len(raw) == 0 {
			continue // a document of comments
		}
		if err := errors.Join(err, m.add(raw)); err != nil {
			t.Fatalf("%v in:\n%s", err, m.Text)
		}
	}
}

// add records an object, or the items of a List.
func (m Manifests) add(raw json.RawMessage) error {
	var object struct {
		metav1.PartialObjectMetadata
		Items []json.RawMessage
	}
	err := json.Unmarshal(raw, &object)
	if object.Kind == "List" {
		for _, item := range object.Items {
			err = errors.Join(err, m.add(item))
		}
		return err
	}
	name := object.Kind + "/" + object.Name
	if m.objects[name] != nil {
		name = object.Kind + "/" + object.Namespace + "/" + object.Name
	}
	m.objects[name] = raw
	return err
}

// Names returns the sorted "Kind/name" of each object of the kinds, or with none, of every object.
func (m Manifests) Names(kinds ...string) []string {
	var names []string
	for name := range m.objects {
		if kind, _, _ := strings.Cut(name, "/"); len(kinds) == 0 || slices.Contains(kinds, kind) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Decode reads the object "Kind/name" into out.
func (m Manifests) Decode(name string, out any) {
	m.t.Helper()
	if err := json.Unmarshal(m.objects[name], out); err != nil {
		m.t.Fatalf("%s, among %q: %v", name, m.Names(), err)
	}
}

// Pod returns the pod that a DaemonSet or Deployment would make.
func (m Manifests) Pod(name string) *corev1.Pod {
	m.t.Helper()
	var workload struct {
		Metadata metav1.ObjectMeta
		Spec     struct{ Template corev1.PodTemplateSpec }
	}
	m.Decode(name, &workload)
	pod := &corev1.Pod{ObjectMeta: workload.Spec.Template.ObjectMeta, Spec: workload.Spec.Template.Spec}
	pod.Name, pod.Namespace = workload.Metadata.Name, workload.Metadata.Namespace
	return pod
}

// Args returns the arguments of the pod's first container, expanded as the kubelet would on the node.
func Args(pod *corev1.Pod, node string, ips ...string) []string {
	fields := map[string]string{"spec.nodeName": node, "status.hostIPs": strings.Join(ips, ",")}
	args := slices.Clone(pod.Spec.Containers[0].Args)
	for _, env := range pod.Spec.Containers[0].Env {
		if env.ValueFrom != nil {
			env.Value = fields[env.ValueFrom.FieldRef.FieldPath]
		}
		for i := range args {
			args[i] = strings.ReplaceAll(args[i], "$("+env.Name+")", env.Value)
		}
	}
	return args
}

// Monitor is what the tests read of a ServiceMonitor.
type Monitor struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		Selector          metav1.LabelSelector
		NamespaceSelector struct{ MatchNames []string }
		Endpoints         []struct {
			Port, Path, Scheme, Interval, BearerTokenFile string
			Authorization                                 struct{ Credentials corev1.SecretKeySelector }
			Relabelings, MetricRelabelings                []struct{ TargetLabel, Replacement string }
			TLSConfig                                     struct {
				CA                 struct{ ConfigMap corev1.ConfigMapKeySelector }
				Cert               struct{ Secret corev1.SecretKeySelector }
				KeySecret          corev1.SecretKeySelector
				CAFile, ServerName string
				InsecureSkipVerify bool
			}
		}
	}
}

// Selected returns the Services that monitor selects.
func (m Manifests) Selected(monitor Monitor) []corev1.Service {
	m.t.Helper()
	selector, err := metav1.LabelSelectorAsSelector(&monitor.Spec.Selector)
	must.Succeed(m.t, err)
	var selected []corev1.Service
	for _, name := range m.Names("Service") {
		var service corev1.Service
		m.Decode(name, &service)
		if slices.Contains(monitor.Spec.NamespaceSelector.MatchNames, service.Namespace) && selector.Matches(labels.Set(service.Labels)) {
			selected = append(selected, service)
		}
	}
	return selected
}
