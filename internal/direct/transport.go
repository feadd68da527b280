// Package direct is an http.RoundTripper for the request that the gate exists
// for: a GET or HEAD with no body, over HTTP/1.1.
//
// http.Transport runs two goroutines a connection and passes each request
// between them and the caller, which it needs for uploads and which costs more
// than the rest of a scrape. Here the caller's goroutine writes the request and
// reads the reply. All of HTTP is still net/http's: Request.Write and ReadResponse.
package direct

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	// spareIdleTimeout closes what a burst left behind, down to keptIdle connections.
	spareIdleTimeout = 5 * time.Second
	keptIdle         = 2
)

// Transport talks to one upstream. Its fields must not change after first use.
type Transport struct {
	// Dial opens a TCP or Unix connection.
	Dial func(ctx context.Context) (net.Conn, error)
	// Secure, if set, puts TLS on a connection.
	Secure func(ctx context.Context, conn net.Conn) (net.Conn, error)
	// HeaderTimeout, unless zero, bounds the wait for a reply's headers.
	HeaderTimeout  time.Duration
	MaxHeaderBytes int
	IdleTimeout    time.Duration

	mu sync.Mutex
	// idle is in the order in which the connections were last used.
	idle    []*conn
	reaper  *time.Timer
	retired bool
}

// Takes reports whether the request is one that RoundTrip can make.
func Takes(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.Body == nil && r.Header["Upgrade"] == nil
}

// RoundTrip makes a request that Takes accepts. The reply's Body is a *Body.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if c := t.takeIdle(); c != nil {
		response, err := c.exchange(r)
		// The upstream may have closed the connection just as we used it, and
		// GET and HEAD are safe to send again.
		if err == nil || !c.lostUnanswered(r, err) {
			return response, err
		}
	}
	c, err := t.connect(r.Context())
	if err != nil {
		return nil, err
	}
	return c.exchange(r)
}

// Retire closes the idle connections, and the others as they finish.
func (t *Transport) Retire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.retired = true
	t.closeOldest(len(t.idle))
}

func (t *Transport) takeIdle() *conn {
	for {
		t.mu.Lock()
		if len(t.idle) == 0 {
			t.mu.Unlock()
			return nil
		}
		last := len(t.idle) - 1
		c := t.idle[last]
		t.idle = slices.Delete(t.idle, last, last+1)
		t.mu.Unlock()
		if c.isQuiet() {
			return c
		}
		c.close()
	}
}

func (t *Transport) putIdle(c *conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.retired {
		c.close()
		return
	}
	c.idleSince = time.Now()
	t.idle = append(t.idle, c)
	if t.reaper == nil {
		t.reaper = time.AfterFunc(spareIdleTimeout, t.reap)
	}
}

func (t *Transport) reap() {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := 0
	for _, c := range t.idle {
		idle := time.Since(c.idleSince)
		if idle < t.IdleTimeout && (idle < spareIdleTimeout || len(t.idle)-old <= keptIdle) {
			break
		}
		old++
	}
	t.closeOldest(old)
	if len(t.idle) == 0 {
		t.reaper = nil
	} else {
		t.reaper.Reset(spareIdleTimeout)
	}
}

func (t *Transport) closeOldest(n int) {
	for _, c := range t.idle[:n] {
		c.close()
	}
	t.idle = slices.Delete(t.idle, 0, n)
}
