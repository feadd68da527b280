package proc

import (
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
)

// The range lies below the kernel's ephemeral ports, so that no outgoing
// connection or listener on port 0 takes a port while its server is down.
const (
	firstPort = 20000
	portCount = 10000
)

// FreePort returns a TCP port that is free on every address, and that no other
// caller, in any process, is given until this process ends.
func FreePort() int {
	for range portCount {
		port := firstPort + rand.IntN(portCount)
		if !reserve(port) {
			continue
		}
		// Binding without listening shows that it is free and exposes nothing.
		if fd, ok := bind(syscall.AF_INET, &syscall.SockaddrInet4{Port: port}); ok {
			_ = syscall.Close(fd)
			return port
		}
	}
	panic("no free port")
}

// Loopback returns the address of port on 127.0.0.1.
func Loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

// reserve takes an abstract socket named after port, and never closes it.
func reserve(port int) bool {
	_, ok := bind(syscall.AF_UNIX, &syscall.SockaddrUnix{Name: "@rbacgate-test-port-" + strconv.Itoa(port)})
	return ok
}

func bind(family int, address syscall.Sockaddr) (fd int, ok bool) {
	fd, err := syscall.Socket(family, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, false
	}
	// So that the copy which a child holds between fork and exec is in nobody's way.
	_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	if syscall.Bind(fd, address) != nil {
		_ = syscall.Close(fd)
		return 0, false
	}
	return fd, true
}
