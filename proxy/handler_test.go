package proxy_test

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"log/slog"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/internal/testkit"
	"github.com/rbacgate/rbacgate/proxy"
)

func TestHandlerLosesItsRequestWithThePermission(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		handler http.HandlerFunc
		status  int
		broken  bool
	}{
		"it waits": {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, 403, false},
		"it ends its reply neatly": {func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}, 200, true},
		"it ignores its context": {func(w http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; time.Sleep(10 * time.Millisecond) {
				_, _ = io.WriteString(w, "more")
				err = http.NewResponseController(w).Flush()
			}
		}, 200, true},
		"it hands on a tunnel, and returns": {func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n")
			go func() { _, _ = io.Copy(io.Discard, conn) }()
		}, 200, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var log testkit.Log
			options := proxy.GuardOptions{AuthorizedCacheTTL: time.Second, Logger: slog.New(slog.NewTextHandler(&log, nil))}
			server := httptest.NewServer(newGuard(t, options).Wrap(test.handler))
			defer server.Close()
			conn := testkit.Dial(t, server.Listener.Addr().String())
			_, err := io.WriteString(conn, testkit.Request("GET /stream", "", "Authorization: Bearer secret-once"))
			testkit.Check(t, err)
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			testkit.Check(t, err)
			defer func() { _ = response.Body.Close() }()
			if _, err := io.ReadAll(response.Body); response.StatusCode != test.status || errors.Is(err, io.ErrUnexpectedEOF) != test.broken {
				t.Errorf("status %d, and then %v", response.StatusCode, err)
			}
			testkit.Eventually(t, "one record", func() bool { return strings.Count(log.String(), "status=403") == 1 })
		})
	}
}

func TestMultipartFormLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	part, err := form.CreateFormFile("file", "large")
	testkit.Check(t, err)
	_, err = part.Write(make([]byte, 2<<20))
	testkit.Check(t, errors.Join(err, form.Close()))
	r := httptest.NewRequest(http.MethodPost, "/upload", &body)
	r.Header = http.Header{"Content-Type": {form.FormDataContentType()}, "Authorization": {"Bearer secret-alice"}}

	var during []os.DirEntry
	newGuard(t, proxy.GuardOptions{}).Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		testkit.Check(t, r.ParseMultipartForm(1<<20))
		during, _ = os.ReadDir(dir)
	})).ServeHTTP(httptest.NewRecorder(), r)
	if after, _ := os.ReadDir(dir); len(during) != 1 || len(after) != 0 {
		t.Errorf("%d files during the request, and %d after", len(during), len(after))
	}
}

func TestCutReplyDoesNotLookWholeInHTTP10(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(newGuard(t, proxy.GuardOptions{AuthorizedCacheTTL: time.Second}).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})))
	defer server.Close()
	conn := testkit.Dial(t, server.Listener.Addr().String())
	_, err := io.WriteString(conn, "GET /stream HTTP/1.0\r\nAuthorization: Bearer secret-once\r\n\r\n")
	testkit.Check(t, err)
	if got, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %q and then %v, want a reset", got, err)
	}
}
