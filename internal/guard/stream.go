package guard

import (
	"context"
	"errors"
	"net/http"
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
		var due <-chan time.Time
		until, refused := g.reauthorize(ctx, current, needs)
		if refused != nil {
			return refused
		} else if !until.IsZero() {
			due = time.After(max(time.Until(until), streamAge))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-revoked:
			return rejected(x.Request, scraper.ErrNotListed).with("Connection", "close")
		case <-expired:
			return rejected(x.Request, scraper.ErrExpired).with("Connection", "close")
		case <-due:
		case <-g.Replaced:
			g = g.successor
			if current, needs, refused = g.reroute(x); refused != nil {
				return refused
			}
		}
	}
}

// reauthorize returns a denial, or else when to ask again; zero is never. An outage ends nothing.
func (g *Gate) reauthorize(ctx context.Context, current *route.Route, needs []*authorizer.AttributesRecord) (until time.Time, _ *Refusal) {
	for _, need := range needs {
		if grantedHere(current, need) != "" || ctx.Err() != nil {
			continue
		}
		verdict, err := g.Access.Reauthorize(ctx, need)
		if err != nil {
			verdict.Until = time.Now().Add(streamRetry)
		} else if !verdict.Allowed {
			return until, denied(need, verdict.Reason)
		}
		if until.IsZero() || verdict.Until.Before(until) {
			until = verdict.Until
		}
	}
	return until, nil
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
}
