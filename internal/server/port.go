package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"syscall"
	"time"
)

const (
	// An absent component is looked for at intervals that double up to maxAwayPause.
	maxAwayPause = 4 * time.Second
	// A watching connection is replaced after watchRenewal, and never sooner
	// than watchPace after it was opened.
	watchRenewal  = 15 * time.Second
	watchPace     = 250 * time.Millisecond
	maxWatchReply = 16 << 10
)

// sharePort holds the listener's port only while the component accepts on
// loopback. One that is restarted on 0.0.0.0 would otherwise crash-loop.
func (s *server) sharePort(ctx context.Context) {
	log := s.Log.With("listener", s.listener.Name)
	reported := ""
	report := func(message string, err error) {
		if message != reported && err != nil {
			log.Warn(message, "error", err) //nolint:sloglint // one of the constants below
		}
		reported = message
	}
	for pause := watchPace; ctx.Err() == nil; {
		started := time.Now()
		upstream := s.frontend().upstream
		conn, err := upstream.dial(ctx)
		switch {
		case err == nil:
			report(bindAdvice(s.bind(ctx)))
			upstream.awaitHangup(ctx, conn)
			pause = watchPace
		case ctx.Err() != nil:
		case errors.Is(err, syscall.ECONNREFUSED): // and not a busy component, or our own lack of descriptors
			s.unbind()
			report("not listening: the component does not accept on loopback", err)
			pause = min(2*pause, maxAwayPause)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause - time.Since(started)):
		}
	}
}

func bindAdvice(err error) (string, error) {
	switch {
	case err == nil:
		return "", nil
	case errors.Is(err, syscall.EADDRINUSE):
		return "cannot take the component's port; if it listens on 0.0.0.0 or ::, set its bind address to 127.0.0.1", err
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return "cannot listen on an address that this host lacks; check --node-ip, and that the pod has hostNetwork", err
	default:
		return "cannot listen", err
	}
}

// awaitHangup returns when the component closes conn, as it does on stopping.
// That costs nothing while it runs, and frees the port before it can restart.
//
// The handshake keeps the component from logging an error. The request, which
// net/http answers by itself, makes the connection idle, so that it does not
// delay the component's shutdown.
func (u *upstream) awaitHangup(ctx context.Context, tcp net.Conn) {
	conn := tcp
	if u.URL.Scheme == "https" {
		conn = tls.Client(tcp, u.tlsConfig(nil, nil))
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = tcp.Close() })()
	_ = conn.SetDeadline(time.Now().Add(watchRenewal))
	if _, err := io.WriteString(conn, "OPTIONS * HTTP/1.1\r\nHost: localhost\r\nUser-Agent: rbacgate-watch\r\n\r\n"); err == nil {
		_, _ = io.CopyN(io.Discard, conn, maxWatchReply)
	}
}
