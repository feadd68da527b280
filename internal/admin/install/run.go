// Package install adds the gate to kubeadm's static pods, and removes it.
//
// It works on a control plane that must stay up, so it keeps to these rules:
//
//   - All that can be checked is checked before the first write.
//   - One component changes at a time, and the next only once it is healthy.
//   - A manifest is edited as text, so whatever else is in it stays.
//   - Every file is replaced by a rename, in an order that lets a second run
//     finish or undo what a killed one began: the way back is written first, then
//     the credentials, the manifest, and last the patch that makes it permanent.
package install

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
)

// Host is the node that the commands work on.
type Host struct {
	disk   disk
	ports  ports
	images images
	gate   certdir.Owner
	poll   time.Duration
	// rollbackTimeout is the least time that a rollback gets, however short --timeout is.
	rollbackTimeout time.Duration
}

// ThisHost returns the machine that this process runs on.
func ThisHost() Host {
	return Host{
		disk: disk{"/", func() {}}, ports: localPorts{}, images: runtimeCommands{},
		gate: certdir.Owner{UID: gateID, GID: gateID}, poll: 500 * time.Millisecond, rollbackTimeout: defaultTimeout,
	}
}

// run is one command under way.
type run struct {
	Host
	*Options
	out        io.Writer
	state      state
	patchesDir string
}

// locked calls work while no other run can change the node.
func (h Host) locked(o *Options, out io.Writer, work func(*run) error) error {
	unlock, err := h.disk.lock()
	if err != nil {
		return err
	}
	defer unlock()
	last, err := h.disk.readState()
	if err != nil {
		return err
	}
	return work(&run{h, o, out, last, cmp.Or(o.PatchesDir, last.PatchesDir)})
}

func (r *run) say(format string, args ...any) { _, _ = fmt.Fprintf(r.out, format+"\n", args...) }

func (r *run) readManifest(c component) ([]byte, pod, error) {
	manifest, err := r.disk.read(manifestPath(c))
	if err != nil {
		return nil, pod{}, err
	}
	p, err := decodePod(manifest, c)
	return manifest, p, err
}

// plainManifest returns a manifest of c as it would be without the sidecar.
func (r *run) plainManifest(c component, manifest []byte) ([]byte, error) {
	backup, err := r.disk.readOptional(backupPath(c))
	if err != nil {
		return nil, err
	}
	return withoutSidecar(manifest, backup, c)
}

// showDiff prints how a file would change. Nil stands for no file.
func (r *run) showDiff(path string, after []byte) error {
	before, err := r.disk.readOptional(path)
	label := func(content []byte) string {
		if content == nil {
			return "/dev/null"
		}
		return path
	}
	_, _ = io.WriteString(r.out, udiff.Unified(label(before), label(after), string(before), string(after)))
	return err
}
