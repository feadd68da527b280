package install

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
	"github.com/rbacgate/rbacgate/internal/admin/shell"
	"github.com/rbacgate/rbacgate/internal/files"
)

// WritePatches only writes the patches, for a node that kubeadm has yet to set up.
// It needs nothing of the node, not even root, so it assumes kubeadm's ports.
func (h Host) WritePatches(o Options, out io.Writer) error {
	last, err := h.disk.readState()
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	r := h.newRun(o, out, last)
	sidecars, _, err := r.chooseSidecars(func() (string, error) { return "", errors.New("--patches-only asks no cluster") })
	if err := errors.Join(err, r.checkPatchesDir()); err != nil {
		return err
	}
	for _, s := range sidecars {
		if err := r.writePatch(r.patchesDir, s); err != nil {
			return err
		}
	}
	r.say("Set the node up as below. Then run this command again without --patches-only, for the certificates.")
	r.say("  kubeadm init --patches %s", r.patchesArgument())
	r.say("  kubeadm join --control-plane --patches %s", r.patchesArgument())
	r.say("With --config, name the directory in that file instead, as patches.directory.")
	return nil
}

// patch is a strategic merge patch, which is safe to apply twice.
func (s sidecar) patch() ([]byte, error) {
	header := "# Adds the rbacgate sidecar to " + s.name + ". Written by `rbacgate install`, which replaces any edit.\n"
	containers := []any{s.container()}
	if s.isAPIServer() {
		header += "# It also turns anonymous requests off, so joins by token discovery stop working.\n"
		containers = []any{s.apiServerPatch(), s.container()}
	}
	patch, err := untyped(object{"spec": object{
		// Without this the sidecar would come first, where kubeadm looks for the version.
		"$setElementOrder/containers": []object{{"name": s.name}, {"name": pod.GateName}},
		"containers":                  containers,
		"volumes":                     s.volumes(),
	}})
	if err != nil {
		return nil, err
	}
	body, err := encode(patch)
	return append([]byte(header), body...), err
}

func patchAccess() files.Access { return files.Access{Mode: 0o644, UID: -1, GID: -1} }

// writePatch writes a sidecar's patch, or in a dry run shows it.
func (r *run) writePatch(dir string, s sidecar) error {
	patch, err := s.patch()
	if err != nil {
		return err
	}
	if r.options.DryRun {
		return r.showDiff(patchPath(dir, s.component), patch)
	}
	return r.disk.write(patchPath(dir, s.component), patch, patchAccess())
}

// patchesArgument is the directory as kubeadm must be given it. kubeadm refuses
// a symbolic link as "not a directory", unless its name ends in a slash.
func (r *run) patchesArgument() string {
	if _, err := os.Readlink(r.disk.path(r.patchesDir)); err == nil {
		return shell.Join(r.patchesDir + "/")
	}
	return shell.Join(r.patchesDir)
}

// checkPatchesDir refuses a link into the manifests, which Validate cannot see.
func (r *run) checkPatchesDir() error {
	if r.disk.sameFile(r.patchesDir, manifestsDir) {
		return fmt.Errorf("%s is %s, where the kubelet would take the patches for pods; give another --patches-dir", r.patchesDir, manifestsDir)
	}
	return nil
}

// keepPatchesIn saves the state with that directory. kubeadm takes only one, so
// the patches of earlier runs move along.
func (r *run) keepPatchesIn(dir string) error {
	var moved []string
	for _, c := range allComponents() {
		from, to := patchPath(r.state.PatchesDir, c), patchPath(dir, c)
		patch, err := r.disk.readOptional(from)
		if err != nil {
			return err
		}
		if patch == nil || r.disk.sameFile(from, to) {
			continue
		}
		if err := r.disk.write(to, patch, patchAccess()); err != nil {
			return err
		}
		moved = append(moved, from)
	}
	if err := os.MkdirAll(r.disk.path(dir), 0o750); err != nil {
		return err
	}
	r.state.PatchesDir = dir
	if err := r.saveState(); err != nil {
		return err
	}
	return r.disk.remove(moved...)
}
