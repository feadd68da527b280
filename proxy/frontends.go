package proxy

import (
	"cmp"
	"net/http"
	"reflect"

	"github.com/rbacgate/rbacgate/internal/route"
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
	*gate
	// upstream is nil if the listener has none.
	upstream *upstream
}

func (p *process) newFrontend(listener *route.Listener, old *frontend) (*frontend, error) {
	f := &forwarder{process: p, headers: newHeaderFilter(p.Table.Settings, listener)}
	g := &gate{Guard: &Guard{listener, p.Authenticator, p.Authorizer, p.observer}, next: f, audit: p.Audit, replaced: make(chan struct{})}
	if listener.Upstream != nil {
		var err error
		if f.upstream, err = newUpstream(listener.Upstream, cmp.Or(old, &frontend{}).upstream, p.Identity, p.Files, p.Log); err != nil {
			return nil, err
		}
		g.probes = newProber(f.upstream.URL, f.upstream, f.headers.probeHeader(listener), f.upstream.Timeout)
	}
	return &frontend{g, f.upstream}, nil
}

// use serves table's routes from now on, or fails and changes nothing. Calls must not overlap.
func (p *process) use(table *route.Table) error {
	old, next := *p.frontends.Load(), frontends{}
	for _, listener := range table.Listeners {
		f := old[listener.Name]
		if f == nil || !reflect.DeepEqual(f.listener, listener) {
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
		f.successor = next[name].gate
		close(f.replaced)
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

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.frontend().ServeHTTP(w, r) }
