package proxy

import (
	"errors"
	"io"
	"net/http"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/rbacgate/rbacgate/internal/conns"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/route"
)

// exchange is one request and what is known of it so far.
type exchange struct {
	gate    *gate
	conn    *conns.Conn
	request *http.Request
	reply   reply
	started time.Time

	route    *route.Route
	caller   user.Info
	decision string
	refusal  *refusal
	// upload is set once an HTTP/1 body is forwarded.
	upload *upload
}

type connKey struct{}

func (g *gate) begin(w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{gate: g, conn: r.Context().Value(connKey{}).(*conns.Conn), request: r, started: time.Now()}
	r.TLS = x.conn.TLS()
	x.reply.ResponseWriter = w
	if r.ProtoMajor == 2 {
		x.reply.stallTimeout = g.Table.WriteTimeout
	}
	x.conn.BeginRequest()
	return x
}

// end must be deferred: it also sees the panic with which a reply is aborted.
func (x *exchange) end() {
	aborted := recover()
	if x.upload != nil {
		defer x.upload.end(&x.reply) // last, since its deadline cancels the request
	}
	x.reply.finish(!x.conn.IsStranger() && x.request.Context().Err() == nil)
	x.conn.EndRequest()
	if aborted == nil {
		x.gate.observer.record(x)
		return
	}
	if x.request.Context().Err() == nil {
		x.refusal = upstreamFailed(errors.New("the reply broke off before its end"))
		x.reply.status = x.refusal.status
	} else {
		x.reply.status = statusCallerLeft
	}
	x.gate.observer.record(x)
	if !x.request.ProtoAtLeast(1, 1) {
		// With no chunks, an orderly close would make the short reply look whole.
		x.conn.Reset()
	}
	panic(aborted)
}

func (x *exchange) refuse() {
	r := x.refusal
	if r.decision != "" {
		x.decision = r.decision
	}
	if x.reply.hijacked {
		return
	}
	header := x.reply.Header()
	header.Set(names.StageHeader, r.stage)
	switch r.status {
	case http.StatusUnauthorized:
		header.Set("Www-Authenticate", "Bearer")
	case http.StatusTooManyRequests:
		header.Set("Retry-After", "1")
	}
	x.say(r.status, r.body())
	// A caller that hangs up early is not the API server's or upstream's fault.
	if r.status >= http.StatusInternalServerError && x.request.Context().Err() != nil {
		x.reply.status = statusCallerLeft
	}
}

// say answers with one line of the gate's own.
func (x *exchange) say(status int, line string) {
	header := x.reply.Header()
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if x.request.ProtoMajor == 2 && x.conn.IsStranger() {
		// GOAWAY, as the API server sends: a stranger gets no second round of
		// streams to open and reset.
		header.Set("Connection", "close")
	}
	if x.request.ProtoMajor == 1 && x.request.ContentLength != 0 {
		// net/http would otherwise wait without limit for the rest of the body.
		header.Set("Connection", "close")
		x.reply.linger()
	}
	x.reply.WriteHeader(status)
	_, _ = io.WriteString(&x.reply, line+"\n")
}
