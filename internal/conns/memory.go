package conns

import (
	"bytes"
	"crypto/x509"
	"errors"
	"net"
	"time"
)

const (
	// What all strangers together may be charged.
	memoryPerConn = 20 << 10
	minMemory     = 20 << 20
	// ownMemory is what one can count on: enough for a request with a 12 KB token.
	// It gets more only while less than a quarter of the whole is taken.
	ownMemory = 96 << 10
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

	// Until the handshake ends, any byte could be of a certificate, to be parsed.
	certificateByteCost = 16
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
	// A large connection waits to be admitted, and displaces nobody. What a closed
	// one held is freed only later, so large ones displacing each other pile up.
	for t.all.has(c) && c.IsStranger() && c.memory+cost > ownMemory && t.memory+cost > t.maxMemory/4 {
		if time.Now().After(c.protection()) {
			t.drop(c, "memory")
		} else {
			t.pause(5 * retryInterval)
		}
	}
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

// checkCertificateCost refuses a client certificate that is packed with URIs,
// the one part that can exceed certificateByteCost: two bytes make a url.URL.
// Counting their tag wherever it occurs errs on the safe side.
func checkCertificateCost(certificates [][]byte, _ [][]*x509.Certificate) error {
	const uriTag = 0x86
	for _, raw := range certificates {
		if bytes.Count(raw, []byte{uriTag}) > 24+len(raw)/32 {
			return errors.New("the client certificate has too many URIs")
		}
	}
	return nil
}

// settleHandshake replaces the worst case that c was charged by what it sent.
func (c *Conn) settleHandshake() {
	cost := 0
	for _, certificate := range c.tls.PeerCertificates {
		cost += certificateByteCost * len(certificate.Raw)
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
