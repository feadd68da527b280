package server

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/rbacgate/rbacgate/internal/guard"
)

// upload is the body of an HTTP/1 request on its way to the upstream, which may
// begin or even finish its reply first. It goes through a pipe, because the
// HTTP/2 transport relies on Close to end a read, and the body's own Close waits.
type upload struct {
	*io.PipeReader
	writer  *io.PipeWriter
	request *http.Request
	buffers *bufferPool

	start    sync.Once
	pumping  sync.WaitGroup
	finished atomic.Bool
}

func newUpload(request *http.Request, buffers *bufferPool) *upload {
	u := &upload{request: request, buffers: buffers}
	u.PipeReader, u.writer = io.Pipe()
	return u
}

// Read starts the pump, and with it any "100 Continue", only once the upstream wants the body.
func (u *upload) Read(p []byte) (int, error) {
	u.start.Do(func() { u.pumping.Go(u.pump) })
	return u.PipeReader.Read(p)
}

// pump reads the body to its end. What comes after Close is discarded.
func (u *upload) pump() {
	buffer := u.buffers.Get()
	defer u.buffers.Put(buffer)
	for left := u.request.ContentLength; ; {
		n, err := u.request.Body.Read(buffer)
		if left -= int64(n); left == 0 || errors.Is(err, io.EOF) {
			u.finished.Store(true)
		}
		if n > 0 {
			_, _ = u.writer.Write(buffer[:n])
		}
		if err != nil {
			_ = u.writer.CloseWithError(err)
			return
		}
	}
}

// keepOpen must precede the upstream's reply, at which net/http would otherwise
// discard the rest of the body.
func (u *upload) keepOpen(w http.ResponseWriter) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	if !u.finished.Load() {
		// If the reply also ends first, nothing tells where the next request starts.
		w.Header().Set("Connection", "close")
	}
}

// end returns once nothing reads the body. If net/http met a pending read, it
// would clear the deadline, and then wait for the rest without limit.
func (u *upload) end(x *guard.Exchange) {
	_ = u.Close()
	u.start.Do(func() {})
	if !u.finished.Load() && !x.Hijacked() {
		_ = http.NewResponseController(x.Writer()).Flush()
		x.Linger()
	}
	u.pumping.Wait()
}
