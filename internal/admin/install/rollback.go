package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
)

// rollBack restores the manifest that last worked. If the run was interrupted
// it does not wait for the component.
func (r *run) rollBack(ctx context.Context, s step, old []socket) error {
	target, err := r.rollbackTarget(s.component)
	if err != nil {
		return err
	}
	failed, err := r.componentSockets(s.listen)
	if err != nil {
		return err
	}
	if s.restarts() {
		// A pod that the kubelet never stopped is the one we want back.
		failed = slices.DeleteFunc(failed, func(candidate socket) bool { return slices.Contains(old, candidate) })
	}
	if err := r.disk.writeManifest(target); err != nil {
		return err
	}
	if ctx.Err() == nil {
		err = r.await(ctx, max(r.options.Timeout, r.rollbackTimeout),
			r.socketsAreGone(s.component, s.listen.Port(), failed), r.componentIsHealthy(s.component, s.listen))
	}
	if err != nil {
		err = fmt.Errorf("the manifest is restored, but %w", err)
	}
	switch {
	case target.sidecar() != nil:
		err = errors.Join(err, r.pruneCredentials(target))
	case !r.disk.exists(patchPath(r.state.PatchesDir, s.component)):
		return errors.Join(err, r.forget(s.component))
	}
	return errors.Join(err, r.disk.remove(rollbackPath(s.component)))
}

// rollbackTarget is the saved manifest, unless kubeadm or a person has changed
// the live one since. Restoring it then could undo an upgrade, so only the
// sidecar is taken out.
func (r *run) rollbackTarget(c component) (manifest, error) {
	text, errSaved := r.disk.read(rollbackPath(c))
	live, errLive := r.readManifest(c)
	if err := errors.Join(errSaved, errLive); err != nil {
		return manifest{}, err
	}
	plain, err := r.plainManifest(live)
	if err != nil {
		return manifest{}, err
	}
	if saved, err := parseManifest(c, text); err == nil {
		if savedPlain, err := r.plainManifest(saved); err == nil && bytes.Equal(savedPlain.text, plain.text) {
			return saved, nil
		}
	}
	return plain, nil
}
