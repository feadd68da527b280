// Package traffic makes the loads and floods that no well-behaved client library
// would: many raw connections, unfinished requests and hand-written HTTP/2. Each
// is bounded in count, and comes from a loopback address.
package traffic

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// UnfinishedRequest stops in the middle of a header.
const UnfinishedRequest = "GET /metrics HTTP/1.1\r\nHost: gate\r\nX-Slow: "

// Get is an HTTP/1.1 request. headers are whole lines, without their ends.
func Get(path, token string, headers ...string) string {
	lines := append([]string{"GET " + path + " HTTP/1.1", "Host: gate", "Authorization: Bearer " + token}, headers...)
	return strings.Join(lines, "\r\n") + "\r\n\r\n"
}

// ReadStatus reads one HTTP/1 reply.
func ReadStatus(replies *bufio.Reader) (int, error) {
	response, err := http.ReadResponse(replies, nil)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

// Each calls do with every number below count, from that many workers.
func Each(count, workers int, do func(i int)) {
	var next atomic.Int64
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for i := int(next.Add(1)); i <= count; i = int(next.Add(1)) {
				do(i - 1)
			}
		})
	}
	running.Wait()
}

// Dial connects from a loopback address. The kernel picks the port on
// connecting, and closing resets, so that floods do not use up ports.
func Dial(ctx context.Context, from, address string) (net.Conn, error) {
	dialer := net.Dialer{
		LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}, Timeout: proc.Timeout,
		Control: func(_, _ string, socket syscall.RawConn) error {
			return socket.Control(func(fd uintptr) {
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
				_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
			})
		},
	}
	return dialer.DialContext(ctx, "tcp", address)
}

// TLSConfig has the cheapest key exchange, which leaves the test more CPU to flood with.
func TLSConfig(ca *pki.CA, protocol string) *tls.Config {
	return &tls.Config{RootCAs: ca.Pool(), ServerName: "localhost", NextProtos: []string{protocol}, CurvePreferences: []tls.CurveID{tls.X25519}}
}

// Connect returns a TLS connection that closes with the test.
func Connect(t testing.TB, from, address string, config *tls.Config) *tls.Conn {
	t.Helper()
	tcp, err := Dial(t.Context(), from, address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tcp.Close() })
	_ = tcp.SetDeadline(time.Now().Add(proc.Timeout))
	return tls.Client(tcp, config)
}

// An Opening is what a hostile client does on connecting. It returns the stream
// on which to go on trickling, if any.
type Opening func(tcp net.Conn) (trickle io.Writer, err error)

// Silent sends nothing.
func Silent(net.Conn) (io.Writer, error) { return nil, nil }

// SlowHello announces a TLS record of 16 KiB, and sends most of it.
func SlowHello(tcp net.Conn) (io.Writer, error) {
	_, _ = tcp.Write(append([]byte{22, 3, 1, 0x40, 0}, make([]byte, 15<<10)...))
	return tcp, nil
}

// SendTLS completes a handshake and sends text.
func SendTLS(config *tls.Config, text string) Opening {
	return func(tcp net.Conn) (io.Writer, error) {
		conn := tls.Client(tcp, config)
		if err := conn.Handshake(); err != nil {
			return nil, err
		}
		_, _ = io.WriteString(conn, text) // the server need not take all of it
		return conn, nil
	}
}

// Flood makes count connections and holds each for as long as the server does. It
// returns once all were attempted, with the number that the server accepted. hangUp
// closes those that are left.
func Flood(ctx context.Context, count int, from, address string, open Opening) (accepted int, hangUp func()) {
	ctx, cancel := context.WithCancel(ctx)
	var holding sync.WaitGroup
	var connected atomic.Int64
	Each(count, 64, func(int) {
		tcp, err := Dial(ctx, from, address)
		if err == nil || errors.Is(err, syscall.ECONNRESET) { // closed before the dial returned
			connected.Add(1)
		}
		if err != nil {
			return
		}
		_ = tcp.SetDeadline(time.Now().Add(proc.Timeout))
		if trickle, err := open(tcp); err != nil {
			_ = tcp.Close()
		} else {
			holding.Go(func() { Hold(ctx, tcp, trickle) })
		}
	})
	return int(connected.Load()), func() {
		cancel()
		holding.Wait()
	}
}

// Hold trickles a byte a second until the server closes the connection or ctx ends.
func Hold(ctx context.Context, tcp net.Conn, trickle io.Writer) {
	defer func() { _ = tcp.Close() }()
	defer context.AfterFunc(ctx, func() { _ = tcp.Close() })()
	for {
		_ = tcp.SetReadDeadline(time.Now().Add(time.Second))
		if _, err := io.Copy(io.Discard, tcp); !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		if trickle != nil {
			_, _ = trickle.Write([]byte("a"))
		}
	}
}
