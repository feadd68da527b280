package conns

import (
	"net"

	"golang.org/x/sys/unix"
)

// hungUp reports whether the caller has closed its side, though bytes from it may be unread.
func hungUp(conn net.Conn) (gone bool) {
	socket, ok := conn.(*net.TCPConn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0) //nolint:gosec // a descriptor is an int32
		gone = ready > 0
	})
	return gone
}
