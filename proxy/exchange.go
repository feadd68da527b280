package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/server/conns"
)

// exchange is one request and what is known of it so far.
type exchange struct {
	gate *gate
	// conn is nil on a server that is not ours.
	conn    *conns.Conn
	from    string
	request *http.Request
	// cancel ends the request's context.
	cancel  context.CancelFunc
	reply   reply
	started time.Time

	route    *route.Route
	caller   user.Info
	decision string
	refusal  *refusal
	// countedAs, if set, stands in the metric and the log for the status that was sent.
	countedAs int
	// values fill the route's templates, and reason is why the one permission was granted.
	values  []string
	reason  string
	auditID types.UID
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
	ctx, cancel := context.WithCancel(context.WithValue(r.Context(), exchangeKey{}, x))
	x.request, x.cancel = r.WithContext(review.ForRequest(ctx, x.from)), cancel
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
	defer x.cancel()
	aborted := x.conclude(recover(), x.reply.handled())
	if x.upload != nil {
		defer x.upload.end(&x.reply) // last, since its deadline cancels the request
	}
	x.reply.finish()
	x.conn.EndRequest()
	if x.refusal != nil && x.refusal.decision != "" {
		x.audit(x.refusal)
	}
	x.gate.observer.record(x)
	if aborted {
		if !x.request.ProtoAtLeast(1, 1) {
			// With no chunks, an orderly close would make the short reply look whole.
			x.conn.Reset()
		}
		panic(http.ErrAbortHandler)
	}
}

// conclude accounts for a panic or a cut, and reports whether the reply must be broken off.
func (x *exchange) conclude(panicValue any, refused *refusal) bool {
	err, _ := panicValue.(error)
	switch {
	case panicValue != nil && !errors.Is(err, http.ErrAbortHandler):
		refused = panicked(panicValue)
	case refused != nil:
	case panicValue == nil:
		return false
	case x.callerLeft():
		x.countedAs = statusCallerLeft
		return true
	default:
		refused = upstreamFailed(errors.New("the reply broke off before its end"))
	}
	if !x.reply.begun() {
		clear(x.reply.Header())
		x.refuse(refused)
		return false
	}
	x.refusal, x.decision, x.countedAs = refused, cmp.Or(refused.decision, x.decision), refused.status
	return true
}

func (x *exchange) refuse(r *refusal) {
	x.refusal, x.decision, x.countedAs = r, cmp.Or(r.decision, x.decision), 0
	if x.reply.tunnel != nil {
		return
	}
	header := x.reply.Header()
	maps.Copy(header, r.header)
	header.Set(names.StageHeader, r.stage)
	header.Set(names.ReasonHeader, r.reason)
	x.say(r.status, r.Error())
	// What failed only because the caller hung up is not the API server's or the upstream's error.
	if r.status > http.StatusInternalServerError && x.callerLeft() {
		x.countedAs = statusCallerLeft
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
