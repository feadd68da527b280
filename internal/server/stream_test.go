package server_test

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestReloadDecidesOpenStreamsAgain(t *testing.T) {
	t.Parallel()
	const private = "authorization: {resourceAttributes: {resource: pods, namespace: private}}"
	for name, test := range map[string]struct {
		before, after []string
		who           string
		ends          bool
	}{
		"another permission":    {nil, []string{"--config-file=" + testkit.File(t, private)}, "alice", true},
		"a rule is removed":     {[]string{"--config-file=" + testkit.File(t, "authorization: {static: [{user: {name: nobody}, path: /stream}]}")}, nil, "nobody", true},
		"the route is removed":  {nil, []string{"--allow-paths=/other"}, "alice", true},
		"it is public no more":  {[]string{"--ignore-paths=/stream"}, nil, "alice", true},
		"another route changes": {nil, []string{"--ignore-paths=/other"}, "alice", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := setup{audited: true, flags: test.before, handler: func(w http.ResponseWriter, r *http.Request) {
				for i := 0; r.Context().Err() == nil && (test.ends || i < 250); i++ {
					_, _ = io.WriteString(w, ".")
					w.(http.Flusher).Flush()
					time.Sleep(10 * time.Millisecond)
				}
			}}.serve(t)
			conn := testkit.Dial(t, g.plain)
			_, err := io.WriteString(conn, testkit.Request("GET /stream", "", as(test.who)))
			testkit.Check(t, err)
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			testkit.Check(t, err)
			defer func() { _ = response.Body.Close() }()
			testkit.Check(t, g.use(testkit.MustCompile(t, append(g.listening, test.after...)...).Table))
			if _, err := io.ReadAll(response.Body); response.StatusCode != http.StatusOK || errors.Is(err, io.ErrUnexpectedEOF) != test.ends {
				t.Fatalf("status %d, and then %v", response.StatusCode, err)
			}
			testkit.Check(t, g.stop())
			want := map[bool]int{true: 1}[test.ends]
			if strings.Count(g.log.String(), "msg=refused") != want || strings.Count(g.audit.String(), "ResponseComplete") != want {
				t.Errorf("want %d record and event of a refusal, got:\n%s\n%s", want, &g.log, &g.audit)
			}
		})
	}
}
