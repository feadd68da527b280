package install

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rbacgate/rbacgate/internal/files"
)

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

func (d disk) sameFile(a, b string) bool {
	first, errFirst := os.Stat(d.path(a))
	second, errSecond := os.Stat(d.path(b))
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

// write replaces a file in one step, unless it already has that content.
func (d disk) write(path string, data []byte, a files.Access) error {
	d.beforeChange()
	return replaceFile(d.path(path), data, a)
}

// writeManifest keeps the file's mode and owner, and a symbolic link to it.
func (d disk) writeManifest(m manifest) error {
	path, err := filepath.EvalSymlinks(d.path(manifestPath(m.component)))
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	d.beforeChange()
	uid, gid := ownerOf(info)
	return replaceFile(path, m.text, files.Access{Mode: info.Mode().Perm(), UID: uid, GID: gid})
}

func replaceFile(path string, data []byte, a files.Access) error {
	files.RemoveLeftovers(path)
	if old, err := files.Read(path); err == nil && bytes.Equal(old, data) {
		return errors.Join(os.Chown(path, a.UID, a.GID), os.Chmod(path, a.Mode))
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return files.Write(path, data, a)
}

// remove deletes files and whole directories, which need not exist.
func (d disk) remove(paths ...string) error {
	var errs []error
	for _, path := range paths {
		d.beforeChange()
		files.RemoveLeftovers(d.path(path))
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
