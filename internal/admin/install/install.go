package install

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/rbacgate/rbacgate/internal/files"
)

// Install adds the sidecars, or brings them up to date. The options must have
// passed ValidateInstall.
func (h Host) Install(ctx context.Context, o *Options, out io.Writer) error {
	if o.PatchesOnly {
		// This needs no root, and without root there is nothing to remember.
		last, err := h.disk.readState()
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
		return (&run{h, o, out, last, cmp.Or(o.PatchesDir, last.PatchesDir)}).writePatchesOnly()
	}
	return h.locked(o, out, func(r *run) error {
		if o.Check {
			return r.check()
		}
		return r.install(ctx)
	})
}

func (r *run) install(ctx context.Context) error {
	components, byDefault := r.chosenComponents()
	steps, err := r.plan(ctx, components)
	if err != nil {
		return err
	}
	r.warnAbout(components)
	if r.DryRun {
		for _, s := range steps {
			if err := errors.Join(r.showDiff(manifestPath(s.component), s.after), r.writePatch(s.change)); err != nil {
				return err
			}
			r.say("%s: its credentials would be written anew.", s.name)
		}
		r.say("Dry run: nothing was changed.")
		return nil
	}
	// The patches move only after a good run, since the next upgrade must find them.
	patchesDir := r.patchesDir
	if r.disk.exists(statePath) {
		r.patchesDir = r.state.PatchesDir
	}
	r.state.Unfinished = r.state.Unfinished || byDefault
	if err := r.recordPatchesDir(); err != nil {
		return err
	}
	for _, s := range steps {
		if err := r.apply(ctx, s); err != nil {
			return errors.Join(fmt.Errorf("%s: %w", s.name, err), r.tidy())
		}
	}
	r.patchesDir, r.state.Unfinished = patchesDir, false
	if err := r.recordPatchesDir(); err != nil {
		return err
	}
	r.say("\nkubeadm writes the manifests anew at each upgrade. To keep the sidecars, upgrade this node with one of:")
	r.say("  kubeadm upgrade apply VERSION --patches %s", r.patchesArgument())
	r.say("  kubeadm upgrade node --patches %s", r.patchesArgument())
	r.say("With --config, kubeadm refuses --patches: set apply.patches.directory and node.patches.directory in that file instead.")
	return nil
}

func (r *run) warnAbout(components []component) {
	if slices.ContainsFunc(components, func(c component) bool { return c.isAPIServer() && !r.disk.exists(backupPath(c)) }) {
		r.say("Warning: with %s, \"kubeadm join\" by token discovery stops working (use --discovery-file, with a token in that file),\n"+
			"and load balancers must check https://NODE:%d/readyz instead of the API server's own port.", noAnonymousFlag, healthPort)
	}
}

func (r *run) apply(ctx context.Context, s step) error {
	// The components before this one took minutes.
	if current, err := r.disk.read(manifestPath(s.component)); err != nil || !bytes.Equal(current, s.before) {
		return errors.New("its manifest changed during this run; run the command again")
	}
	if err := r.saveWayBack(s); err != nil {
		return err
	}
	if err := r.saveCredentials(s.change, s.credentials); err != nil {
		return err
	}
	if err := r.bringUp(ctx, s); err != nil {
		return err
	}
	if err := errors.Join(r.remember(s.change), r.disk.remove(rollbackPath(s.component)), r.writePatch(s.change), r.pruneCredentials(s.component, s.after)); err != nil {
		return err
	}
	r.say("%s: healthy, with the sidecar on port %d of %s", s.name, s.gatePort(s.listen.Port()), joinAddresses(s.node.ips))
	if s.own {
		r.awaitServingCertificate(ctx, s.component)
	}
	return nil
}

func (r *run) saveWayBack(s step) error {
	plain, err := r.plainManifest(s.component, s.before)
	if err != nil {
		return err
	}
	if err := r.disk.write(backupPath(s.component), plain, files.Private()); err != nil {
		return err
	}
	// A killed run's file names the last manifest known to work, so it stays.
	if sameMeaning(s.before, s.after) || r.disk.exists(rollbackPath(s.component)) {
		return nil
	}
	return r.disk.write(rollbackPath(s.component), s.before, files.Private())
}

// bringUp puts the new manifest on trial, and takes it back if it fails.
func (r *run) bringUp(ctx context.Context, s step) error {
	old, err := r.componentSockets(s.listen)
	if err != nil {
		return err
	}
	conditions := append([]condition{r.componentIsHealthy(s.component, s.listen)}, r.sidecarIsHealthy(s)...)
	if sameMeaning(s.before, s.after) {
		r.say("%s: credentials renewed; the manifest is up to date, so nothing restarts", s.name)
	} else {
		r.say("%s: restarting it with the sidecar, for up to %s", s.name, r.Timeout)
		if err := r.disk.writeManifest(s.component, s.after); err != nil {
			return err
		}
		conditions = slices.Insert(conditions, 0, r.socketsAreGone(s.component, s.listen.Port(), old))
	}
	failure := r.await(ctx, r.Timeout, conditions...)
	if failure == nil {
		return nil
	}
	r.showSidecarLog(s)
	if !r.disk.exists(rollbackPath(s.component)) {
		return failure
	}
	r.say("%s: %v; rolling back", s.name, failure)
	if err := r.rollBack(ctx, s, old); err != nil {
		return fmt.Errorf("%w; rolling back: %w", failure, err)
	}
	return fmt.Errorf("%w; its manifest was rolled back", failure)
}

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
	if !sameMeaning(s.before, s.after) {
		// A pod that the kubelet never stopped is the one we want back.
		failed = slices.DeleteFunc(failed, func(candidate socket) bool { return slices.Contains(old, candidate) })
	}
	if err := r.disk.writeManifest(s.component, target); err != nil {
		return err
	}
	if ctx.Err() == nil {
		err = r.await(ctx, max(r.Timeout, r.rollbackTimeout), r.socketsAreGone(s.component, s.listen.Port(), failed), r.componentIsHealthy(s.component, s.listen))
	}
	if err != nil {
		err = fmt.Errorf("the manifest is restored, but %w", err)
	}
	switch p, _ := decodePod(target, s.component); {
	case p.sidecar() != nil:
		err = errors.Join(err, r.pruneCredentials(s.component, target))
	case !r.disk.exists(patchPath(r.patchesDir, s.component)):
		return errors.Join(err, r.forget(s.component))
	}
	return errors.Join(err, r.disk.remove(rollbackPath(s.component)))
}

// rollbackTarget is the saved manifest, unless kubeadm or a person has changed
// the live one since. Restoring it then could undo an upgrade, so only the
// sidecar is taken out.
func (r *run) rollbackTarget(c component) ([]byte, error) {
	saved, errSaved := r.disk.read(rollbackPath(c))
	live, errLive := r.disk.read(manifestPath(c))
	if err := errors.Join(errSaved, errLive); err != nil {
		return nil, err
	}
	plain, err := r.plainManifest(c, live)
	if err != nil {
		return nil, err
	}
	if savedPlain, err := r.plainManifest(c, saved); err == nil && bytes.Equal(savedPlain, plain) {
		return saved, nil
	}
	return plain, nil
}
