package files

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// abandonedAfter is far longer than any write takes.
const abandonedAfter = time.Minute

// Access is a file's mode and owner. An id of -1 stays that of the process.
type Access struct {
	Mode     fs.FileMode
	UID, GID int
}

// Private is for the process's own user alone.
func Private() Access { return Access{0o600, -1, -1} }

// Write replaces the file at path, whose directory must exist. A reader, or a restart
// after a crash, finds either the old content or the new.
//
// Root may be writing into a directory that another user controls, so no name in
// it is followed: a temporary file is created exclusively, changed through its
// descriptor, and renamed over whatever is there.
func Write(path string, data []byte, a Access) error {
	temp := filepath.Join(filepath.Dir(path), tempPrefix(path)+rand.Text())
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(temp) }()
	_, err = file.Write(data)
	if a.UID != -1 || a.GID != -1 {
		err = errors.Join(err, file.Chown(a.UID, a.GID))
	}
	if a.Mode != 0o600 { // some volumes refuse any chmod
		err = errors.Join(err, file.Chmod(a.Mode))
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(temp, path); err != nil {
		return err
	}
	// A recent temporary file is spared, since two processes can write at once.
	sweep(path, abandonedAfter)
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// RemoveLeftovers removes what killed writers of path left behind, which may
// hold a key. No one may be writing it.
func RemoveLeftovers(path string) { sweep(path, 0) }

// tempPrefix starts with a dot, since the kubelet runs every other file among
// the manifests.
func tempPrefix(path string) string { return "." + filepath.Base(path) + ".tmp-" }

func sweep(path string, minAge time.Duration) {
	dir := filepath.Dir(path)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), tempPrefix(path)) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) >= minAge {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}
