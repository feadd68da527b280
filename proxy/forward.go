package proxy

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"

	"github.com/rbacgate/rbacgate/internal/direct"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/route"
)

// forwarding is one request on its way to the upstream.
type forwarding struct {
	*exchange
	credential credential
	failure    *refusal
	stopWatch  func() bool
}

func (g *gate) forward(x *exchange) *refusal {
	f := &forwarding{exchange: x}
	var err error
	if f.credential, err = g.upstream.credentialFor(x.route.Access, x.request.Method); err != nil {
		return noCredential(err)
	}
	defer func() {
		if f.stopWatch != nil {
			f.stopWatch()
		}
	}()
	proxy := httputil.ReverseProxy{
		Rewrite:        f.rewrite,
		Transport:      f,
		ModifyResponse: f.inspect,
		ErrorHandler:   f.fail,
		BufferPool:     &g.buffers,
		ErrorLog:       g.errorLog,
	}
	proxy.ServeHTTP(&x.reply, x.request)
	return f.failure
}

// rewrite runs after ReverseProxy has dropped the hop-by-hop headers, so what it
// sets cannot be named in Connection and lost.
func (f *forwarding) rewrite(r *httputil.ProxyRequest) {
	g, in, out := f.gate, r.In, r.Out

	// ReverseProxy repairs queries; the upstream must get the one that was checked.
	out.URL.RawQuery = in.URL.RawQuery
	out.URL.User = nil // which would become an Authorization header
	r.SetURL(g.upstream.URL)
	out.Host = in.Host
	out.Trailer = nil
	if in.ProtoMajor == 2 && out.Body != nil {
		// ReverseProxy makes Close do nothing, since it can block on HTTP/1. But only
		// Close ends the transport's read of a stream that the upstream has finished,
		// and until then gRPC's status would be held back.
		out.Body = struct {
			io.Reader
			io.Closer
		}{out.Body, in.Body}
	} else if out.Body != nil {
		f.upload = newUpload(in, &g.buffers)
		out.Body = f.upload
	}

	g.reserved.strip(out.Header)
	if protocol := out.Header.Get("Upgrade"); protocol != "" && (!isAllowedUpgrade(protocol) || f.credential.kind == own) {
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}

	// What an ingress in front of the gate said passes, as with kube-rbac-proxy.
	// Only the last address of X-Forwarded-For is the gate's word.
	for _, name := range [...]string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := in.Header[name]; values != nil {
			out.Header[name] = values
		}
	}
	forwardedFor := f.conn.Host()
	if earlier := in.Header["X-Forwarded-For"]; len(earlier) > 0 {
		forwardedFor = strings.Join(earlier, ", ") + ", " + forwardedFor
	}
	out.Header["X-Forwarded-For"] = []string{forwardedFor}

	if f.route.Access != route.Authorized {
		return
	}
	if resource := f.route.Resource; resource != nil && resource.Header != "" {
		for _, value := range in.Header.Values(resource.Header) {
			out.Header.Add(resource.Header, value)
		}
	}
	if headers := g.Table.IdentityHeaders; headers.Enabled {
		out.Header.Set(headers.User, f.caller.GetName())
		out.Header.Set(headers.Groups, strings.Join(f.caller.GetGroups(), headers.Separator))
	}
	if f.credential.token != "" {
		out.Header.Set("Authorization", "Bearer "+f.credential.token)
	}
}

func (f *forwarding) RoundTrip(out *http.Request) (*http.Response, error) {
	return f.gate.upstream.transport(f.credential, trafficOf(out)).RoundTrip(out)
}

func (f *forwarding) inspect(response *http.Response) error {
	delete(response.Header, names.StageHeader)
	if f.upload != nil && response.StatusCode != http.StatusSwitchingProtocols {
		f.upload.outlast(&f.reply)
	}
	contentType, declared := response.Header["Content-Type"]
	if !declared {
		f.reply.Header()["Content-Type"] = nil // or net/http would guess one
	}
	body, isDirect := response.Body.(*direct.Body)
	switch {
	case declared && strings.Contains(strings.ToLower(contentType[0]), eventStream):
		// It has no end to wait for at shutdown, and its client reconnects.
		anyBody := response.Body
		interrupt := func() { _ = anyBody.Close() }
		if isDirect {
			interrupt = body.Interrupt
		}
		f.stopWatch = context.AfterFunc(f.gate.stopping, interrupt)
	case isDirect:
		// ReverseProxy would flush a reply of unknown length after every read.
		// Flushing before every wait delays nothing, and sends a page in a few writes.
		response.ContentLength = max(0, response.ContentLength)
		// Handing the headers over as they are spares it parsing and copying them.
		maps.Copy(f.reply.Header(), response.Header)
		response.Header = nil
		if f.request.ProtoMajor == 1 {
			f.reply.hold(f.conn)
		}
		body.BeforeWait(f.reply.passOn)
	}
	return nil
}

func (f *forwarding) fail(_ http.ResponseWriter, _ *http.Request, err error) {
	f.failure = upstreamFailed(err)
}

const copyBufferSize = 32 << 10

// bufferPool is ReverseProxy's BufferPool.
type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*[copyBufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, copyBufferSize)
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[copyBufferSize]byte)(buffer)) }
