package guard

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
)

// lingerTime is how long the rest of an HTTP/1 body that nobody wants is read,
// so that closing does not reset the connection before the caller has its reply.
const lingerTime = time.Second

// Conn is what a server that keeps track of its connections is told and asked.
type Conn interface {
	// Allowed records that a request was allowed, and Authenticated reports whether one was.
	Allowed(user string)
	Authenticated() bool
	// Reset closes the connection so that the caller sees an error, and not an end.
	Reset()
}

// untracked is the Conn of any other server.
type untracked struct{ w http.ResponseWriter }

func (untracked) Allowed(string)      {}
func (untracked) Authenticated() bool { return false }

// Reset works only on HTTP/1, and from the handler's goroutine.
func (u untracked) Reset() {
	conn, _, err := http.NewResponseController(u.w).Hijack()
	if err != nil {
		return
	}
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if socket, ok := conn.(*net.TCPConn); ok {
		_ = socket.SetLinger(0)
	}
	_ = conn.Close()
}

// Exchange is one request and what is known of it so far.
type Exchange struct {
	Request *http.Request
	// From is the address of the connection.
	From    string
	Started time.Time
	Route   *route.Route
	// Caller is nil unless the request was authenticated. It is shared with the cache.
	Caller user.Info
	// Values fill the route's templates, and Reason is why the one permission was granted.
	Values []string
	Reason string
	// AuditID is for the audit log to set.
	AuditID string
	// Last, if the handler sets it, is called after the reply has been accounted for.
	Last func(*Exchange)

	gate   *Gate
	conn   Conn
	cancel context.CancelFunc
	reply  reply

	decision string
	refusal  *Refusal
	// countedAs, if set, stands in the metric and the log for the status that was sent.
	countedAs int
}

func (g *Gate) begin(w http.ResponseWriter, r *http.Request, conn Conn) *Exchange {
	if conn == nil {
		conn = untracked{w}
	}
	x := &Exchange{gate: g, conn: conn, Started: time.Now()}
	x.From, _, _ = net.SplitHostPort(r.RemoteAddr)
	ctx, cancel := context.WithCancel(r.Context())
	x.Request, x.cancel = r.WithContext(review.ForRequest(ctx, x.From)), cancel
	x.reply.ResponseWriter = w
	return x
}

// Writer is where the handler sends its reply.
func (x *Exchange) Writer() http.ResponseWriter { return &x.reply }

// Hijacked reports whether the handler has taken the connection.
func (x *Exchange) Hijacked() bool { return x.reply.tunnel != nil }

// Linger gives the rest of an HTTP/1 request's body a moment to arrive, and no more.
func (x *Exchange) Linger() {
	_ = http.NewResponseController(x.reply.ResponseWriter).SetReadDeadline(time.Now().Add(lingerTime))
}

func (x *Exchange) callerLeft() bool { return x.Request.Context().Err() != nil }

// end must be deferred: it also sees a panic, which is how a handler aborts its reply.
func (x *Exchange) end() {
	defer x.cancel()
	aborted := x.conclude(recover(), x.reply.handled())
	if x.Last != nil {
		defer x.Last(x)
	}
	_ = x.reply.begin(http.StatusOK)
	if x.Route != nil && x.refusal != nil && x.refusal.Decision != "" {
		x.gate.Audit(x, x.refusal)
	}
	x.gate.Observer.record(x)
	if aborted {
		if !x.Request.ProtoAtLeast(1, 1) {
			// With no chunks, an orderly close would make the short reply look whole.
			x.conn.Reset()
		}
		panic(http.ErrAbortHandler)
	}
}

// conclude accounts for a panic or a cut, and reports whether the reply must be broken off.
func (x *Exchange) conclude(panicValue any, refused *Refusal) bool {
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
		refused = UpstreamFailed(errors.New("the reply broke off before its end"))
	}
	if !x.reply.begun() {
		clear(x.reply.Header())
		x.Refuse(refused)
		return false
	}
	x.refusal, x.decision, x.countedAs = refused, cmp.Or(refused.Decision, x.decision), refused.Status
	return true
}

// Refuse answers in the upstream's place.
func (x *Exchange) Refuse(r *Refusal) {
	x.refusal, x.decision, x.countedAs = r, cmp.Or(r.Decision, x.decision), 0
	if x.Hijacked() {
		return
	}
	header := x.reply.Header()
	maps.Copy(header, r.header)
	header.Set(names.StageHeader, r.stage)
	header.Set(names.ReasonHeader, r.Reason)
	x.Say(r.Status, r.Error())
	// What failed only because the caller hung up is not the API server's or the upstream's error.
	if r.Status > http.StatusInternalServerError && x.callerLeft() {
		x.countedAs = statusCallerLeft
	}
}

// Say answers with one line of the gate's own.
func (x *Exchange) Say(status int, line string) {
	header := x.reply.Header()
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if x.Request.ProtoMajor == 2 && x.Caller == nil && !x.conn.Authenticated() {
		// GOAWAY, as the API server sends: an unauthenticated caller gets no second
		// round of streams to open and reset.
		header.Set("Connection", "close")
	}
	if x.Request.ProtoMajor == 1 && x.Request.ContentLength != 0 {
		// net/http would otherwise wait without limit for the rest of the body.
		header.Set("Connection", "close")
		x.Linger()
	}
	x.reply.WriteHeader(status)
	_, _ = io.WriteString(&x.reply, line+"\n") //nolint:gosec // plain text, with nosniff
}
