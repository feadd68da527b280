package conns

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// What a stranger sends and we do not read, and what we send and it does not
// read, sits in the kernel and counts against the container's memory. Smaller
// buffers would slow authorized callers for good, so the buffers are measured.
const (
	// kernelShare is the part of maxMemory that strangers' sockets may hold besides.
	kernelShare   = 4
	sweepInterval = 100 * time.Millisecond
)

// queued returns the memory that the kernel holds for c.
func (c *Conn) queued() (bytes int) {
	tcp, ok := c.Conn.(*net.TCPConn)
	if !ok {
		return 0
	}
	if socket, err := tcp.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) {
			// SO_MEMINFO starts with all that was received, in order or not.
			unread, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MEMINFO)
			unsent, _ := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
			bytes = unread + unsent
		})
	}
	return bytes
}

// The methods below need t.mu.

// watchKernel counts what arrived for c before it was accepted. A few strangers
// are not worth waking up for.
func (t *Table) watchKernel(c *Conn) {
	if t.strangers <= fewConns {
		return
	}
	if t.queued += c.queued(); t.queued > t.maxMemory/kernelShare {
		t.sweep()
	}
	t.scheduleSweep()
}

func (t *Table) scheduleSweep() {
	if t.sweeping || t.strangers <= fewConns {
		return
	}
	t.sweeping = true
	time.AfterFunc(sweepInterval, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.sweep()
		t.sweeping = false
		t.scheduleSweep()
	})
}

// sweep closes the strangers with the fullest sockets, until all fit with room
// to spare, so that the next connection does not cause another sweep.
func (t *Table) sweep() {
	queued, byAddress := map[*Conn]int{}, map[*source]int{}
	t.queued = 0
	for c := range t.all {
		if !c.IsStranger() {
			continue
		}
		if bytes := c.queued(); bytes > 0 {
			queued[c] = bytes
			byAddress[c.source] += bytes
			t.queued += bytes
		}
	}
	room := t.maxMemory / kernelShare * 3 / 4
	if t.queued <= room {
		return
	}
	for _, c := range slices.SortedFunc(maps.Keys(queued), func(a, b *Conn) int {
		return cmp.Or(max(byAddress[b.source], littleMemory)-max(byAddress[a.source], littleMemory), queued[b]-queued[a])
	}) {
		t.drop(c, "memory")
		if t.queued -= queued[c]; t.queued <= room {
			return
		}
	}
}
