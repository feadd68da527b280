package load

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/traffic"
)

// net/http hangs up on some of these, and the others run into the time for a first request.
func TestEndlessFramesAreCutOff(t *testing.T) {
	t.Parallel()
	g := start(t, shared, nil)
	var attacks sync.WaitGroup
	for name, attack := range map[string]string{
		"rapid reset":        traffic.Repeat(100_000, traffic.RapidReset),
		"CONTINUATION":       traffic.Repeat(100_000, traffic.Continuations(traffic.LiteralField())),
		"empty CONTINUATION": traffic.Repeat(100_000, traffic.Continuations(nil)),
		"PING":               traffic.Repeat(100_000, func(f *traffic.Framer) { _ = f.WritePing(false, [8]byte{}) }),
		"SETTINGS":           traffic.Repeat(100_000, func(f *traffic.Framer) { _ = f.WriteSettings() }),
	} {
		conn := g.connect(floodAddress, "h2")
		go func() { _, _ = io.WriteString(conn, attack) }()
		attacks.Go(func() {
			if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s: the connection is still open", name)
			}
		})
	}
	attacks.Wait()
	if handled := g.metrics().Sum("rbacgate_requests_total", "listener=default"); handled > 1300 {
		t.Errorf("%v requests were handled", handled)
	}
	g.checkMemory()
}

func TestUnreadUploadsDoNotStopTheirConnection(t *testing.T) {
	t.Parallel()
	const uploads = 9
	arrived := make(chan struct{}, uploads)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "" {
			_, _ = io.Copy(w, r.Body)
			return
		}
		arrived <- struct{}{}
		<-t.Context().Done()
	}))
	t.Cleanup(upstream.Close)
	g := start(t, shared, nil, "--upstream="+upstream.URL, "--ignore-paths=/open")
	client := g.client(otherAddress, gate.ClientOptions{HTTP2: true})
	client.Transport.MaxConnsPerHost = 1
	post := func(query string, body io.Reader) (gate.Response, error) {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, g.URL("default")+"/open"+query, body)
		return client.Send(request)
	}
	var body endless
	for range uploads {
		go func() { _, _ = post("?unread", &body) }()
		<-arrived
	}
	for sent := int64(-1); sent != body.Load(); time.Sleep(time.Second) { // until every buffer is full
		sent = body.Load()
	}
	small := strings.Repeat("a", 100)
	if response, err := post("", strings.NewReader(small)); response.Body != small {
		t.Errorf("status %d, error %v", response.Status, err)
	}
}

// endless is a body that counts its reads.
type endless struct{ atomic.Int64 }

func (e *endless) Read(p []byte) (int, error) {
	e.Add(1)
	return len(p), nil
}

func TestOversizedHeaders(t *testing.T) {
	t.Parallel()
	g := start(t, shared, nil)
	large := g.largeToken()
	if len(large) < 12<<10 {
		t.Fatalf("the token has only %d bytes", len(large))
	}
	var manyFields []string
	for i := range 300 {
		manyFields = append(manyFields, "X-"+strconv.Itoa(i), "a")
	}
	for _, h2 := range []bool{false, true} {
		client := g.client(otherAddress, gate.ClientOptions{Token: large, HTTP2: h2, NewConnections: true})
		g.await(client, http.StatusOK)
		client.Expect(g.url, http.StatusOK, "X-Padding", strings.Repeat("a", 40<<10))
		served := len(g.upstream.Requests())
		client.Expect(g.url, http.StatusRequestHeaderFieldsTooLarge, manyFields...)
		for _, size := range []int{60 << 10, 16 << 20} {
			// The gate may hang up while the client is still sending.
			response, err := client.Try(http.MethodGet, g.url, "X-Padding", strings.Repeat("a", size))
			if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() ||
				err == nil && response.Status != http.StatusRequestHeaderFieldsTooLarge {
				t.Errorf("HTTP/2 %t, %d bytes: status %d, error %v", h2, size, response.Status, err)
			}
		}
		if len(g.upstream.Requests()) != served {
			t.Error("an oversized request reached the upstream")
		}
	}
	g.checkMemory()
}
