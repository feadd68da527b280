package install

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
)

// spellings are the ways in which people save the same manifest.
func spellings(t *testing.T) map[string]func(string) string {
	eachLine := func(change func(string) string) func(string) string {
		return func(text string) (result string) {
			for line := range strings.Lines(text) {
				result += change(strings.TrimSuffix(line, "\n")) + "\n"
			}
			return result
		}
	}
	return map[string]func(string) string{
		"as kubeadm wrote it": func(text string) string { return text },
		"CRLF and a BOM":      func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		"document markers":    func(text string) string { return "# mine\n---\n" + text + "...\n" },
		"no final newline":    strings.TrimSpace,
		"comment lines":       eachLine(func(line string) string { return "  # above\n" + line + "\n" }),
		"trailing comments":   eachLine(func(line string) string { return line + "  # beside" }),
		"all indented":        eachLine(func(line string) string { return "   " + line }),
		"JSON":                func(text string) string { return string(must(yaml.YAMLToJSON([]byte(text)))(t)) },
	}
}

func TestAnySpellingGivesTheSamePodAndComesBack(t *testing.T) {
	t.Parallel()
	for _, c := range allComponents() {
		want := installed(t, c, stockManifest(t, c))
		for name, spell := range spellings(t) {
			t.Run(c.name+", "+name, func(t *testing.T) {
				before := spell(stockManifest(t, c))
				after := installed(t, c, before)
				wantSame(t, after.pod, want.pod)
				for _, comment := range []string{"# above", "# mine"} {
					wantSame(t, strings.Count(string(after.text), comment), strings.Count(before, comment))
				}
				wantSame(t, string(installed(t, c, string(after.text)).text), string(after.text))
				upgraded := must(after.withSidecar(sidecar{c, c.preset.Port, settings{image: "another", own: true}}))(t)
				for _, m := range []manifest{after, upgraded} {
					wantSame(t, string(must(m.withoutSidecar([]byte(before)))(t).text), before)
				}
			})
		}
	}
}

func installed(t *testing.T, c component, text string) manifest {
	t.Helper()
	return must(parsed(t, c, text).withSidecar(sidecar{c, c.preset.Port, settings{image: goodImage}}))(t)
}

func TestFieldsOfALaterKubernetesStay(t *testing.T) {
	n := newFakeNode(t)
	n.edit(apiServerName, "      httpGet:\n", "      futureProbeField: 1\n      httpGet:\n")
	n.run(installArgs(everything)...)
	n.edit(apiServerName, "  hostNetwork", "  futurePodField: 1\n  hostNetwork")
	wantText(t, n.manifest(apiServerName), "futureProbeField")
	n.run("uninstall")
	wantText(t, n.manifest(apiServerName), "futureProbeField", "futurePodField")
}

func TestUninstallKeepsLaterEdits(t *testing.T) {
	n := newFakeNode(t)
	n.edit(apiServerName, "path: /livez", "path: /livez?exclude=etcd")
	n.edit(apiServerName, "--allow-privileged=true", "--anonymous-auth=true")
	want := n.manifest(apiServerName)
	n.run(installArgs(everything)...)
	wantSame(t, n.live(apiServerName).main.Flags.Value("anonymous-auth"), "false")

	for _, edit := range [][2]string{
		{"    - --secure-port", "    # for the audit\n    - --v=4\n    - --secure-port"},
		{"failureThreshold: 8", "failureThreshold: 9"},
		{"path: /readyz", "path: /healthz"},
		{"  hostNetwork", "  - name: mine\n    image: mine\n  hostNetwork"},
	} {
		n.edit(apiServerName, edit[0], edit[1])
		want = replaced(t, want, edit[0], edit[1])
	}
	n.run(installArgs(everything, "--image=example.test/rbacgate:2")...)
	n.run("uninstall")
	wantSame(t, n.manifest(apiServerName), want)
}

func TestUninstallRestoresProbesThatKubeadmDoesNotWrite(t *testing.T) {
	t.Parallel()
	c := byName(apiServerName)
	before := parsed(t, c, stockManifest(t, c))
	p := before.pod.DeepCopy()
	p.Spec.Containers[0].StartupProbe = nil
	p.Spec.Containers[0].LivenessProbe.ProbeHandler = corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromString("probe-port")}}
	backup := must(before.changedTo(p))(t).text
	edited := parsed(t, c, "# later\n"+string(installed(t, c, string(backup)).text))
	wantSame(t, string(must(edited.withoutSidecar(backup))(t).text), "# later\n"+string(backup))
}

func TestTheBackupUndoesNoLaterEdit(t *testing.T) {
	t.Parallel()
	c := byName(schedulerName)
	backup := "# old\n" + stockManifest(t, c)
	for _, edit := range [][2]string{
		{"# old\n", ""}, {"# old\n", "# old\n# new\n"}, {"kind: Pod", "kind: Pod # beside"},
		{"kind: Pod", "kind: Pod\nfutureField: 1"}, {"status: {}\n", "status: {}\n---\nanother: document\n"},
	} {
		edited := parsed(t, c, replaced(t, string(installed(t, c, backup).text), edit[0], edit[1]))
		wantSame(t, string(must(edited.withoutSidecar([]byte(backup)))(t).text), replaced(t, backup, edit[0], edit[1]))
	}
}

func TestUninstallKeepsTheUsersOwnAnonymousFlag(t *testing.T) {
	n := newFakeNode(t)
	n.edit(apiServerName, "--allow-privileged=true", noAnonymousFlag)
	n.run(installArgs(everything)...)
	n.edit(apiServerName, "v1.34.3", "v1.34.4")
	n.run("uninstall")
	wantSame(t, strings.Count(n.manifest(apiServerName), noAnonymousFlag), 1)
}

// After an upgrade the backup is of another release, whose probes named a number.
func TestUninstallAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	for _, c := range allComponents() {
		upgraded := stockManifest(t, c)
		old := strings.NewReplacer("1.34.3", "1.33.0", "3.6.5", "3.5.21", "port: probe-port", "port: 6443", "name: probe-port", "name: x").Replace(upgraded)
		for _, tt := range []struct{ want, backup string }{{upgraded, old}, {upgraded, ""}, {upgraded, "junk"}, {old, ""}} {
			wantSame(t, string(must(installed(t, c, tt.want).withoutSidecar([]byte(tt.backup)))(t).text), tt.want)
		}
	}
}

func TestSidecarCannotHoldUpItsComponent(t *testing.T) {
	t.Parallel()
	for _, c := range allComponents() {
		m := installed(t, c, stockManifest(t, c))
		gate := m.pod.Spec.Containers[1]
		wantSame(t, gate, corev1.Container{ // so it has no probe, port, hook or source of variables
			Name: "rbacgate", Image: goodImage, ImagePullPolicy: corev1.PullIfNotPresent, Args: gate.Args, Env: gate.Env,
			VolumeMounts: gate.VolumeMounts, Resources: gate.Resources, SecurityContext: gate.SecurityContext,
		})
		for _, mount := range gate.VolumeMounts {
			at, _ := pod.Locate(&m.pod.Spec, &gate, mount.MountPath)
			wantSame(t, *at.Volume.HostPath.Type, corev1.HostPathDirectoryOrCreate)
			wantText(t, at.Volume.HostPath.Path, "/rbacgate/"+c.name)
		}
		for _, killer := range []*corev1.Probe{m.main.LivenessProbe, m.main.StartupProbe} {
			if killer.HTTPGet != nil && killer.HTTPGet.Port.IntValue() == healthPort {
				t.Errorf("a probe that can kill %s goes through the sidecar", c.name)
			}
		}
	}
}

func TestShippedPatchesAreCurrent(t *testing.T) {
	n := newFakeNode(t)
	n.run("install", "--patches-only", cluster, "--image="+goodImage, everything)
	for _, c := range allComponents() {
		shipped, _ := os.ReadFile(patchPath("../../../deploy/kubeadm-patches", c))
		if string(shipped) != n.get(patchPath(DefaultPatchesDir, c)) {
			t.Fatalf("the patch for %s is out of date; from the top of the checkout, run:\n"+
				"go run ./cmd/rbacgate install --patches-only --authority=cluster --patches-dir=deploy/kubeadm-patches --image=%s %s", c.name, goodImage, everything)
		}
	}
}
