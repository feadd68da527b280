package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
)

const (
	probeTTL     = time.Second
	probeTimeout = 10 * time.Second
	// maxProbeDrain is how much of a body is read to keep the connection.
	maxProbeDrain = 16 << 10
	maxRedirects  = 10
)

// Prober answers probes with the status of a request of its own, which callers share.
type Prober struct {
	base    *url.URL
	header  http.Header
	client  http.Client
	timeout time.Duration

	// latest is by path. Probe routes are exact paths, so the table bounds its size.
	mu     sync.Mutex
	latest map[string]*probe
}

// probe is one such request. Its fields are set before done closes.
type probe struct {
	done    chan struct{}
	status  int
	refusal *Refusal
	at      time.Time
}

// NewProber takes a transport whose errors may be refusals. A timeout of zero means probeTimeout.
func NewProber(base *url.URL, transport http.RoundTripper, header http.Header, timeout time.Duration) *Prober {
	return &Prober{
		base: base, header: header, timeout: min(cmp.Or(timeout, probeTimeout), probeTimeout), latest: map[string]*probe{},
		// As the kubelet does, it follows a redirect on the same host and takes another as success.
		client: http.Client{Transport: transport, CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			if next.URL.Host != base.Host {
				return http.ErrUseLastResponse
			}
			if len(earlier) >= maxRedirects {
				return errors.New("too many redirects")
			}
			return nil
		}},
	}
}

func (p *probe) stale() bool {
	select {
	case <-p.done:
		return time.Since(p.at) >= probeTTL
	default:
		return false
	}
}

func (pr *Prober) answer(x *Exchange) *Refusal {
	p := pr.shared(x.Route.Path.String())
	select {
	case <-x.Request.Context().Done():
		return UpstreamFailed(x.Request.Context().Err())
	case <-p.done:
	}
	switch {
	case p.refusal != nil:
		return p.refusal
	case p.status < http.StatusBadRequest: // as the kubelet judges it
		x.Say(p.status, "ok")
	default:
		x.Say(p.status, "not ok")
	}
	return nil
}

func (pr *Prober) shared(path string) *probe {
	pr.mu.Lock()
	defer pr.mu.Unlock()
	if p := pr.latest[path]; p != nil && !p.stale() {
		return p
	}
	p := &probe{done: make(chan struct{})}
	pr.latest[path] = p
	// Detached, or a caller who hangs up could fail the kubelet's probe.
	go func() {
		p.status, p.refusal = pr.ask(path)
		p.at = time.Now()
		close(p.done)
	}()
	return p
}

func (pr *Prober) ask(path string) (int, *Refusal) {
	ctx, cancel := context.WithTimeout(context.Background(), pr.timeout)
	defer cancel()
	request := &http.Request{
		Method: http.MethodGet,
		URL:    &url.URL{Scheme: pr.base.Scheme, Host: pr.base.Host, Path: strings.TrimSuffix(pr.base.Path, "/") + path, RawQuery: pr.base.RawQuery},
		Header: http.Header{"User-Agent": {"rbacgate-probe"}},
	}
	maps.Copy(request.Header, pr.header)
	response, err := pr.client.Do(request.WithContext(ctx))
	if refused, ok := errors.AsType[*Refusal](err); ok {
		return 0, refused
	}
	if err != nil {
		return 0, UpstreamFailed(errors.Unwrap(err)) // without the URL, whose query may be secret
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode < http.StatusOK {
		return 0, UpstreamFailed(fmt.Errorf("status %d for a probe", response.StatusCode))
	}
	_, _ = io.CopyN(io.Discard, response.Body, maxProbeDrain)
	return response.StatusCode, nil
}
