package proxy

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/rbacgate/rbacgate/internal/conns"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
)

// exchange is one request and what is known of it so far.
type exchange struct {
	gate *gate
	// conn is nil on a server that is not ours.
	conn    *conns.Conn
	from    string
	request *http.Request
	reply   reply
	started time.Time

	route    *route.Route
	caller   user.Info
	decision string
	refusal  *refusal
	// reason is the authorizer's, if it gave one.
	reason string
	// upload is set once an HTTP/1 body is forwarded.
	upload *upload
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange {
	x, _ := ctx.Value(exchangeKey{}).(*exchange)
	return x
}

func (g *gate) begin(w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{gate: g, conn: conns.Of(r.Context()), started: time.Now()}
	x.from, _, _ = net.SplitHostPort(r.RemoteAddr)
	x.request = r.WithContext(review.ForRequest(context.WithValue(r.Context(), exchangeKey{}, x), x.from))
	x.reply.ResponseWriter = w
	if r.ProtoMajor == 2 {
		x.reply.stream = x.conn
	}
	x.conn.BeginRequest()
	return x
}

func (x *exchange) callerLeft() bool { return x.request.Context().Err() != nil }

// end must be deferred: it also sees a panic, which is how a handler aborts its reply.
func (x *exchange) end() {
	aborted := x.recovered(recover())
	if x.upload != nil {
		defer x.upload.end(&x.reply) // last, since its deadline cancels the request
	}
	x.reply.finish()
	x.conn.EndRequest()
	x.gate.observer.record(x)
	if aborted {
		if !x.request.ProtoAtLeast(1, 1) {
			// With no chunks, an orderly close would make the short reply look whole.
			x.conn.Reset()
		}
		panic(http.ErrAbortHandler)
	}
}

// recovered accounts for a panic, and reports whether the reply must be broken off.
func (x *exchange) recovered(value any) bool {
	err, _ := value.(error)
	switch {
	case value == nil:
		return false
	case !errors.Is(err, http.ErrAbortHandler):
		x.refusal = panicked(value)
		if !x.reply.begun() {
			clear(x.reply.Header())
			x.refuse(x.refusal)
			return false
		}
	case x.callerLeft():
		x.reply.status = statusCallerLeft
		return true
	default:
		x.refusal = upstreamFailed(errors.New("the reply broke off before its end"))
	}
	x.reply.status = x.refusal.status
	return true
}

func (x *exchange) refuse(r *refusal) {
	x.refusal = r
	if r.decision != "" {
		x.decision = r.decision
	}
	if x.reply.hijacked {
		return
	}
	header := x.reply.Header()
	maps.Copy(header, r.header)
	header.Set(names.StageHeader, r.stage)
	header.Set(names.ReasonHeader, r.reason)
	x.say(r.status, r.Error())
	// What failed only because the caller hung up is not the API server's or the upstream's error.
	if r.status > http.StatusInternalServerError && x.callerLeft() {
		x.reply.status = statusCallerLeft
	}
}

// say answers with one line of the gate's own.
func (x *exchange) say(status int, line string) {
	header := x.reply.Header()
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if x.request.ProtoMajor == 2 && x.caller == nil && !x.conn.Authenticated() {
		// GOAWAY, as the API server sends: an unauthenticated caller gets no second
		// round of streams to open and reset.
		header.Set("Connection", "close")
	}
	if x.request.ProtoMajor == 1 && x.request.ContentLength != 0 {
		// net/http would otherwise wait without limit for the rest of the body.
		header.Set("Connection", "close")
		x.reply.linger()
	}
	x.reply.WriteHeader(status)
	_, _ = io.WriteString(&x.reply, line+"\n") //nolint:gosec // plain text, with nosniff
}
