package install

import (
	"os"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/rbacgate/rbacgate/internal/yamledit"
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
		change := change{c, c.preset.Port, settings{image: goodImage}}
		want := must(addSidecar([]byte(stockManifest(t, c)), change))(t)
		for name, spell := range spellings(t) {
			t.Run(c.name+", "+name, func(t *testing.T) {
				before := spell(stockManifest(t, c))
				after := must(addSidecar([]byte(before), change))(t)
				wantSame(t, must(yamledit.Decode(after))(t), must(yamledit.Decode(want))(t))
				wantSame(t, strings.Count(string(after), "# above"), strings.Count(before, "# above"))
				wantSame(t, string(must(addSidecar(after, change))(t)), string(after))
				wantSame(t, string(must(withoutSidecar(after, []byte(before), c))(t)), before)
			})
		}
	}
}

func TestUninstallKeepsLaterEdits(t *testing.T) {
	n := newFakeNode(t)
	n.edit(apiServerName, "path: /livez", "path: /livez?exclude=etcd")
	n.edit(apiServerName, "--allow-privileged=true", "--anonymous-auth=true")
	want := n.manifest(apiServerName)
	n.run(installArgs(everything)...)
	wantSame(t, must(decodePod([]byte(n.manifest(apiServerName)), byName(apiServerName)))(t).flag("anonymous-auth", ""), "false")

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
			patched := must(addSidecar([]byte(tt.want), change{c, c.preset.Port, settings{image: goodImage}}))(t)
			wantSame(t, string(must(withoutSidecar(patched, []byte(tt.backup), c))(t)), tt.want)
		}
	}
}

func TestSidecarCannotHoldUpItsComponent(t *testing.T) {
	t.Parallel()
	for _, c := range allComponents() {
		p := must(decodePod(must(addSidecar([]byte(stockManifest(t, c)), change{c, c.preset.Port, settings{image: goodImage}}))(t), c))(t)
		wantSame(t, slices.IndexFunc(items(p.spec, "containers"), hasName(sidecarName)), 1)
		for _, field := range append(probeNames(), "ports", "command", "lifecycle", "envFrom") {
			wantSame(t, p.sidecar()[field], nil)
		}
		for _, mount := range items(p.sidecar(), "volumeMounts") {
			volume := child(named(p.spec, "volumes", mount.(object)["name"].(string)), "hostPath")
			wantSame(t, volume["type"], "DirectoryOrCreate")
			wantText(t, volume["path"].(string), "/rbacgate/"+c.name)
		}
		for _, killer := range []string{"livenessProbe", "startupProbe"} {
			if child(child(p.main, killer), "httpGet")["port"] == healthPort {
				t.Errorf("%s of %s goes through the sidecar", killer, c.name)
			}
		}
	}
}

func TestShippedPatchesAreCurrent(t *testing.T) {
	n := newFakeNode(t)
	n.run("install", "--patches-only", cluster, "--image="+goodImage, everything)
	for _, c := range allComponents() {
		shipped, _ := os.ReadFile(patchPath("../../../deploy/kubeadm-patches", c))
		if string(shipped) != n.get(patchPath(defaultPatchesDir, c)) {
			t.Fatalf("the patch for %s is out of date; from the top of the checkout, run:\n"+
				"go run ./cmd/rbacgate install --patches-only --authority=cluster --patches-dir=deploy/kubeadm-patches --image=%s %s", c.name, goodImage, everything)
		}
	}
}
