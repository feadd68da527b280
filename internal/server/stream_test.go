package server_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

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

// cutStalledReply has ask request an endless reply and read none of it, and then takes its route away.
func cutStalledReply(t *testing.T, ask func(*gate), flags ...string) {
	var written atomic.Int64
	g := setup{flags: flags, handler: func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "1000000000") // so that the gate's writes are large
		for err := error(nil); err == nil; written.Add(1) {
			_, err = w.Write(make([]byte, 64<<10))
		}
	}}.serve(t)
	ask(g)
	testkit.Eventually(t, "the reply to stall", func() bool {
		before := written.Load()
		time.Sleep(500 * time.Millisecond)
		return before > 0 && written.Load() == before
	})
	testkit.Check(t, g.reload("--allow-paths=/other"))
	testkit.Eventually(t, "the request's end", func() bool { return strings.Contains(g.log.String(), "status=404") })
}

func TestCutDoesNotWaitForTheWriteTimeout(t *testing.T) {
	t.Parallel()
	cutStalledReply(t, func(g *gate) {
		_, err := io.WriteString(testkit.Dial(t, g.plain), testkit.Request("GET /stream", "", as("alice")))
		testkit.Check(t, err)
	}, "--write-timeout=1h")
}

func TestCutEndsAnHTTP2StreamWhoseCallerReadsNothing(t *testing.T) {
	t.Parallel()
	cutStalledReply(t, func(g *gate) { askOverHTTP2(t, g) })
}

func askOverHTTP2(t *testing.T, g *gate) {
	conn := tls.Client(testkit.Dial(t, g.secure), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}})
	var block bytes.Buffer
	encoder, framer := hpack.NewEncoder(&block), http2.NewFramer(conn, nil)
	for name := range slices.Chunk([]string{":method", "GET", ":scheme", "https", ":authority", "x", ":path", "/stream", "authorization", "Bearer secret-alice"}, 2) {
		testkit.Check(t, encoder.WriteField(hpack.HeaderField{Name: name[0], Value: name[1]}))
	}
	_, err := io.WriteString(conn, http2.ClientPreface)
	// With windows this wide, it is the socket that fills.
	testkit.Check(t, errors.Join(err, framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30}), framer.WriteWindowUpdate(0, 1<<30),
		framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true})))
}

func TestReloadEndsAStreamWhileItsReviewHangs(t *testing.T) {
	t.Parallel()
	var reviews atomic.Int32
	g := setup{
		handler: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		onAuthorize: func() {
			if reviews.Add(1) > 1 {
				<-t.Context().Done()
			}
		},
	}.serve(t)
	conn := testkit.Dial(t, g.plain)
	_, err := io.WriteString(conn, testkit.Request("GET /stream", "", as("alice")))
	testkit.Check(t, err)
	testkit.Eventually(t, "the second review", func() bool { return reviews.Load() > 1 })
	testkit.Check(t, g.reload("--allow-paths=/other"))
	status, err := bufio.NewReader(conn).ReadString('\n')
	testkit.Check(t, err)
	testkit.Contains(t, status, " 404 ")
}
