package server

import "sync"

// A reply that says it is long gets a large buffer, and so needs fewer reads.
// Streams, which may hold theirs for hours, get a small one.
const (
	smallBuffer = 32 << 10
	largeBuffer = 128 << 10
)

// bufferPool is an httputil.BufferPool.
type bufferPool struct {
	size int
	pool sync.Pool
}

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, p.size)
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put(&buffer) }
