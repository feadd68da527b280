package pod

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func decode(t *testing.T, manifest string) *corev1.Pod {
	t.Helper()
	p := &corev1.Pod{}
	if err := yaml.UnmarshalStrict([]byte(manifest), p); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestFlagsAreReadAsTheProgramReadsThem(t *testing.T) {
	for _, words := range [][]string{
		{"--node-ip=a,b", "--on", "--off=false", "--last=1", "--last=2"},
		{"rbacgate", "--node_ip", "a", "--node-ip", `"b"`, "--on", "-v=2", "--last", "2"},
		{"/bin/sh", "-ec", "exec program --node-ip=a,b\n  --last=2 --on"},
	} {
		f := ParseFlags(words)
		if !slices.Equal(f.List("node-ip"), []string{"a", "b"}) || !f.Bool("on") || f.Bool("off") || f.Value("last") != "2" || f.ValueOr("absent", "x") != "x" {
			t.Errorf("%q: got %v", words, f)
		}
	}
	if f := ParseFlags([]string{"--note=a --on", "--empty="}); f.Has("on") || f.ValueOr("empty", "x") != "" {
		t.Errorf("got %v", f)
	}
}

func TestVariablesAreExpandedAsByTheKubelet(t *testing.T) {
	p := decode(t, `{status: {hostIPs: [{ip: 10.0.0.1}, {ip: "fd00::1"}]}, spec: {hostNetwork: true, containers: [{
		args: [$(IPS), $(B), $$(A), $(EARLY), $(SECRET), $(NONE)],
		env: [{name: EARLY, value: $(A)}, {name: A, value: a}, {name: B, value: $(A)b}, {name: SECRET, value: overridden},
			{name: SECRET, valueFrom: {secretKeyRef: {key: k}}}, {name: IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}]}]}}`)
	c := &p.Spec.Containers[0]
	env := EnvOf(p, c, nil)
	if got, err := env.Words(c); err != nil || strings.Join(got, " ") != "10.0.0.1,fd00::1 ab $(A) $(A) $(SECRET) $(NONE)" {
		t.Errorf("got %q, %v", got, err)
	}
	if !env.MayDefine("SECRET") || env.MayDefine("NONE") {
		t.Error("only SECRET has a value that the pod does not show")
	}
}

// The text is long, since a search that reads the rest again for each "$(" takes quadratic time.
func TestReferencesThatAreNeverClosedStayText(t *testing.T) {
	const count = 1 << 18
	text := "$(A)" + strings.Repeat("$(A$$", count)
	env := EnvOf(&corev1.Pod{}, &corev1.Container{Env: []corev1.EnvVar{{Name: "A", Value: "a"}}}, nil)
	if got := env.Expand(text); got != "a"+strings.Repeat("$(A$", count) {
		t.Errorf("got %.50q", got)
	}
	if got := Variables([]string{text}); !slices.Equal(got, []string{"A"}) {
		t.Errorf("got the variables %.50q", got)
	}
}

func TestHostPathGoesByTheInnermostMount(t *testing.T) {
	p := decode(t, `spec: {volumes: [{name: host, hostPath: {path: /srv}}, {name: empty, emptyDir: {}}], containers: [{volumeMounts: [
		{name: empty, mountPath: /etc/tmp}, {name: host, mountPath: /etc/}, {name: host, mountPath: /etc/one, subPath: a/b}]}]}`)
	for file, want := range map[string]string{"/etc/x": "/srv/x", "/etc/one": "/srv/a/b", "/etc/tmp/x": "", "/etcetera": "", "/etc/../x": ""} {
		if got, ok := HostPath(&p.Spec, &p.Spec.Containers[0], file); got != want || ok != (want != "") {
			t.Errorf("%s: got %q, want %q", file, got, want)
		}
	}
}

func TestWhetherAComponentCanBeFronted(t *testing.T) {
	const loopback = "args: [--bind-address=127.0.0.1]"
	for _, c := range []struct{ name, container, want string }{
		{"kube-scheduler", loopback, "127.0.0.1:10259"},
		{"kube-scheduler", "args: [--bind_address, '::1', --secure-port=1]", "[::1]:1"},
		{"kube-scheduler", "", "refused"},
		{"kube-scheduler", "args: [--bind-address=$(IP)]", "not shown"},
		{"kube-scheduler", loopback + ", ports: [{name: p, containerPort: 10259}], livenessProbe: {httpGet: {port: p}}", "refused"},
		{"kube-scheduler", loopback + ", startupProbe: {tcpSocket: {port: 10259}}", "refused"},
		{"kube-scheduler", loopback + ", livenessProbe: {httpGet: {host: localhost, port: 10259}}", "127.0.0.1:10259"},
		{"kube-apiserver", "livenessProbe: {httpGet: {port: 6443}}", "0.0.0.0:6443"},
		{"etcd", "args: ['--listen-metrics-urls=http://10.0.0.1:1,http://localhost:2381']", "127.0.0.1:2381"},
		{"etcd", "args: ['--listen-metrics-urls=http://10.0.0.1:2381,http://localhost:2381']", "refused"},
		{"etcd", "env: [{name: ETCD_LISTEN_METRICS_URLS, value: 'http://127.0.0.1:2381'}]", "127.0.0.1:2381"},
		{"etcd", "args: [--config-file=/c, '--listen-metrics-urls=http://127.0.0.1:2381']", "not shown"},
		{"etcd", "env: [{name: ETCD_CONFIG_FILE, value: /c}]", "not shown"},
	} {
		component, _ := ComponentOf(decode(t, fmt.Sprintf("spec: {containers: [{name: %s, %s}]}", c.name, c.container)), c.name)
		listen, fix, err := component.Front()
		got := listen.String()
		if errors.Is(err, ErrNotShown) {
			got = "not shown"
		} else if err != nil {
			got = "refused"
		}
		if got != c.want || (fix == "") != (err == nil) {
			t.Errorf("%s with %s: got %s (%v; %s), want %s", c.name, c.container, got, err, fix, c.want)
		}
	}
}
