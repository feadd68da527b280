//go:build !linux

package conns

import "net"

// hungUp is never asked here: the gate runs only on Linux.
func hungUp(net.Conn) bool { return false }
