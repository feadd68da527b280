package install

import (
	"errors"
	"fmt"
	"os"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/shell"
)

func patchAccess() files.Access { return files.Access{Mode: 0o644, UID: -1, GID: -1} }

// patchesArgument is the directory as kubeadm must be given it. kubeadm refuses
// a symbolic link as "not a directory", unless its name ends in a slash.
func (r *run) patchesArgument() string {
	if _, err := os.Readlink(r.disk.path(r.patchesDir)); err == nil {
		return shell.Join(r.patchesDir + "/")
	}
	return shell.Join(r.patchesDir)
}

// checkPatchesDir refuses a link into the manifests, which the flag's own check cannot see.
func (r *run) checkPatchesDir() error {
	if r.sameFile(r.patchesDir, manifestsDir) {
		return fmt.Errorf("%s is %s, where the kubelet would take the patches for pods; give another --patches-dir", r.patchesDir, manifestsDir)
	}
	return nil
}

// writePatch writes the kubeadm patch of a change, or in a dry run shows it.
func (r *run) writePatch(c change) error {
	patch, err := c.patchFile()
	if err != nil {
		return err
	}
	path := patchPath(r.patchesDir, c.component)
	if r.DryRun {
		return r.showDiff(path, patch)
	}
	return r.disk.write(path, patch, patchAccess())
}

// writePatchesOnly needs nothing of the node, so it assumes kubeadm's ports.
func (r *run) writePatchesOnly() error {
	components, _ := r.chosenComponents()
	changes, err := r.changesTo(components)
	if err := errors.Join(err, r.checkPatchesDir()); err != nil {
		return err
	}
	r.warnAbout(components)
	for _, c := range changes {
		if err := r.writePatch(c); err != nil {
			return err
		}
	}
	r.say("Set the node up as below. Then run this command again without --patches-only, for the certificates.")
	r.say("  kubeadm init --patches %s", r.patchesArgument())
	r.say("  kubeadm join --control-plane --patches %s", r.patchesArgument())
	r.say("With --config, name the directory in that file instead, as patches.directory.")
	return nil
}

// recordPatchesDir remembers the directory for later runs. kubeadm takes only
// one, so the patches of earlier runs move along.
func (r *run) recordPatchesDir() error {
	var moved []string
	for _, c := range allComponents() {
		from, to := patchPath(r.state.PatchesDir, c), patchPath(r.patchesDir, c)
		patch, err := r.disk.readOptional(from)
		if err != nil {
			return err
		}
		if patch == nil || r.sameFile(from, to) {
			continue
		}
		if err := r.disk.write(to, patch, patchAccess()); err != nil {
			return err
		}
		moved = append(moved, from)
	}
	if err := os.MkdirAll(r.disk.path(r.patchesDir), 0o750); err != nil {
		return err
	}
	r.state.PatchesDir = r.patchesDir
	if err := r.disk.writeState(r.state); err != nil {
		return err
	}
	return r.disk.remove(moved...)
}

func (r *run) sameFile(a, b string) bool {
	first, errFirst := os.Stat(r.disk.path(a))
	second, errSecond := os.Stat(r.disk.path(b))
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}
