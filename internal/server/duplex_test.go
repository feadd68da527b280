package server_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

// uploads returns an HTTP/1 upload of first and rest in each framing, cut between the two.
func uploads(first, rest string) map[string][2]string {
	chunk := func(data string) string { return fmt.Sprintf("%x\r\n%s\r\n", len(data), data) }
	return map[string][2]string{
		"with a length": {strings.TrimSuffix(testkit.Request("POST /upload", first+rest, as("alice")), rest), rest},
		"chunked":       {testkit.Request("POST /upload", "", as("alice"), "Transfer-Encoding: chunked") + chunk(first), chunk(rest) + chunk("")},
	}
}

// earlyReplies runs test for each framing and each protocol of an upstream that
// starts handler with the body unread. The first part has been sent on conn.
func earlyReplies(t *testing.T, first, rest string, handler http.HandlerFunc, test func(t *testing.T, g *gate, conn net.Conn, rest string)) {
	upstream := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 1 {
			_ = http.NewResponseController(w).EnableFullDuplex()
			w.Header().Set("Connection", "close")
		}
		handler(w, r)
	}))
	upstream.Config.Protocols = new(http.Protocols)
	upstream.Config.Protocols.SetHTTP1(true)
	upstream.Config.Protocols.SetUnencryptedHTTP2(true)
	upstream.Start()
	t.Cleanup(upstream.Close)
	for _, flag := range []string{"--upstream-force-h2c=false", "--upstream-force-h2c=true"} {
		for name, parts := range uploads(first, rest) {
			t.Run(flag+", "+name, func(t *testing.T) {
				t.Parallel()
				g := serve(t, "--upstream="+upstream.URL, flag)
				conn := testkit.Dial(t, g.plain)
				_, _ = io.WriteString(conn, parts[0])
				test(t, g, conn, parts[1])
			})
		}
	}
}

// start is more than the transport buffers before it sends the headers.
func start() string { return strings.Repeat("a", 8<<10) }

func TestUploadGoesOnAfterTheReplyHasBegun(t *testing.T) {
	t.Parallel()
	end := strings.Repeat("b", 100<<10)
	earlyReplies(t, start(), end, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}, func(t *testing.T, g *gate, conn net.Conn, rest string) {
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		testkit.Check(t, err)
		_, _ = io.WriteString(conn, rest)
		if r, err := g.collect(response, nil); err != nil || r.body != start()+end {
			t.Errorf("the upstream read %d of %d bytes; error %v", len(r.body), len(start()+end), err)
		}
	})
}

// What is left of the upload must be neither awaited for ever nor read as a request.
func TestReplyThatEndsBeforeTheUploadEndsTheConnection(t *testing.T) {
	t.Parallel()
	for _, stalls := range []bool{true, false} {
		earlyReplies(t, start(), testkit.Request("GET /smuggled", "", as("alice")), func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}, func(t *testing.T, g *gate, conn net.Conn, rest string) {
			replies := bufio.NewReader(conn)
			r, err := g.collect(http.ReadResponse(replies, nil))
			testkit.Check(t, err)
			if r.StatusCode != http.StatusRequestEntityTooLarge || !r.Close {
				t.Errorf("status %d, announces the close: %t", r.StatusCode, r.Close)
			}
			if !stalls {
				_, _ = io.WriteString(conn, rest)
			}
			if more, err := io.ReadAll(replies); len(more) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("after the reply came %q, and the error %v", more, err)
			}
		})
	}
}

func TestReplyThatBreaksOffDuringAStalledUploadIsSeenToBreak(t *testing.T) {
	t.Parallel()
	earlyReplies(t, start(), "never sent", func(w http.ResponseWriter, _ *http.Request) {
		controller := http.NewResponseController(w)
		_ = controller.Flush()
		if conn, _, err := controller.Hijack(); err == nil {
			_ = conn.Close() // a panic would wait for the rest of an HTTP/1 body
			return
		}
		panic(http.ErrAbortHandler)
	}, func(t *testing.T, g *gate, conn net.Conn, _ string) {
		r, err := g.collect(http.ReadResponse(bufio.NewReader(conn), nil))
		if err == nil && r.StatusCode != http.StatusBadGateway || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got %+v, and the error %v", r.Response, err)
		}
	})
}

func TestFinishedUploadKeepsTheConnection(t *testing.T) {
	t.Parallel()
	g := serve(t)
	conn := testkit.Dial(t, g.plain)
	replies := bufio.NewReader(conn)
	for name, parts := range uploads("first", "rest") {
		_, _ = io.WriteString(conn, parts[0]+parts[1])
		r, err := g.collect(http.ReadResponse(replies, nil))
		testkit.Check(t, err)
		if r.Close || len(r.forwarded) != 1 || r.forwarded[0].body != "firstrest" {
			t.Fatalf("%s: closes: %t; forwarded %v", name, r.Close, r.forwarded)
		}
	}
}
