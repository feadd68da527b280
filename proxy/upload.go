package proxy

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// lingerTime is how long the rest of an HTTP/1 body that nobody wants is read,
// so that closing does not reset the connection before the caller has its reply.
const lingerTime = time.Second

// upload is the body of an HTTP/1 request on its way to the upstream, which may
// begin or even finish its reply first.
type upload struct {
	io.ReadCloser
	// left counts down from the declared length. With none, it is negative.
	left     int64
	finished atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if u.left -= int64(n); u.left == 0 || errors.Is(err, io.EOF) {
		u.finished.Store(true)
	}
	return n, err
}

// keepUploading must precede the upstream's reply, at which net/http would
// otherwise discard the rest of the body and close it under the transport.
func (f *forwarding) keepUploading() {
	_ = http.NewResponseController(f.reply.ResponseWriter).EnableFullDuplex()
	if !f.upload.finished.Load() {
		// If the reply also ends first, nothing tells where the next request starts.
		f.reply.Header().Set("Connection", "close")
	}
}

// abandonUpload bounds net/http's wait for the rest of the body. A deadline set
// now would not: net/http clears it when it ends the transport's pending read.
func (f *forwarding) abandonUpload() {
	if conn := f.conn; !f.upload.finished.Load() {
		time.AfterFunc(lingerTime, func() { _ = conn.SetReadDeadline(time.Now()) })
	}
}
