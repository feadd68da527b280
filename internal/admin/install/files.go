package install

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/rbacgate/rbacgate/internal/files"
)

// Where install reads and writes. Later releases must be able to upgrade and
// remove what this one wrote; docs/static-pods.md describes it as format 1.
const (
	stateFormat = 1

	kubernetesDir     = "/etc/kubernetes"
	manifestsDir      = kubernetesDir + "/manifests"
	defaultPatchesDir = kubernetesDir + "/patches"
	stateDir          = kubernetesDir + "/rbacgate"
	statePath         = stateDir + "/install.json"
	backupsDir        = stateDir + "/backup"
	certsRoot         = "/var/lib/rbacgate"

	// The files of a configDir. Each way to get certificates has names of its
	// own, so that a sidecar that is rolled back to still finds its files.
	kubeconfigFile          = "kubeconfig"
	bootstrapKubeconfigFile = "bootstrap.kubeconfig"
	clientKubeconfigFile    = "client.kubeconfig"
	servingFile             = "serving.pem"
	healthFile              = "health.pem"

	// ownSubdir of a certsDir is the certificate directory under --authority=own.
	// The two authorities share no key, and a move can be rolled back.
	ownSubdir = "/own"
)

const notKubeadm = "sidecars need a control-plane node with kubeadm's layout, and elsewhere the DaemonSets do the job (docs/install.md)"

func manifestPath(c component) string { return manifestsDir + "/" + c.name + ".yaml" }
func configDir(c component) string    { return stateDir + "/" + c.name }
func certsDir(c component) string     { return certsRoot + "/" + c.name }

// backupPath holds the manifest without the sidecar.
func backupPath(c component) string { return backupsDir + "/" + c.name + ".yaml" }

// rollbackPath holds the manifest that last worked, while a new one is on trial.
func rollbackPath(c component) string { return backupsDir + "/" + c.name + ".rollback.yaml" }

// patchPath starts with the target's name, or kubeadm would ignore the file.
func patchPath(dir string, c component) string { return filepath.Join(dir, c.name+"-rbacgate.yaml") }

// disk is the node's file system. Tests move its root, and end a run before
// each change in turn.
type disk struct {
	root         string
	beforeChange func()
}

func (d disk) path(path string) string { return filepath.Join(d.root, path) }

func (d disk) read(path string) ([]byte, error) { return files.Read(d.path(path)) }

// readOptional returns nil for a file that is not there.
func (d disk) readOptional(path string) ([]byte, error) {
	data, err := d.read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

func (d disk) exists(path string) bool {
	_, err := os.Lstat(d.path(path))
	return err == nil
}

// write replaces a file in one step, unless it already has that content.
func (d disk) write(path string, data []byte, a files.Access) error {
	d.beforeChange()
	return replaceFile(d.path(path), data, a)
}

// writeManifest keeps the file's mode and owner, and a symbolic link to it.
func (d disk) writeManifest(c component, data []byte) error {
	path, err := filepath.EvalSymlinks(d.path(manifestPath(c)))
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	d.beforeChange()
	uid, gid := ownerOf(info)
	return replaceFile(path, data, files.Access{Mode: info.Mode().Perm(), UID: uid, GID: gid})
}

func replaceFile(path string, data []byte, a files.Access) error {
	removeLeftovers(path)
	if old, err := files.Read(path); err == nil && bytes.Equal(old, data) {
		return errors.Join(os.Chown(path, a.UID, a.GID), os.Chmod(path, a.Mode))
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return files.Write(path, data, a)
}

// removeLeftovers clears what a killed run left of a write, under either name that format 1 allows.
func removeLeftovers(path string) {
	files.RemoveLeftovers(path)
	_ = os.Remove(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".rbacgate-tmp"))
}

// remove deletes files and whole directories, which need not exist.
func (d disk) remove(paths ...string) error {
	var errs []error
	for _, path := range paths {
		d.beforeChange()
		removeLeftovers(d.path(path))
		errs = append(errs, os.RemoveAll(d.path(path)))
	}
	return errors.Join(errs...)
}

// lock keeps two runs apart. It locks the manifests' directory itself, so there
// is no file to leave behind, and the lock ends with the process.
func (d disk) lock() (unlock func(), err error) {
	dir, err := os.Open(d.path(manifestsDir))
	if err != nil {
		return nil, fmt.Errorf("%w: run this as root; %s", err, notKubeadm)
	}
	if err := tryLock(dir); err != nil {
		_ = dir.Close()
		return nil, fmt.Errorf("another install or uninstall is running on this node: locking %s: %w", manifestsDir, err)
	}
	return func() { _ = dir.Close() }, nil
}

// state is what later runs need to know and cannot see in the manifests.
type state struct {
	Format     int    `json:"format"`
	PatchesDir string `json:"patchesDir"`
	// Unfinished says that a first run has not reached all the default components.
	// Without it, the next would take the ones that it did reach for the user's choice.
	Unfinished bool                    `json:"unfinished,omitempty"`
	Sidecars   map[string]sidecarState `json:"sidecars,omitempty"`
}

type sidecarState struct {
	NodeName         string `json:"nodeName,omitempty"`
	CertificatesFrom string `json:"certificatesFrom,omitempty"`
}

// note records that about a sidecar.
func (r *run) note(c component, noted sidecarState) error {
	if r.state.Sidecars[c.name] == noted {
		return nil
	}
	sidecars := map[string]sidecarState{c.name: noted}
	for name, other := range r.state.Sidecars {
		if name != c.name {
			sidecars[name] = other
		}
	}
	maps.DeleteFunc(sidecars, func(_ string, s sidecarState) bool { return s == sidecarState{} })
	r.state.Sidecars = sidecars
	return r.disk.writeState(r.state)
}

func (d disk) readState() (state, error) {
	data, err := d.readOptional(statePath)
	if err != nil || data == nil {
		return state{Format: stateFormat, PatchesDir: defaultPatchesDir}, err
	}
	var s state
	if err := json.Unmarshal(data, &s); err != nil {
		return s, fmt.Errorf("%s: %w; remove the file and pass --patches-dir", statePath, err)
	}
	if s.Format != stateFormat {
		return s, fmt.Errorf("%s is in format %d, and this release only knows %d: use the release that wrote it", statePath, s.Format, stateFormat)
	}
	if !filepath.IsAbs(s.PatchesDir) {
		return s, fmt.Errorf("%s: patchesDir %q is not an absolute path; remove the file and pass --patches-dir", statePath, s.PatchesDir)
	}
	return s, nil
}

func (d disk) writeState(s state) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return d.write(statePath, append(data, '\n'), files.Private())
}
