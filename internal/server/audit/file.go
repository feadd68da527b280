package audit

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// file appends whole lines to whichever file has a path, so that rotation needs no signal.
type file struct {
	path string
	// open is nil until the path could be opened.
	open *os.File
	info fs.FileInfo
}

// mayPass reports whether err is no mistake in the path: a full disk, or a named
// pipe whose reader has not started. Those must not keep the gate from starting.
func (f *file) mayPass(err error) bool {
	if errors.Is(err, syscall.ENXIO) { // which a socket gives too
		info, err := os.Stat(f.path)
		return err == nil && info.Mode().Type() == fs.ModeNamedPipe
	}
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// follow opens the path, unless it still names the open file.
func (f *file) follow() error {
	if now, err := os.Stat(f.path); err == nil && f.open != nil && os.SameFile(now, f.info) {
		return nil
	}
	// Without O_NONBLOCK, opening a named pipe would wait for its reader.
	next, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	_ = f.Close()
	f.open = next
	f.info, err = next.Stat()
	return err
}

func (f *file) Write(lines []byte) (int, error) {
	if err := f.follow(); err != nil {
		return 0, err
	}
	n, err := f.open.Write(lines)
	// A disk that fills up takes part of a line, which would spoil the next one too.
	if part := n - (bytes.LastIndexByte(lines[:n], '\n') + 1); part > 0 {
		end, _ := f.open.Seek(0, io.SeekCurrent)
		if now, err := f.open.Stat(); err == nil && now.Size() == end { // nobody else has changed it since
			if f.open.Truncate(end-int64(part)) == nil {
				n -= part
			}
		}
	}
	return n, err
}

func (f *file) Close() error {
	if f.open == nil {
		return nil
	}
	return f.open.Close()
}
