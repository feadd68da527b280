package proxy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/rbacgate/rbacgate/internal/route"
)

const (
	probeTTL     = time.Second
	probeTimeout = 10 * time.Second
	// maxProbeDrain is how much of a body is read to keep the connection.
	maxProbeDrain = 16 << 10
)

// probes holds the latest probe of each path. Probe routes are exact paths, so
// the table bounds its size.
type probes struct {
	mu     sync.Mutex
	latest map[string]*probe
}

// probe is one upstream request. Its fields are set before done closes.
type probe struct {
	done    chan struct{}
	status  int
	refusal *refusal
	at      time.Time
}

func (p *probe) stale() bool {
	select {
	case <-p.done:
		return time.Since(p.at) >= probeTTL
	default:
		return false
	}
}

// probe answers with the upstream's status and nothing else of its reply.
func (g *gate) probe(x *exchange) *refusal {
	p := g.upstream.sharedProbe(x.route.Path.String())
	select {
	case <-x.request.Context().Done():
		return upstreamFailed(x.request.Context().Err())
	case <-p.done:
	}
	switch {
	case p.refusal != nil:
		return p.refusal
	case p.status < http.StatusBadRequest: // as the kubelet judges it
		x.say(p.status, "ok")
	default:
		x.say(p.status, "not ok")
	}
	return nil
}

func (u *upstream) sharedProbe(path string) *probe {
	u.probes.mu.Lock()
	defer u.probes.mu.Unlock()
	if p := u.probes.latest[path]; p != nil && !p.stale() {
		return p
	}
	if u.probes.latest == nil {
		u.probes.latest = map[string]*probe{}
	}
	p := &probe{done: make(chan struct{})}
	u.probes.latest[path] = p
	// Detached, or a caller who hangs up could fail the kubelet's probe.
	go func() {
		p.status, p.refusal = u.ask(path)
		p.at = time.Now()
		close(p.done)
	}()
	return p
}

func (u *upstream) ask(path string) (int, *refusal) {
	credential, err := u.credentialFor(route.Probe, http.MethodGet)
	if err != nil {
		return 0, noCredential(err)
	}
	limit := probeTimeout
	if u.timeout > 0 {
		limit = min(limit, u.timeout)
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	request := &http.Request{
		Method: http.MethodGet,
		URL:    &url.URL{Scheme: u.URL.Scheme, Host: u.URL.Host, Path: strings.TrimSuffix(u.URL.Path, "/") + path, RawQuery: u.URL.RawQuery},
		Header: http.Header{"User-Agent": {"rbacgate-probe"}},
	}
	response, err := u.transport(credential, ordinary).RoundTrip(request.WithContext(ctx))
	if err != nil {
		return 0, upstreamFailed(err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode < http.StatusOK {
		return 0, upstreamFailed(fmt.Errorf("status %d for a probe", response.StatusCode))
	}
	_, _ = io.CopyN(io.Discard, response.Body, maxProbeDrain)
	if u.APIServerHealth && response.StatusCode == http.StatusForbidden {
		return http.StatusServiceUnavailable, nil // its authorizer has not loaded the default roles yet
	}
	return response.StatusCode, nil
}
