package testkit

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"
)

// Timeout is for what should happen at once, on a busy machine.
const Timeout = 30 * time.Second

// Eventually fails the test unless done comes true in time.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for " + what)
		}
	}
}

// Dial returns a connection with a deadline, which is closed when the test ends.
func Dial(t testing.TB, address string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	Check(t, err)
	Check(t, conn.SetDeadline(time.Now().Add(Timeout)))
	// No TIME_WAIT, or a long fuzzing run would use up the ports.
	Check(t, conn.(*net.TCPConn).SetLinger(0))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Request is an HTTP/1.1 request, spelled just as given.
func Request(methodAndTarget, body string, headers ...string) string {
	if body != "" {
		headers = append(headers[:len(headers):len(headers)], fmt.Sprint("Content-Length: ", len(body)))
	}
	return strings.Join(append([]string{methodAndTarget + " HTTP/1.1", "Host: app.example"}, headers...), "\r\n") + "\r\n\r\n" + body
}
