// Package install adds the gate to kubeadm's static pods, and removes it. It touches
// this node's files, its container runtime and its ports, and reads its Node and
// the signer's ClusterRoleBinding.
//
// It works on a control plane that must stay up, so it keeps to these rules:
//
//   - All that can be checked is checked before the first write (plan.go).
//   - A sidecar changes only as the options say (settings.go), and its manifest
//     only where the sidecar needs it (manifest.go).
//   - One component changes at a time, and the next only once it is healthy.
//   - Every file is replaced by a rename, in an order that lets a second run
//     finish or undo what a killed one began: the way back is written first, then
//     the credentials, the manifest, and last the patch that makes it permanent.
package install

import (
	"cmp"
	"fmt"
	"io"
	"sync"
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
	// rollbackTimeout is the least time that a rollback gets, however short the options' is.
	rollbackTimeout time.Duration
}

// ThisHost returns the machine that this process runs on.
func ThisHost() Host {
	return Host{
		disk: disk{"/", func() {}}, ports: localPorts{}, images: runtimeCommands{},
		gate: certdir.Owner{UID: gateID, GID: gateID}, poll: 500 * time.Millisecond, rollbackTimeout: DefaultTimeout,
	}
}

// run is one command under way.
type run struct {
	Host
	options Options
	out     io.Writer
	state   state
	// patchesDir is where the patches belong. They may still be in the state's.
	patchesDir string

	clusterCA func() (clusterCA, error)
}

func (h Host) newRun(o Options, out io.Writer, last state) *run {
	r := &run{Host: h, options: o, out: out, state: last, patchesDir: cmp.Or(o.PatchesDir, last.PatchesDir)}
	r.clusterCA = sync.OnceValues(r.readClusterCA)
	return r
}

// locked calls work while no other run can change the node.
func (h Host) locked(o Options, out io.Writer, work func(*run) error) error {
	unlock, err := h.disk.lock()
	if err != nil {
		return err
	}
	defer unlock()
	last, err := h.disk.readState()
	if err != nil {
		return err
	}
	return work(h.newRun(o, out, last))
}

func (r *run) say(format string, args ...any) { _, _ = fmt.Fprintf(r.out, format+"\n", args...) }

// readManifest reads a component's live manifest.
func (r *run) readManifest(c component) (manifest, error) {
	text, err := r.disk.read(manifestPath(c))
	if err != nil {
		return manifest{}, err
	}
	return parseManifest(c, text)
}

// plainManifest returns a manifest as it would be without the sidecar.
func (r *run) plainManifest(m manifest) (manifest, error) {
	backup, err := r.disk.readOptional(backupPath(m.component))
	if err != nil {
		return manifest{}, err
	}
	return m.withoutSidecar(backup)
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
