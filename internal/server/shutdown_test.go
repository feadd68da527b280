package server_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

// An HTTP/1.0 reply has no chunks, so an orderly close would be its end.
func TestReplyCutOffAtShutdownNeverLooksWhole(t *testing.T) {
	t.Parallel()
	g := setup{flags: []string{"--shutdown-timeout=10ms"}, handler: func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "half a page")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}}.serve(t)
	conn := testkit.Dial(t, g.plain)
	fmt.Fprint(conn, strings.Replace(testkit.Request("GET /metrics", "", as("alice")), "HTTP/1.1", "HTTP/1.0", 1))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // dial closes the connection
	testkit.Check(t, err)
	testkit.Check(t, g.stop())
	if body, err := io.ReadAll(response.Body); err == nil {
		t.Errorf("%q looks whole", body)
	}
}
