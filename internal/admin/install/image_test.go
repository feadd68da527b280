package install

import (
	"os"
	"path/filepath"
	"testing"
)

// test/cluster/kubeadm has the real ctr. These stand-ins have one image and can pull one more.
func TestRuntimeCommands(t *testing.T) {
	for program, script := range map[string]string{
		"crictl": `case "$*" in version | "inspecti here" | "pull there") exit;; esac`,
		"ctr": `case "$*" in
			"--namespace=k8s.io images list --quiet") echo docker.io/library/here:latest; exit;;
			"--namespace=k8s.io images pull --hosts-dir=/etc/containerd/certs.d docker.io/library/there:latest") exit;;
		esac`,
	} {
		dir := t.TempDir()
		t.Setenv("PATH", dir)
		_, err := runtimeCommands{}.has(t.Context(), "here")
		wantText(t, err.Error(), "neither crictl nor ctr")

		put := func(script string) {
			must(0, os.WriteFile(filepath.Join(dir, program), []byte("#!/bin/sh\n"+script+"\necho noise >&2; echo the cause >&2; exit 1"), 0o700))(t)
		}
		put(script)
		wantSame(t, must(runtimeCommands{}.has(t.Context(), "here"))(t), true)
		wantSame(t, must(runtimeCommands{}.has(t.Context(), "there"))(t), false)
		must(0, runtimeCommands{}.pull(t.Context(), "there"))(t)
		wantSame(t, runtimeCommands{}.pull(t.Context(), "nowhere").Error(), program+": exit status 1: the cause")

		put("") // the runtime is down, which is not the same as a missing image
		_, err = runtimeCommands{}.has(t.Context(), "here")
		wantText(t, err.Error(), "the cause")
	}
}

func TestFullImageName(t *testing.T) {
	t.Parallel()
	for short, full := range map[string]string{
		"gate":                            "docker.io/library/gate:latest",
		"docker.io/gate:1":                "docker.io/library/gate:1",
		"team/gate:1":                     "docker.io/team/gate:1",
		"localhost/rbacgate:dev":          "localhost/rbacgate:dev",
		"registry:5000/gate":              "registry:5000/gate:latest",
		"example.test/a/gate:1@sha256:ab": "example.test/a/gate@sha256:ab",
	} {
		wantSame(t, fullImageName(short), full)
	}
}

func TestImagePulledWithASecretIsNoticed(t *testing.T) {
	n := newFakeNode(t)
	n.put(pullRecordsDir+"/sha256-1", `{"credentialMapping": {"localhost/rbacgate": {"nodePodsAccessible": true}, "localhost/other": {"kubernetesSecrets": [{}]}}}`)
	wantNoText(t, n.run(installArgs("--dry-run")...), "pull secret")
	n.put(pullRecordsDir+"/sha256-2", `{"credentialMapping": {"localhost/rbacgate": {"kubernetesSecrets": [{}]}}}`)
	wantText(t, n.run(installArgs("--dry-run")...), "pull secret")
}
