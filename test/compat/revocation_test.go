package compat

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

const shortLived = "--authorized-cache-ttl=1s"

// ended is nil once the stream has been broken off, and not by the test's own deadline.
func (s stream) ended() error {
	_ = s.send("still there?") // receive has the cause
	_, err := s.receive()
	if err == nil || errors.Is(err, context.DeadlineExceeded) || status.Code(err) == codes.DeadlineExceeded {
		return fmt.Errorf("the stream goes on: %w", err)
	}
	return nil
}

// openUpload starts a POST with no end, to an upstream that reads it and does not reply.
func openUpload(t *testing.T, token string, http2 bool, flags []string) (running, stream) {
	t.Helper()
	arrived, answered := make(chan string, 1), make(chan error, 1)
	sink := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		for chunk := make([]byte, 100); ; {
			n, err := r.Body.Read(chunk)
			if err != nil {
				return
			}
			arrived <- string(chunk[:n])
		}
	})}
	listener := listenOnLoopback(t)
	go func() { _ = sink.Serve(listener) }()
	t.Cleanup(func() { _ = sink.Close() })

	r := ours.start(t, append(flags, "--upstream=http://"+listener.Addr().String())...)
	body, sender := io.Pipe()
	t.Cleanup(func() { _ = sender.Close() })
	request, err := http.NewRequestWithContext(bearing(t, token), http.MethodPost, r.url+"/upload", body)
	must.Succeed(t, err)
	go func() {
		response, err := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Token: token, HTTP2: http2}).Send(request)
		_ = body.Close()
		answered <- errors.Join(fmt.Errorf("status %d", response.Status), err)
		close(answered)
	}()
	return r, stream{
		send: func(text string) error { _, err := io.WriteString(sender, text); return err },
		receive: func() (string, error) {
			select {
			case text := <-arrived:
				return text, nil
			case err := <-answered:
				return "", errors.Join(io.EOF, err)
			}
		},
	}
}

func TestStreamsEndWithTheirPermissionAndNotInAnOutage(t *testing.T) {
	t.Parallel()
	h := shared.T(t)
	revoked, other := h.Caller(), account(t, everyPath())
	revoke := h.Grant(cluster.User(revoked.User), everyPath())

	var down atomic.Bool
	var failed atomic.Int32
	reviewer := cluster.UniqueName("gate")
	h.Grant(cluster.User(reviewer), cluster.CreateReviews())
	kubeconfig := gate.Meddler(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if down.Load() {
			failed.Add(1)
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		next.ServeHTTP(w, r)
	}).Kubeconfig(t, shared, shared.RESTConfig(cluster.Credential{Cert: shared.CA.Client(reviewer)}))
	audit := filepath.Join(t.TempDir(), "audit.log")
	flags := []string{shortLived, "--kubeconfig=" + kubeconfig, "--audit-log-path=" + audit}

	toGRPC := ours.start(t, append(flags, "--upstream=http://"+serveEcho(t), "--upstream-force-h2c")...)
	toSocket := ours.start(t, append(flags, "--upstream="+gate.NewUpstream(t, gate.UpstreamOptions{Handler: echoWebSocket}).URL)...)
	proxies, doomed, spared := []running{toGRPC, toSocket}, map[string]stream{}, map[string]stream{}
	for _, http2 := range []bool{false, true} {
		for name, open := range map[string]func(*testing.T, string, bool, []string) (running, stream){"events": openEvents, "upload": openUpload} {
			r, s := open(t, revoked.Token, http2, flags)
			proxies, doomed[fmt.Sprint(name, ", HTTP/2 ", http2)] = append(proxies, r), s
		}
	}
	oneConnection := dialGRPC(t, toGRPC.address, verified())
	doomed["gRPC"], _ = openGRPC(bearing(t, revoked.Token), t, oneConnection)
	spared["gRPC"], _ = openGRPC(bearing(t, other.Token), t, oneConnection)
	doomed["WebSocket"], spared["WebSocket"] = openWebSocket(t, toSocket, revoked.Token), openWebSocket(t, toSocket, other.Token)
	expectFlowing := func(when string, groups ...map[string]stream) {
		for _, streams := range groups {
			for name, s := range streams {
				s.expectEcho(t, name, when)
			}
		}
	}
	expectFlowing("at first", doomed, spared)

	down.Store(true)
	gate.Eventually(t, func() error {
		if int(failed.Load()) < len(doomed)+len(spared) {
			return errors.New("not every stream has met the outage")
		}
		return nil
	})
	revoke()
	expectFlowing("in the outage", doomed, spared)

	down.Store(false)
	for _, r := range proxies {
		r.WaitLog("refused", "status=403", revoked.User) // with no help from the caller, who is silent
	}
	for name, s := range doomed {
		if err := s.ended(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	expectFlowing("after the revocation", spared)
	for _, r := range proxies {
		expect.Equal(t, "records of a refusal", len(r.Lines("refused")), 1)
	}
	gate.Eventually(t, func() error {
		events, err := os.ReadFile(audit)
		if got := strings.Count(string(events), `"forbid"`); err != nil || got != len(doomed) {
			return fmt.Errorf("%d audit events of a denial, want %d: %w", got, len(doomed), err)
		}
		return nil
	})
}

func TestStreamsOfOneUserShareTheirReviewAndOutliveTheToken(t *testing.T) {
	t.Parallel()
	caller := account(t, everyPath())
	r := ours.start(t, "--authorized-cache-ttl=2s", "--token-cache-ttl=1s", "--upstream=http://"+serveEcho(t), "--upstream-force-h2c")
	conn, began := dialGRPC(t, r.address, verified()), time.Now()
	streams := make([]stream, 50)
	for i := range streams {
		streams[i], _ = openGRPC(bearing(t, caller.Token), t, conn)
		streams[i].expectEcho(t, "stream", "before")
	}
	shared.T(t).Kubectl("delete", "serviceaccount", "--namespace="+caller.Namespace, caller.Name)
	_, before := shared.T(t).Reviews(r.User)
	var reviews int
	gate.Eventually(t, func() error {
		if _, reviews = shared.T(t).Reviews(r.User); reviews < before+2 {
			return fmt.Errorf("%d reviews", reviews)
		}
		return nil
	})
	if most := 1 + int(time.Since(began)/(2*time.Second)); reviews > most {
		t.Errorf("%d reviews, want at most %d: one for each lifetime of the answer", reviews, most)
	}
	for _, s := range streams {
		s.expectEcho(t, "stream", "after")
	}
}

func TestBrowsersWebSocketToken(t *testing.T) {
	t.Parallel()
	token := func(account cluster.Account) string {
		return "base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte(account.Token))
	}
	good, powerless := token(account(t, everyPath())), token(shared.T(t).Caller())
	for _, p := range programs() {
		upstream := gate.NewUpstream(t, gate.UpstreamOptions{Handler: echoWebSocket})
		r := p.start(t, "--upstream="+upstream.URL)
		for protocols, want := range map[string]int{
			good + " echo": 101, "echo " + good: 101, powerless + " echo": 403, good: 401, good + " " + good + " echo": 401, good + "! echo": 401, "echo": 401,
		} {
			conn, response, err := websocket.Dial(t.Context(), r.url+"/socket", &websocket.DialOptions{ //nolint:bodyclose // the library does
				HTTPClient: client(t, "").HTTP, Subprotocols: strings.Fields(protocols),
			})
			if response == nil {
				t.Fatal(err)
			}
			if expect.Equal(t, string(p)+" with "+protocols, response.StatusCode, want); conn != nil {
				expect.Equal(t, "the upstream's subprotocols", fmt.Sprint(upstream.Last().Header.Values("Sec-Websocket-Protocol")), "[echo]")
				_ = conn.CloseNow()
			}
		}
	}
}
