package conns

import "sync"

const batchSize = 128 << 10

var batchBuffers = sync.Pool{New: func() any { return new([batchSize]byte) }}

// batch is what has been written since Hold and not yet sent. TLS writes each
// record of 16 KiB by itself, and a system call costs more than encrypting one.
type batch struct {
	mu      sync.Mutex
	holding bool
	buffer  *[batchSize]byte
	used    int
	// err is from a send that Release made, and fails every later Write.
	err error
}

// Hold makes Write collect bytes until Release, or until it has 128 KiB. The
// caller must Release before it waits for anything.
func (c *Conn) Hold() {
	c.batch.mu.Lock()
	defer c.batch.mu.Unlock()
	c.batch.holding = true
}

// Release sends what was collected.
func (c *Conn) Release() {
	b := &c.batch
	b.mu.Lock()
	defer b.mu.Unlock()
	b.holding = false
	if b.buffer != nil {
		c.sendBatch()
		batchBuffers.Put(b.buffer)
		b.buffer = nil
	}
}

func (c *Conn) Write(p []byte) (int, error) {
	b := &c.batch
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used+len(p) > batchSize {
		c.sendBatch()
	}
	switch {
	case b.err != nil:
		return 0, b.err
	case !b.holding || len(p) > batchSize:
		return c.send(p)
	case b.buffer == nil:
		b.buffer = batchBuffers.Get().(*[batchSize]byte)
	}
	b.used += copy(b.buffer[b.used:], p)
	return len(p), nil
}

func (c *Conn) sendBatch() {
	b := &c.batch
	if b.used > 0 && b.err == nil {
		_, b.err = c.send(b.buffer[:b.used])
	}
	b.used = 0
}
