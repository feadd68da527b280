package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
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

// prober answers probes with the status of a request of its own, which callers share.
type prober struct {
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
	refusal *refusal
	at      time.Time
}

// newProber takes a transport whose errors may be refusals. A timeout of zero means probeTimeout.
func newProber(base *url.URL, transport http.RoundTripper, header http.Header, timeout time.Duration) *prober {
	return &prober{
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

func (pr *prober) answer(x *exchange) *refusal {
	p := pr.shared(x.route.Path.String())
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

func (pr *prober) shared(path string) *probe {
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

func (pr *prober) ask(path string) (int, *refusal) {
	ctx, cancel := context.WithTimeout(context.Background(), pr.timeout)
	defer cancel()
	request := &http.Request{
		Method: http.MethodGet,
		URL:    &url.URL{Scheme: pr.base.Scheme, Host: pr.base.Host, Path: strings.TrimSuffix(pr.base.Path, "/") + path, RawQuery: pr.base.RawQuery},
		Header: http.Header{"User-Agent": {"rbacgate-probe"}},
	}
	maps.Copy(request.Header, pr.header)
	response, err := pr.client.Do(request.WithContext(ctx))
	if refused, ok := errors.AsType[*refusal](err); ok {
		return 0, refused
	}
	if err != nil {
		return 0, upstreamFailed(errors.Unwrap(err)) // without the URL, whose query may be secret
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode < http.StatusOK {
		return 0, upstreamFailed(fmt.Errorf("status %d for a probe", response.StatusCode))
	}
	_, _ = io.CopyN(io.Discard, response.Body, maxProbeDrain)
	return response.StatusCode, nil
}

// inProcess is the transport of probes to a handler. It keeps no body.
type inProcess struct{ http.Handler }

func (h inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	served := r.Clone(r.Context())
	if r.URL.Scheme == "https" { // to which the handler has redirected
		served.TLS = &tls.ConnectionState{}
	}
	served.URL.Scheme, served.URL.Host, served.Host, served.Body = "", "", r.URL.Host, http.NoBody
	served.RequestURI, served.Proto, served.ProtoMajor, served.ProtoMinor = served.URL.RequestURI(), "HTTP/1.1", 1, 1
	w := &reply{ResponseWriter: headersOnly{}}
	done := make(chan *refusal, 1)
	go func() {
		defer close(done)
		defer func() {
			if value := recover(); value != nil {
				done <- panicked(value)
			}
		}()
		h.ServeHTTP(w, served)
	}()
	select {
	case <-r.Context().Done(): // which the handler may ignore
		return nil, r.Context().Err()
	case refused := <-done:
		if refused != nil {
			return nil, refused
		}
	}
	_ = w.begin(http.StatusOK)
	return &http.Response{StatusCode: w.status, Header: w.Header(), Body: http.NoBody, Request: r}, nil
}

type headersOnly http.Header

func (h headersOnly) Header() http.Header       { return http.Header(h) }
func (headersOnly) WriteHeader(int)             {}
func (headersOnly) Write(p []byte) (int, error) { return len(p), nil }
