package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/rbacgate/rbacgate/internal/files"
)

// Uninstall removes the sidecars and all that Install wrote for them. It needs
// neither the API server nor the image, so it works on a node in trouble.
func (h Host) Uninstall(ctx context.Context, o Options, out io.Writer) error {
	return h.locked(o, out, func(r *run) error {
		components := r.installed()
		if len(o.Components) > 0 {
			components = slices.DeleteFunc(components, func(c component) bool { return !slices.Contains(o.Components, c.name) })
		}
		if len(components) == 0 {
			r.say("No sidecar to remove.")
		}
		// The API server comes first: if it is down, the others cannot come up.
		for _, c := range slices.Backward(components) {
			if err := r.uninstall(ctx, c); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
		if r.options.DryRun {
			r.say("Dry run: nothing was changed.")
			return nil
		}
		return r.tidy()
	})
}

func (r *run) uninstall(ctx context.Context, c component) error {
	live, err := r.readManifest(c)
	var plain manifest
	if err == nil {
		plain, err = r.plainManifest(live)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // as after `kubeadm reset`
		return fmt.Errorf("%s: %w", manifestPath(c), err)
	}
	if r.options.DryRun {
		for _, path := range slices.Compact(r.filesOf(c)) {
			if r.disk.exists(path) {
				r.say("%s: %s would be removed.", c.name, path)
			}
		}
		return r.showDiff(manifestPath(c), plain.text)
	}

	// The patch goes first, so that no upgrade can bring back a sidecar that has lost its files.
	if err := r.disk.remove(r.patchesOf(c)...); err != nil {
		return err
	}
	if !bytes.Equal(live.text, plain.text) {
		if err := r.restartWithout(ctx, plain); err != nil {
			return err
		}
	}
	if err := r.forget(c); err != nil {
		return err
	}
	r.say("%s: sidecar removed", c.name)
	return nil
}

func (r *run) restartWithout(ctx context.Context, plain manifest) error {
	c := plain.component
	listen, errListen := plain.main.ListenAddress()
	old, err := r.componentSockets(listen)
	if err != nil {
		return err
	}
	r.say("%s: restarting it without the sidecar, for up to %s", c.name, r.options.Timeout)
	if err := r.disk.writeManifest(plain); err != nil {
		return err
	}
	if err = errListen; err == nil {
		err = r.await(ctx, r.options.Timeout, r.socketsAreGone(c, listen.Port(), old), r.componentIsHealthy(c, listen))
	}
	if err != nil {
		return fmt.Errorf("the sidecar is out of its manifest, but %w; run the command again to go on", err)
	}
	return nil
}

// installed returns the components that have a sidecar, or a file of ours.
func (r *run) installed() []component {
	return slices.DeleteFunc(allComponents(), func(c component) bool {
		if slices.ContainsFunc(r.filesOf(c), r.disk.exists) {
			return false
		}
		m, err := r.readManifest(c)
		return err != nil || m.sidecar() == nil
	})
}

func (r *run) patchesOf(c component) []string {
	return []string{patchPath(r.state.PatchesDir, c), patchPath(r.patchesDir, c)}
}

// filesOf lists all that install writes for a component, besides its manifest.
func (r *run) filesOf(c component) []string {
	return append(r.patchesOf(c), certsDir(c), configDir(c), rollbackPath(c), backupPath(c))
}

func (r *run) forget(c component) error {
	files.RemoveLeftovers(r.disk.path(manifestPath(c)))
	return errors.Join(r.saveNotes(c, notes{}), r.disk.remove(r.filesOf(c)...))
}

// tidy removes what the sidecars shared once the last has gone. The directory
// of patches stays, since kubeadm fails when --patches names a missing one.
func (r *run) tidy() error {
	if len(r.installed()) > 0 {
		return nil
	}
	err := r.disk.remove(statePath)
	for _, dir := range []string{backupsDir, stateDir, certsRoot} {
		_ = os.Remove(r.disk.path(dir)) // it stays if it holds someone else's files
	}
	return err
}
