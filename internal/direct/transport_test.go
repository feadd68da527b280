package direct

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

const hello = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"

// scripted is an upstream that calls reply for each request, with its number from 1.
type scripted struct {
	*Transport
	dials atomic.Int32
}

func newScripted(t *testing.T, secure bool, reply func(n int32, conn net.Conn)) *scripted {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &scripted{}
	s.Transport = &Transport{MaxHeaderBytes: 64 << 10, IdleTimeout: time.Minute, Dial: func(context.Context) (net.Conn, error) {
		s.dials.Add(1)
		return net.Dial("tcp", listener.Addr().String())
	}}
	accepting := listener
	if secure {
		donor := httptest.NewTLSServer(nil)
		donor.Close()
		accepting = tls.NewListener(listener, donor.TLS)
		config := donor.Client().Transport.(*http.Transport).TLSClientConfig
		config.ServerName = "127.0.0.1"
		s.Secure = func(_ context.Context, conn net.Conn) (net.Conn, error) { return tls.Client(conn, config), nil }
	}
	t.Cleanup(func() { _ = listener.Close(); s.Retire() })
	var requests atomic.Int32
	go func() {
		for {
			conn, err := accepting.Accept()
			if err != nil {
				return
			}
			go func() {
				defer func() { _ = conn.Close() }()
				for reader := bufio.NewReader(conn); ; {
					if _, err := http.ReadRequest(reader); err != nil {
						return
					}
					reply(requests.Add(1), conn)
				}
			}()
		}
	}()
	return s
}

func say(conn net.Conn, text string) { _, _ = io.WriteString(conn, text) }

func (s *scripted) open(ctx context.Context, method string) (*http.Response, error) {
	request, _ := http.NewRequestWithContext(ctx, method, "http://upstream/metrics", nil)
	return s.RoundTrip(request)
}

func (s *scripted) do(method string) (string, error) {
	response, err := s.open(context.Background(), method)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func plainAndTLS(t *testing.T, test func(t *testing.T, secure bool)) {
	t.Run("plain", func(t *testing.T) { test(t, false) })
	t.Run("TLS", func(t *testing.T) { test(t, true) })
}

func TestConnectionIsReusedOnlyAfterACleanReply(t *testing.T) {
	const forged = "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged"
	for name, test := range map[string]struct {
		method, first, body string
		dials               int32
	}{
		"length":           {"GET", hello, "hello", 1},
		"chunks":           {"GET", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nT: 1\r\n\r\n", "hi", 1},
		"no content":       {"GET", "HTTP/1.1 204 No Content\r\n\r\n", "", 1},
		"HEAD":             {"HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n", "", 1},
		"interim":          {"GET", "HTTP/1.1 103 Early Hints\r\n\r\n" + hello, "hello", 1},
		"told to close":    {"GET", "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", "", 2},
		"surplus bytes":    {"GET", hello + forged, "hello", 2},
		"HEAD with a body": {"HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 44\r\n\r\n" + forged, "", 2},
	} {
		t.Run(name, func(t *testing.T) {
			plainAndTLS(t, func(t *testing.T, secure bool) {
				s := newScripted(t, secure, func(n int32, conn net.Conn) { say(conn, map[bool]string{true: test.first, false: hello}[n == 1]) })
				if body, err := s.do(test.method); err != nil || body != test.body {
					t.Fatalf("first reply: %q, %v", body, err)
				}
				if body, err := s.do("GET"); err != nil || body != "hello" || s.dials.Load() != test.dials {
					t.Fatalf("second reply: %q, %v, after %d dials; want %d", body, err, s.dials.Load(), test.dials)
				}
			})
		})
	}
}

// awaitBytes returns once the socket has something to read, and leaves it there.
func awaitBytes(t *testing.T, s *socket) {
	t.Helper()
	if err := s.raw.Read(func(fd uintptr) bool {
		_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		return !errors.Is(err, syscall.EAGAIN)
	}); err != nil {
		t.Fatal(err)
	}
}

func TestBytesSentWhileIdleReachNoCaller(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, secure bool) {
		conns := make(chan net.Conn, 2)
		s := newScripted(t, secure, func(_ int32, conn net.Conn) { say(conn, hello); conns <- conn })
		if _, err := s.do("GET"); err != nil {
			t.Fatal(err)
		}
		s.mu.Lock()
		kept := s.idle[0]
		s.mu.Unlock()
		say(<-conns, "HTTP/1.1 408 Request Timeout\r\nContent-Length: 4\r\n\r\nlate")
		awaitBytes(t, kept.socket)
		if body, err := s.do("GET"); err != nil || body != "hello" {
			t.Fatalf("got %q, %v", body, err)
		}
	})
}

func TestRequestIsSentAgainOnceIfAKeptConnectionCloses(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, secure bool) {
		s := newScripted(t, secure, func(n int32, conn net.Conn) {
			if n == 1 || n == 3 {
				say(conn, hello)
			} else {
				_ = conn.Close()
			}
		})
		for range 2 {
			if body, err := s.do("GET"); err != nil || body != "hello" {
				t.Fatalf("got %q, %v", body, err)
			}
		}
		if _, err := s.do("GET"); err == nil || s.dials.Load() != 3 {
			t.Fatalf("got %v after %d dials; want an error after 3", err, s.dials.Load())
		}
	})
}

func TestBrokenRepliesAreErrors(t *testing.T) {
	for name, reply := range map[string]string{
		"short of its length": "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhello",
		"no last chunk":       "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n",
		"two lengths":         "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nhi",
		"huge headers":        "HTTP/1.1 200 OK\r\nA: " + strings.Repeat("a", 200<<10) + "\r\n\r\n",
		"unasked upgrade":     "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
		"endless interims":    strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 10) + hello,
		"not HTTP":            "SSH-2.0\r\n",
	} {
		s := newScripted(t, false, func(_ int32, conn net.Conn) { say(conn, reply); _ = conn.Close() })
		if body, err := s.do("GET"); err == nil {
			t.Errorf("%s: got %q and no error", name, body)
		}
	}
}

// hurried is a connection whose read deadline a test can bring forward.
type hurried struct {
	*net.TCPConn
	deadline atomic.Value
}

func (h *hurried) SetReadDeadline(deadline time.Time) error {
	h.deadline.Store(deadline)
	return h.TCPConn.SetReadDeadline(deadline)
}

// pass does to the deadline, if there is one, what waiting for d would.
func (h *hurried) pass(d time.Duration) {
	if deadline, _ := h.deadline.Load().(time.Time); !deadline.IsZero() {
		_ = h.SetReadDeadline(deadline.Add(-d))
	}
}

func TestHeaderTimeoutIsNotRetriedAndSparesTheBody(t *testing.T) {
	const timeout = time.Hour
	var latest atomic.Pointer[hurried]
	rest := make(chan string, 1)
	s := newScripted(t, false, func(n int32, conn net.Conn) {
		if n == 1 {
			say(conn, hello[:len(hello)-2])
			say(conn, <-rest)
		} else {
			latest.Load().pass(timeout)
		}
	})
	dial := s.Dial
	s.HeaderTimeout, s.Dial = timeout, func(ctx context.Context) (net.Conn, error) {
		conn, err := dial(ctx)
		if err != nil {
			return nil, err
		}
		latest.Store(&hurried{TCPConn: conn.(*net.TCPConn)})
		return latest.Load(), nil
	}

	response, err := s.open(t.Context(), "GET")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	latest.Load().pass(timeout)
	rest <- "lo"
	if body, err := io.ReadAll(response.Body); err != nil || string(body) != "hello" {
		t.Fatalf("slow body: %q, %v", body, err)
	}
	if _, err := s.do("GET"); !errors.Is(err, os.ErrDeadlineExceeded) || s.dials.Load() != 1 {
		t.Fatalf("got %v after %d dials", err, s.dials.Load())
	}
}

func TestAWaitIsAnnouncedAndCanBeEnded(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, secure bool) {
		s := newScripted(t, secure, func(_ int32, conn net.Conn) { say(conn, hello[:len(hello)-2]) })
		for _, how := range []string{"context", "Interrupt"} {
			ctx, cancel := context.WithCancel(t.Context())
			response, err := s.open(ctx, "GET")
			if err != nil {
				t.Fatal(err)
			}
			body := response.Body.(*Body)
			body.BeforeWait(map[string]func(){"context": cancel, "Interrupt": body.Interrupt}[how])
			if got, err := io.ReadAll(response.Body); string(got) != "hel" || err == nil {
				t.Errorf("%s: got %q, %v", how, got, err)
			}
			_ = response.Body.Close()
			cancel()
		}
		if s.dials.Load() != 2 {
			t.Error("a connection with half a reply on it was used again")
		}
	})
}

func TestIdleConnectionsShrinkAndThenClose(t *testing.T) {
	s := newScripted(t, false, func(_ int32, conn net.Conn) { say(conn, hello) })
	var open []io.ReadCloser
	for range 5 {
		response, err := s.open(t.Context(), "GET") //nolint:bodyclose // read to its end below
		if err != nil {
			t.Fatal(err)
		}
		open = append(open, response.Body)
	}
	for _, body := range open {
		_, _ = io.ReadAll(body)
	}
	for _, step := range []struct {
		age  time.Duration
		want int
	}{{0, 5}, {spareIdleTimeout, keptIdle}, {s.IdleTimeout, 0}} {
		s.mu.Lock()
		for _, c := range s.idle {
			c.idleSince = time.Now().Add(-step.age)
		}
		s.mu.Unlock()
		s.reap()
		if len(s.idle) != step.want {
			t.Fatalf("after %s: %d idle, want %d", step.age, len(s.idle), step.want)
		}
	}
}
