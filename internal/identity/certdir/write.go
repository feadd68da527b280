package certdir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/rbacgate/rbacgate/internal/files"
)

const maxMarker = 1 << 10

// write replaces one file, after making the directory and its format marker.
func (s *Store) write(name string, data []byte) error {
	if err := s.prepare(); err != nil {
		return err
	}
	return s.replace(name, data)
}

func (s *Store) prepare() error {
	marked, err := s.checkFormat(readMarker)
	if err != nil {
		return err
	}
	if err := s.makeDir(); err != nil {
		return err
	}
	if marked && s.owner == nil { // an owner could not read a marker of root's
		return nil
	}
	return s.replace(formatFile, []byte(format+"\n"))
}

// readMarker is safe for root in a directory that the gate controls. It follows no
// link, which could lead to a secret or a device, and does not wait for a pipe's writer.
func readMarker(path string) ([]byte, error) {
	file, err := openNoFollow(path)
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
	access := files.Private()
	if s.owner != nil {
		access.UID, access.GID = s.owner.UID, s.owner.GID
	}
	return files.Write(filepath.Join(s.dir, name), data, access)
}
