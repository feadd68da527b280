package direct

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
)

// socket is a connection that can tell when a read would have to wait.
type socket struct {
	net.Conn
	raw syscall.RawConn

	// impatient makes such a read fail with os.ErrDeadlineExceeded, which
	// crypto/tls knows not to be fatal.
	impatient bool
	// beforeWait, if set, is called before such a read.
	beforeWait func()

	// attempt is s.try, bound once; these are its argument and results.
	attempt func(fd uintptr) bool
	into    []byte
	n       int
	err     error
}

func newSocket(conn net.Conn) (*socket, error) {
	withDescriptor, ok := conn.(syscall.Conn)
	if !ok {
		return nil, errors.New("the connection is not a socket")
	}
	raw, err := withDescriptor.SyscallConn()
	s := &socket{Conn: conn, raw: raw}
	s.attempt = s.try
	return s, err
}

func (s *socket) Read(p []byte) (int, error) {
	if len(p) == 0 || !s.impatient && s.beforeWait == nil {
		return s.Conn.Read(p)
	}
	s.into = p
	err := s.raw.Read(s.attempt)
	s.into = nil
	switch {
	case err != nil:
		return 0, err
	case s.err == nil && s.n == 0:
		return 0, io.EOF
	case s.err == nil:
		return s.n, nil
	case !errors.Is(s.err, syscall.EAGAIN):
		return 0, os.NewSyscallError("read", s.err)
	case s.impatient:
		return 0, os.ErrDeadlineExceeded
	}
	s.beforeWait()
	return s.Conn.Read(p)
}

// try reads once from the descriptor, which Go keeps non-blocking.
func (s *socket) try(fd uintptr) (done bool) {
	for {
		if s.n, s.err = syscall.Read(int(fd), s.into); !errors.Is(s.err, syscall.EINTR) {
			return true
		}
	}
}
