package conns

import (
	"net"
	"time"
)

// What all strangers together may be charged.
const (
	memoryPerConn = 20 << 10
	minMemory     = 20 << 20
)

// Estimates of what the standard library holds for what a caller sends. A
// stranger is charged before the library sees the bytes.
const (
	// A byte is in a read buffer, which grows by doubling, and in a string.
	byteCost = 3
	// A header of five bytes is also a map entry and a slice.
	lineCost = 100
	// A request is a goroutine with its buffers.
	requestCost = 16 << 10
	// bufferCost is what a TLS connection's read buffers can grow to.
	bufferCost = 48 << 10
	// handshakeCost covers a hello, and the start of a request read along with it.
	handshakeCost = 4 << 10
	// An HTTP/2 frame holds nothing for long. The charge ends endless ones.
	frameCost = 1 << 10

	// A parsed certificate is up to 16 times its size, except that a URI of two
	// bytes is a url.URL. Until the handshake ends, every byte could be that.
	certificateByteCost = 16
	uriCost             = 160
	handshakeByteCost   = uriCost / 2
)

// charge counts memory that a stranger makes the gate hold, and closes
// connections until all fit. It fails if c is closed.
func (c *Conn) charge(cost int) error {
	if !c.IsStranger() {
		return nil
	}
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.all.has(c) && c.IsStranger() {
		t.setMemory(c, c.memory+cost)
	}
	for t.memory > t.maxMemory {
		t.drop(t.all.first(mostMemory(time.Now())), "memory")
	}
	if !t.all.has(c) {
		return net.ErrClosed
	}
	return nil
}

// settleHandshake replaces the worst case that c was charged by what it sent.
func (c *Conn) settleHandshake() {
	cost := 0
	for _, certificate := range c.tls.PeerCertificates {
		cost += certificateByteCost*len(certificate.Raw) + uriCost*len(certificate.URIs)
	}
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	c.lasting += cost
	c.table.setMemory(c, min(c.memory, cost+handshakeCost))
}

// setMemory needs t.mu.
func (t *Table) setMemory(c *Conn, memory int) {
	t.memory += memory - c.memory
	c.source.memory += memory - c.memory
	c.memory = memory
}
