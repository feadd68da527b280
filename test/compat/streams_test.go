package compat

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	sse "github.com/tmaxmax/go-sse"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

const echoMethod = "/echo.Echo/Say"

// echo answers every gRPC method with each message it gets. "fail" ends the
// call with an error, which is a trailers-only reply if it comes first.
func echo(_ any, stream grpc.ServerStream) error {
	incoming, _ := metadata.FromIncomingContext(stream.Context())
	stream.SetTrailer(metadata.MD{"user": incoming["x-remote-user"], "token": incoming["authorization"], "data-bin": {"\x00\xff"}})
	for {
		var message wrapperspb.StringValue
		if err := stream.RecvMsg(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if message.GetValue() == "fail" {
			return status.Error(codes.AlreadyExists, "as asked: 100%")
		}
		if err := stream.SendMsg(&message); err != nil {
			return err
		}
	}
}

func listenOnLoopback(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	return listener
}

// serveEcho returns the address of a gRPC server.
func serveEcho(t *testing.T, options ...grpc.ServerOption) string {
	t.Helper()
	listener := listenOnLoopback(t)
	server := grpc.NewServer(append(options, grpc.UnknownServiceHandler(echo))...)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func dialGRPC(t *testing.T, address string, transport credentials.TransportCredentials) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(transport), grpc.WithNoProxy())
	must.Succeed(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func verified() credentials.TransportCredentials {
	return credentials.NewClientTLSFromCert(shared.CA.Pool(), "")
}

// bearing returns a context that gives gRPC calls the token, and any call a deadline.
func bearing(t *testing.T, token string) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), proc.Timeout/2)
	t.Cleanup(cancel)
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
}

func call(ctx context.Context, conn *grpc.ClientConn, method, text string, options ...grpc.CallOption) (string, error) {
	var reply wrapperspb.StringValue
	err := conn.Invoke(ctx, method, wrapperspb.String(text), &reply, options...)
	return reply.GetValue(), err
}

// stream is a long-lived exchange in which whatever is sent comes back.
type stream struct {
	send    func(string) error
	receive func() (string, error)
}

func (s stream) expectEcho(t *testing.T, name, text string) {
	t.Helper()
	err := s.send(text)
	if got, receiveErr := s.receive(); err != nil || got != text {
		t.Errorf("%s: sent %.20q (%v), received %.20q (%v)", name, text, err, got, receiveErr)
	}
}

func openGRPC(ctx context.Context, t *testing.T, conn *grpc.ClientConn) (stream, grpc.ClientStream) {
	t.Helper()
	s, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, echoMethod)
	must.Succeed(t, err)
	return stream{
		send: func(text string) error { return s.SendMsg(wrapperspb.String(text)) },
		receive: func() (string, error) {
			var reply wrapperspb.StringValue
			err := s.RecvMsg(&reply)
			return reply.GetValue(), err
		},
	}, s
}

func TestGRPC(t *testing.T) {
	t.Parallel()
	caller, plain := account(t, everyPath()), proc.Loopback(proc.FreePort())
	h2c := ours.start(t, "--upstream=http://"+serveEcho(t), "--upstream-force-h2c", "--auth-header-fields-enabled", "--insecure-listen-address="+plain)
	secure := grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{shared.CA.Server().TLS()}}))
	overTLS := ours.start(t, "--upstream=https://"+serveEcho(t, secure), "--upstream-ca-file="+shared.CAFile, "--auth-header-fields-enabled")
	for name, conn := range map[string]*grpc.ClientConn{
		"h2c upstream":      dialGRPC(t, h2c.address, verified()),
		"TLS upstream":      dialGRPC(t, overTLS.address, verified()),
		"insecure listener": dialGRPC(t, h2c.Address("insecure"), insecure.NewCredentials()),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, wantTrailer := bearing(t, caller.Token), fmt.Sprintf("[[%q] [] [%q]]", caller.User, "\x00\xff")
			show := func(md metadata.MD) string {
				return fmt.Sprintf("%q", [][]string{md["user"], md["token"], md["data-bin"]})
			}
			_, err := call(bearing(t, "junk"), conn, echoMethod, "hello")
			expect.Equal(t, "a bad token", status.Code(err), codes.Unauthenticated)
			_, err = call(bearing(t, shared.T(t).Caller().Token), conn, echoMethod, "hello")
			expect.Equal(t, "no permission", status.Code(err), codes.PermissionDenied)

			var trailer metadata.MD
			reply, err := call(ctx, conn, echoMethod, "hello", grpc.Trailer(&trailer))
			must.Succeed(t, err)
			expect.Equal(t, "unary reply", reply+show(trailer), "hello"+wantTrailer)
			// An early flush would split a trailers-only reply, but only now and then.
			for range 100 {
				_, err = call(ctx, conn, echoMethod, "fail", grpc.Trailer(&trailer))
				expect.Equal(t, "trailers-only reply", fmt.Sprint(err, show(trailer)), "rpc error: code = AlreadyExists desc = as asked: 100%"+wantTrailer)
			}

			s, raw := openGRPC(ctx, t, conn)
			s.expectEcho(t, "stream", "one")
			s.expectEcho(t, "stream", strings.Repeat("large", 600_000))
			must.Succeed(t, raw.CloseSend())
			_, err = s.receive()
			expect.Equal(t, "the stream's end", fmt.Sprint(err, show(raw.Trailer())), "EOF"+wantTrailer)

			s, _ = openGRPC(ctx, t, conn)
			s.expectEcho(t, "stream", "one")
			must.Succeed(t, s.send("fail"))
			_, err = s.receive()
			expect.Equal(t, "an error while the caller's half is open", status.Code(err), codes.AlreadyExists)
		})
	}
}

func echoWebSocket(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"echo"}})
	if err != nil {
		return
	}
	socket := websocket.NetConn(context.Background(), conn, websocket.MessageText)
	_, _ = io.Copy(socket, socket)
	_ = socket.Close()
}

func dialWebSocket(t *testing.T, r running, token string) (*websocket.Conn, int) {
	t.Helper()
	conn, response, err := websocket.Dial(bearing(t, token), r.url+"/socket", &websocket.DialOptions{ //nolint:bodyclose // the library does
		HTTPClient: client(t, "").HTTP, HTTPHeader: http.Header{"Authorization": {"Bearer " + token}, "Origin": {r.url}}, Subprotocols: []string{"echo"},
	})
	if response == nil {
		t.Fatal(err)
	}
	return conn, response.StatusCode
}

func openWebSocket(t *testing.T, r running, token string) stream {
	t.Helper()
	conn, code := dialWebSocket(t, r, token)
	if conn == nil || conn.Subprotocol() != "echo" {
		t.Fatalf("no WebSocket with the subprotocol: status %d", code)
	}
	t.Cleanup(func() { _ = conn.CloseNow() })
	ctx := bearing(t, token)
	return stream{
		send: func(text string) error { return conn.Write(ctx, websocket.MessageText, []byte(text)) },
		receive: func() (string, error) {
			_, data, err := conn.Read(ctx)
			return string(data), err
		},
	}
}

func TestWebSocket(t *testing.T) {
	t.Parallel()
	token := account(t, everyPath()).Token
	plain := gate.NewUpstream(t, gate.UpstreamOptions{Handler: echoWebSocket})
	secure := gate.NewUpstream(t, gate.UpstreamOptions{Handler: echoWebSocket, TLS: &tls.Config{Certificates: []tls.Certificate{shared.CA.Server().TLS()}}})
	for _, flags := range [][]string{
		{"--upstream=" + plain.URL},
		{"--upstream=" + plain.URL, "--upstream-force-h2c"},
		{"--upstream=" + secure.URL, "--upstream-ca-file=" + shared.CAFile},
	} {
		r := ours.start(t, flags...)
		openWebSocket(t, r, token).expectEcho(t, fmt.Sprint(flags), "hello")
		_, code := dialWebSocket(t, r, shared.T(t).Caller().Token)
		expect.Equal(t, "no permission", code, http.StatusForbidden)
	}
	expectNeverSeen(t, plain, token)
}

func TestCallerCannotSwitchTheUpstreamTimeoutOff(t *testing.T) {
	t.Parallel()
	hung := gate.NewUpstream(t, gate.UpstreamOptions{Handler: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }})
	r := ours.start(t, "--upstream="+hung.URL, "--ignore-paths=/events", "--upstream-timeout=20ms")
	for _, header := range [][]string{{"Accept", "text/event-stream"}, {"Content-Type", "application/grpc"}} {
		client(t, "").Expect(r.url+"/events", http.StatusGatewayTimeout, header...)
	}
}

// openEvents starts a proxy to an event source, whose headers wait for its first event.
func openEvents(t *testing.T, token string, http2 bool, flags []string) (running, stream) {
	t.Helper()
	outgoing, incoming, ended := make(chan string, 1), make(chan string, 1), make(chan error, 1)
	source := gate.NewUpstream(t, gate.UpstreamOptions{Handler: func(w http.ResponseWriter, r *http.Request) {
		session, err := sse.Upgrade(w, r)
		for err == nil {
			select {
			case <-r.Context().Done():
				return
			case text := <-outgoing:
				var message sse.Message
				message.AppendData(text)
				err = errors.Join(session.Send(&message), session.Flush())
			}
		}
	}})
	r := ours.start(t, append(flags, "--upstream="+source.URL)...)
	request, err := http.NewRequestWithContext(bearing(t, token), http.MethodGet, r.url+"/events", http.NoBody)
	must.Succeed(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	// A reconnection would hide a cut.
	events := sse.Client{HTTPClient: gate.NewClient(t, gate.ClientOptions{CA: shared.CA, HTTP2: http2}).HTTP, Backoff: sse.Backoff{MaxRetries: -1}}
	conn := events.NewConnection(request)
	conn.SubscribeMessages(func(event sse.Event) { incoming <- event.Data })
	go func() { ended <- conn.Connect(); close(ended) }()
	return r, stream{
		send: func(text string) error { outgoing <- text; return nil },
		receive: func() (string, error) {
			select {
			case text := <-incoming:
				return text, nil
			case err := <-ended:
				return "", errors.Join(io.EOF, err)
			}
		},
	}
}

func TestStreamsOutliveTheTimeoutsAndEndAtShutdown(t *testing.T) {
	t.Parallel()
	token := account(t, everyPath()).Token
	flags := func(more ...string) []string {
		return append([]string{"--write-timeout=2s", "--shutdown-timeout=500ms"}, more...)
	}
	toGRPC := ours.start(t, flags("--upstream=http://"+serveEcho(t), "--upstream-force-h2c")...)
	toSocket := ours.start(t, flags("--upstream-timeout=3s", "--upstream="+gate.NewUpstream(t, gate.UpstreamOptions{Handler: echoWebSocket}).URL)...)
	proxies, streams := []running{toGRPC, toSocket}, map[string]stream{}
	// Some start at once, and the others have had no reply at all when the timeouts pass.
	// --upstream-timeout is for the start of a reply, so those need it longer.
	upstreamTimeout := map[bool]string{true: "--upstream-timeout=3s", false: "--upstream-timeout=0"}
	for name, early := range map[string]bool{"early": true, "late": false} {
		streams[name+" gRPC"], _ = openGRPC(bearing(t, token), t, dialGRPC(t, toGRPC.address, verified()))
		streams[name+" WebSocket"] = openWebSocket(t, toSocket, token)
		for _, http2 := range []bool{false, true} {
			r, s := openEvents(t, token, http2, flags(upstreamTimeout[early]))
			proxies, streams[fmt.Sprint(name, " events, HTTP/2 ", http2)] = append(proxies, r), s
		}
		for key, s := range streams {
			if early && strings.HasPrefix(key, name) {
				s.expectEcho(t, key, "before")
			}
		}
	}

	time.Sleep(11 * time.Second) // past the limit for a request's headers, which no flag changes
	for name, s := range streams {
		s.expectEcho(t, name, "after")
	}
	for _, r := range proxies {
		expect.Equal(t, "exit code", r.Stop(), 0)
	}
	for name, s := range streams {
		if _, err := s.receive(); err == nil || errors.Is(err, context.DeadlineExceeded) || status.Code(err) == codes.DeadlineExceeded {
			t.Errorf("%s was not closed: %v", name, err)
		}
	}
}
