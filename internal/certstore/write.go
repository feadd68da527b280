package certstore

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	// abandonedAfter is far longer than any write takes.
	abandonedAfter = time.Minute
	maxMarker      = 1 << 10
)

// write replaces one file, after making the directory and its format marker.
//
// Root may be writing into a directory that the gate controls, so no name in it
// is followed: the marker is read only if it is a plain file, and a file is
// created exclusively, changed through its descriptor, and renamed over
// whatever is there.
func (s *Store) write(name string, data []byte) error {
	marked, err := s.checkFormat(readMarker)
	if err != nil {
		return err
	}
	if err := s.makeDir(); err != nil {
		return err
	}
	if !marked || s.owner != nil { // the owner could not read a marker of root's
		if err := s.replace(formatFile, []byte(format+"\n")); err != nil {
			return err
		}
	}
	return s.replace(name, data)
}

// readMarker follows no link, which could lead to a secret or a device, and
// does not wait for a pipe's writer.
func readMarker(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if errors.Is(err, syscall.ELOOP) {
		return nil, fmt.Errorf("%s is a symbolic link; remove it", path)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file; remove it", path)
	}
	data, err := io.ReadAll(io.LimitReader(file, maxMarker))
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

func (s *Store) makeDir() error {
	// The parents stay searchable, since they need not be the gate's.
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(s.dir)), 0o755); err != nil { //nolint:gosec // they hold no key
		return err
	}
	if err := os.Mkdir(s.dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if s.owner == nil {
		return nil
	}
	// The kubelet may have made it, as root's and open to all.
	return errors.Join(os.Chown(s.dir, s.owner.UID, s.owner.GID), os.Chmod(s.dir, 0o700)) //nolint:gosec // a directory
}

func (s *Store) replace(name string, data []byte) error {
	prefix := "." + name + ".tmp-"
	temp := filepath.Join(s.dir, prefix+rand.Text())
	defer func() { _ = os.Remove(temp) }()
	if err := s.create(temp, data); err != nil {
		return err
	}
	if err := os.Rename(temp, filepath.Join(s.dir, name)); err != nil {
		return err
	}
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	s.sweep(dir, prefix)
	return errors.Join(dir.Sync(), dir.Close())
}

func (s *Store) create(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if s.owner != nil {
		err = errors.Join(err, file.Chown(s.owner.UID, s.owner.GID))
	}
	return errors.Join(err, file.Sync(), file.Close())
}

// sweep removes what killed writers left behind, since it may hold a key. A
// recent file is spared: `install` and the gate can write at the same time.
func (s *Store) sweep(dir *os.File, prefix string) {
	entries, _ := dir.ReadDir(-1)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(s.dir, entry.Name()))
		}
	}
}
