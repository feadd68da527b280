package server

import (
	"cmp"
	"net/http"
	"reflect"

	"github.com/rbacgate/rbacgate/internal/guard"
	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/server/conns"
)

// frontends are what one version of the table makes of each listener, by name. They
// never change. A reload replaces them all in one step, and a request looks only
// once, so one version routes, decides and forwards it.
//
// Only the review caches outlive a version. They hold the API server's answers
// under the whole question, and so nothing of a table's.
type frontends map[string]*frontend

// frontend is a listener's routes, with its own probe results and upstream connections.
type frontend struct {
	*guard.Gate
	// upstream is nil if the listener has none.
	upstream *upstream
}

func (p *process) newFrontend(listener *route.Listener, old *frontend) (*frontend, error) {
	f := &forwarder{process: p, headers: newHeaderFilter(p.Table.Settings, listener)}
	g := &guard.Gate{
		Listener: listener, Authenticator: p.Authenticator, Access: p.Authorizer, Observer: p.observer, Next: f.handle, Replaced: make(chan struct{}),
		Audit: func(x *guard.Exchange, refused *guard.Refusal) { p.Audit.Decision(listener.Name, x, refused) },
	}
	if listener.Upstream != nil {
		var err error
		if f.upstream, err = newUpstream(listener.Upstream, cmp.Or(old, &frontend{}).upstream, p.Identity, p.Files, p.Log); err != nil {
			return nil, err
		}
		g.Probes = guard.NewProber(f.upstream.URL, f.upstream, f.headers.probeHeader(listener), f.upstream.Timeout)
	}
	return &frontend{g, f.upstream}, nil
}

// use serves table's routes from now on, or fails and changes nothing. Calls must not overlap.
func (p *process) use(table *route.Table) error {
	old, next := *p.frontends.Load(), frontends{}
	for _, listener := range table.Listeners {
		f := old[listener.Name]
		if f == nil || !reflect.DeepEqual(f.Listener, listener) {
			var err error
			if f, err = p.newFrontend(listener, f); err != nil {
				return err
			}
		}
		next[listener.Name] = f
	}
	p.frontends.Store(&next)
	for name, f := range old {
		if f == next[name] {
			continue
		}
		f.Replace(next[name].Gate)
		if f.upstream != nil {
			f.upstream.retire()
		}
	}
	return nil
}

func (p *process) pollFiles() {
	for _, f := range *p.frontends.Load() {
		f.upstream.pollFiles()
	}
}

func (s *server) frontend() *frontend { return (*s.frontends.Load())[s.listener.Name] }

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	conn := conns.Of(r.Context())
	conn.BeginRequest()
	defer conn.EndRequest()
	if r.ProtoMajor == 2 && (!conn.Authenticated() || conn.WriteTimeout() > 0) {
		stream := &stallWriter{ResponseWriter: w, conn: conn}
		defer stream.finish(r)
		w = stream
	}
	s.frontend().Serve(w, r, conn)
}
