package guard

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/scraper"
)

const (
	// A request that lasts streamAge is a stream. It is reviewed no more often than that.
	streamAge = time.Second
	// streamRetry is the pause after a review that gave no answer.
	streamRetry = 5 * time.Second
	// cutTimeout is how long a request that was cut may take to end, before its connection does.
	cutTimeout = 5 * time.Second
)

// Replace has next decide on the requests that are still open here.
func (g *Gate) Replace(next *Gate) {
	g.successor = next
	close(g.Replaced)
}

// keepAuthorized ends the request if it loses its permission. Most requests are
// over before that costs them more than a timer.
func (x *Exchange) keepAuthorized(needs []*authorizer.AttributesRecord) {
	ctx, over := context.WithCancel(context.Background())
	timer := time.AfterFunc(streamAge, func() {
		if refused := x.awaitDenial(ctx, needs); refused != nil {
			x.cut(refused)
		}
	})
	x.reply.over = func() { timer.Stop(); over() }
}

// awaitDenial asks again whenever an answer runs out or the routes change, until ctx ends.
// The credential is not checked again, since tokens expire under honest streams. The
// scraper's certificate is the exception, being a permission too.
func (x *Exchange) awaitDenial(ctx context.Context, needs []*authorizer.AttributesRecord) *Refusal {
	var revoked <-chan struct{}
	var expired <-chan time.Time
	if caller, ok := x.Caller.(*scraper.Caller); ok {
		revoked, expired = caller.Revoked(), time.After(time.Until(caller.Expires()))
	}
	for g, current := x.gate, x.Route; ; {
		// The reviews run apart, so that one that hangs holds up nothing else.
		version, stop := context.WithCancel(ctx)
		denial := make(chan *Refusal, 1)
		go g.keepAsking(version, current, needs, denial)

		var refused *Refusal
		select {
		case <-ctx.Done():
		case refused = <-denial:
		case <-revoked:
			refused = rejected(x.Request, scraper.ErrNotListed).with("Connection", "close")
		case <-expired:
			refused = rejected(x.Request, scraper.ErrExpired).with("Connection", "close")
		case <-g.Replaced:
			g = g.successor
			current, needs, refused = g.reroute(x)
		}
		if stop(); refused != nil || ctx.Err() != nil {
			return refused
		}
	}
}

// keepAsking reviews the needs each time that an answer runs out, until it has a denial
// to send. No answer ends nothing.
func (g *Gate) keepAsking(ctx context.Context, current *route.Route, needs []*authorizer.AttributesRecord, denial chan<- *Refusal) {
	needs = slices.DeleteFunc(slices.Clone(needs), func(need *authorizer.AttributesRecord) bool { return grantedHere(current, need) != "" })
	for len(needs) > 0 {
		due := make([]time.Time, len(needs))
		for i, need := range needs {
			switch verdict, err := g.Access.Reauthorize(ctx, need); {
			case ctx.Err() != nil:
				return
			case err != nil:
				g.Observer.unreviewed(err)
				due[i] = time.Now().Add(streamRetry)
			case !verdict.Allowed:
				denial <- denied(need, verdict.Reason)
				return
			default:
				due[i] = verdict.Until
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(time.Until(slices.MinFunc(due, time.Time.Compare)), streamAge)):
		}
	}
}

// reroute returns what g asks of a request that an earlier version let in.
func (g *Gate) reroute(x *Exchange) (*route.Route, []*authorizer.AttributesRecord, *Refusal) {
	found, refused := g.match(x.Request)
	switch {
	case refused != nil:
		return nil, nil, refused
	case found.Access == route.Public:
		return found, nil, nil
	case found.Access == route.Probe:
		return nil, nil, notFound(http.StatusNotFound, errors.New("the path has become a probe"))
	case x.Caller == nil:
		return nil, nil, unauthenticated()
	}
	values, err := rewriteValues(found.Resource, x.Request)
	if err != nil {
		return nil, nil, Invalid(http.StatusBadRequest, err)
	}
	return found, x.permissions(found, values), nil
}

// cut ends a request that its handler has begun on. Any goroutine may call it.
func (x *Exchange) cut(why *Refusal) {
	if outlived := x.reply.stop(why, x.Request.ContentLength != 0); outlived {
		x.gate.Observer.log(x, why.Status, why)
	}
	x.cancel()
	// A write that the caller does not take can outlast the cut: a connection with a write timeout
	// sets its own deadlines, and an HTTP/2 reset waits behind the write, as every other stream there does.
	if _, foreign := x.conn.(untracked); !foreign {
		time.AfterFunc(cutTimeout, func() {
			if !x.reply.hasReturned() {
				x.conn.Reset()
			}
		})
	}
}
