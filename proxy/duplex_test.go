package proxy_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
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
		"with a length": {strings.TrimSuffix(text("POST /upload", first+rest, as("alice")), rest), rest},
		"chunked":       {text("POST /upload", "", as("alice"), "Transfer-Encoding: chunked") + chunk(first), chunk(rest) + chunk("")},
	}
}

// beforeUpload returns a gate whose upstream starts handler with the body unread.
func beforeUpload(t *testing.T, handler http.HandlerFunc) *gate {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.Header().Set("Connection", "close")
		handler(w, r)
	}))
	t.Cleanup(upstream.Close)
	return serve(t, "--upstream="+upstream.URL)
}

func TestUploadGoesOnAfterTheReplyHasBegun(t *testing.T) {
	t.Parallel()
	first, rest := strings.Repeat("a", 8<<10), strings.Repeat("b", 100<<10)
	g := beforeUpload(t, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	for name, parts := range uploads(first, rest) {
		t.Run(name, func(t *testing.T) {
			conn := dial(t, g.plain)
			_, _ = io.WriteString(conn, parts[0])
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			testkit.Check(t, err)
			_, _ = io.WriteString(conn, parts[1])
			if r, err := g.collect(response, nil); err != nil || r.body != first+rest {
				t.Errorf("the upstream read %d of %d bytes; error %v", len(r.body), len(first+rest), err)
			}
		})
	}
}

// What is left of the upload must be neither awaited for ever nor read as a request.
func TestReplyThatEndsBeforeTheUploadEndsTheConnection(t *testing.T) {
	t.Parallel()
	g := beforeUpload(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestEntityTooLarge) })
	for name, parts := range uploads(strings.Repeat("a", 8<<10), text("GET /smuggled", "", as("alice"))) {
		for ending, rest := range map[string]string{"stalled": "", "finished": parts[1]} {
			t.Run(name+", "+ending, func(t *testing.T) {
				t.Parallel()
				conn := dial(t, g.plain)
				replies := bufio.NewReader(conn)
				_, _ = io.WriteString(conn, parts[0])
				r, err := g.collect(http.ReadResponse(replies, nil))
				testkit.Check(t, err)
				if r.StatusCode != http.StatusRequestEntityTooLarge || !r.Close {
					t.Errorf("status %d, announces the close: %t", r.StatusCode, r.Close)
				}
				_, _ = io.WriteString(conn, rest)
				if more, err := io.ReadAll(replies); len(more) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
					t.Errorf("after the reply came %q, and the error %v", more, err)
				}
			})
		}
	}
}

func TestFinishedUploadKeepsTheConnection(t *testing.T) {
	t.Parallel()
	g := serve(t)
	conn := dial(t, g.plain)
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
