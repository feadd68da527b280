package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
)

// issueTimeout is ample for a signer that runs.
const issueTimeout = 15 * time.Second

// Install adds the sidecars, or brings them up to date.
func (h Host) Install(ctx context.Context, o Options, out io.Writer) error {
	return h.locked(o, out, func(r *run) error {
		if !slices.ContainsFunc(allComponents(), func(c component) bool { return r.disk.exists(manifestPath(c)) }) {
			return fmt.Errorf("%s has none of kubeadm's manifests, such as kube-scheduler.yaml; %s", manifestsDir, notKubeadm)
		}
		sidecars, byDefault, err := r.chooseSidecars(sync.OnceValues(func() (string, error) { return r.findSigner(ctx) }))
		if err := errors.Join(err, r.checkPatchesDir()); err != nil {
			return err
		}
		steps, err := r.plan(ctx, sidecars)
		if err != nil {
			return err
		}
		if o.DryRun {
			return r.show(steps)
		}
		r.state.Unfinished = r.state.Unfinished || byDefault
		return r.install(ctx, steps)
	})
}

func (r *run) show(steps []step) error {
	for _, s := range steps {
		if err := errors.Join(r.showDiff(manifestPath(s.component), s.after.text), r.writePatch(r.patchesDir, s.sidecar)); err != nil {
			return err
		}
		r.say("%s: its credentials would be written anew.", s.name)
	}
	r.say("Dry run: nothing was changed.")
	return nil
}

func (r *run) install(ctx context.Context, steps []step) error {
	// A node's patches move only after a good run, since the next upgrade must find them.
	dir := r.patchesDir
	if r.disk.exists(statePath) {
		dir = r.state.PatchesDir
	}
	if err := r.keepPatchesIn(dir); err != nil {
		return err
	}
	for _, s := range steps {
		if err := r.apply(ctx, s); err != nil {
			return errors.Join(fmt.Errorf("%s: %w", s.name, err), r.tidy())
		}
	}
	r.state.Unfinished = false
	if err := r.keepPatchesIn(r.patchesDir); err != nil {
		return err
	}
	r.say("\nkubeadm writes the manifests anew at each upgrade. To keep the sidecars, upgrade this node with one of:")
	r.say("  kubeadm upgrade apply VERSION --patches %s", r.patchesArgument())
	r.say("  kubeadm upgrade node --patches %s", r.patchesArgument())
	r.say("With --config, kubeadm refuses --patches: set apply.patches.directory and node.patches.directory in that file instead.")
	return nil
}

func (r *run) apply(ctx context.Context, s step) error {
	// The components before this one took minutes.
	if current, err := r.disk.read(manifestPath(s.component)); err != nil || !bytes.Equal(current, s.before.text) {
		return errors.New("its manifest changed during this run; run the command again")
	}
	if err := r.saveWayBack(s); err != nil {
		return err
	}
	if err := r.saveCredentials(s.sidecar, s.credentials); err != nil {
		return err
	}
	if err := r.bringUp(ctx, s); err != nil {
		return err
	}
	if err := errors.Join(r.saveNotes(s.component, s.notes()), r.disk.remove(rollbackPath(s.component)),
		r.writePatch(r.state.PatchesDir, s.sidecar), r.pruneCredentials(s.after)); err != nil {
		return err
	}
	r.say("%s: healthy, with the sidecar on port %d of %s", s.name, s.port(), joinAddresses(s.node.ips))
	if s.own {
		r.awaitServingCertificate(ctx, s.component)
	}
	return nil
}

func (r *run) saveWayBack(s step) error {
	if err := r.disk.write(backupPath(s.component), s.plain.text, files.Private()); err != nil {
		return err
	}
	// A killed run's file names the last manifest known to work, so it stays.
	if !s.restarts() || r.disk.exists(rollbackPath(s.component)) {
		return nil
	}
	return r.disk.write(rollbackPath(s.component), s.before.text, files.Private())
}

// bringUp puts the new manifest on trial, and takes it back if it fails.
func (r *run) bringUp(ctx context.Context, s step) error {
	old, err := r.componentSockets(s.listen)
	if err != nil {
		return err
	}
	conditions := append([]condition{r.componentIsHealthy(s.component, s.listen)}, r.sidecarIsHealthy(s)...)
	if s.restarts() {
		r.say("%s: restarting it with the sidecar, for up to %s", s.name, r.options.Timeout)
		if err := r.disk.writeManifest(s.after); err != nil {
			return err
		}
		conditions = slices.Insert(conditions, 0, r.socketsAreGone(s.component, s.listen.Port(), old))
	} else {
		r.say("%s: credentials renewed; the manifest is up to date, so nothing restarts", s.name)
	}
	failure := r.await(ctx, r.options.Timeout, conditions...)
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

// awaitServingCertificate only warns, since at a first boot the signer cannot run yet.
func (r *run) awaitServingCertificate(ctx context.Context, c component) {
	issued := func(context.Context) error {
		if !r.disk.exists(certdir.Open(certsDir(c)+ownSubdir, nil).Path(certdir.Serving)) {
			return errors.New("not issued")
		}
		return nil
	}
	if r.await(ctx, min(r.options.Timeout, issueTimeout), issued) != nil {
		r.say("%s: warning: it has no serving certificate yet, so scrapers cannot verify it. It gets one once the signer runs; \"rbacgate check\" says what is missing.", c.name)
	}
}
