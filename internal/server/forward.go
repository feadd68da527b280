package server

import (
	"cmp"
	"net/http"
	"net/http/httputil"
	"strings"

	"github.com/rbacgate/rbacgate/internal/guard"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/route"
)

// forwarder is the binary's handler: it answers what the guard.Gate of one listener lets through.
type forwarder struct {
	*process
	upstream *upstream
	headers  headerFilter
}

func (f *forwarder) handle(x *guard.Exchange) {
	switch x.Route.Target {
	case route.ToMetrics:
		f.ownMetrics.ServeHTTP(x.Writer(), x.Request)
	case route.ToLiveness:
		x.Say(http.StatusOK, "ok")
	case route.ToReadiness:
		if err := f.Identity.Ready(); err != nil {
			x.Refuse(guard.NotReady("not ready; the gate's log says why", err))
		} else {
			x.Say(http.StatusOK, "ok")
		}
	case route.ToUpstream:
		f.forward(x)
	}
}

// forwarding is one request on its way to the upstream.
type forwarding struct {
	*forwarder
	*guard.Exchange
	credential credential
	proxy      httputil.ReverseProxy
	// upload is set if an HTTP/1 body is forwarded.
	upload *upload
}

func (f *forwarder) forward(x *guard.Exchange) {
	if x.Route.Access == route.Authorized {
		if err := checkIdentity(f.Table.IdentityHeaders, x.Caller); err != nil {
			x.Refuse(guard.Invalid(http.StatusBadRequest, err))
			return
		}
	}
	credential, err := f.upstream.credentialFor(x.Route.Access, x.Request.Method)
	if err != nil {
		x.Refuse(noCredential(err))
		return
	}
	one := &forwarding{forwarder: f, Exchange: x, credential: credential}
	one.proxy = httputil.ReverseProxy{
		Rewrite:        one.rewrite,
		Transport:      one,
		ModifyResponse: one.inspect,
		ErrorHandler:   one.fail,
		BufferPool:     &f.smallBuffers,
		ErrorLog:       f.noLog,
	}
	request := x.Request
	if request.ProtoMajor == 1 && request.ContentLength != 0 {
		// ReverseProxy must never see an HTTP/1 body itself, since closing one waits for the caller.
		one.upload = newUpload(request, &f.smallBuffers)
		request = new(*request)
		request.Body, x.Last = one.upload, one.upload.end // last, since its deadline cancels the request
	}
	one.proxy.ServeHTTP(x.Writer(), request)
}

// rewrite runs after ReverseProxy has dropped the hop-by-hop headers, so what it
// sets cannot be named in Connection and lost.
func (f *forwarding) rewrite(r *httputil.ProxyRequest) {
	in, out := r.In, r.Out

	// ReverseProxy repairs queries; the upstream must get the one that was checked.
	out.URL.RawQuery = in.URL.RawQuery
	out.URL.User = nil // which would become an Authorization header
	r.SetURL(f.upstream.URL)
	out.Host = in.Host
	out.Trailer = nil
	if f.credential.kind == own {
		out.Method = http.MethodGet // Kubernetes authorizes HEAD as the verb head, which no role grants
	}
	if out.Body != nil {
		// Go 1.26's ReverseProxy makes Close do nothing. But only Close ends the transport's read
		// of a stream that the upstream has finished, and until then gRPC's status would be held back.
		out.Body = in.Body
	}

	guard.Strip(out.Header, f.headers.reserved, f.headers.pass)
	if protocol := out.Header.Get("Upgrade"); protocol != "" && (!isAllowedUpgrade(protocol) || f.credential.kind == own) {
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}

	// What an ingress in front of the gate said passes, as with kube-rbac-proxy.
	// Only the last address of X-Forwarded-For is the gate's word.
	for _, name := range [...]string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := in.Header[name]; values != nil && !route.IsOneOf(name, f.headers.reserved) {
			out.Header[name] = values
		}
	}
	forwardedFor := f.From
	if earlier := in.Header["X-Forwarded-For"]; len(earlier) > 0 {
		forwardedFor = strings.Join(earlier, ", ") + ", " + forwardedFor
	}
	f.headers.setForwarded(out.Header, forwardedFor, in.TLS == nil)

	if f.Route.Access != route.Authorized {
		return
	}
	if resource := f.Route.Resource; resource != nil && resource.Header != "" {
		for _, value := range in.Header.Values(resource.Header) {
			out.Header.Add(resource.Header, value)
		}
	}
	if headers := f.Table.IdentityHeaders; headers.Enabled {
		out.Header.Set(headers.User, f.Caller.GetName())
		out.Header.Set(headers.Groups, strings.Join(f.Caller.GetGroups(), headers.Separator))
	}
	if f.credential.token != "" {
		out.Header.Set("Authorization", "Bearer "+f.credential.token)
	}
}

func (f *forwarding) RoundTrip(out *http.Request) (*http.Response, error) {
	return f.upstream.transport(f.credential, out).RoundTrip(out)
}

func (f *forwarding) inspect(response *http.Response) error {
	for _, name := range [...]string{names.StageHeader, names.ReasonHeader, names.PermissionHeader} {
		delete(response.Header, name)
	}
	if f.upload != nil && response.StatusCode != http.StatusSwitchingProtocols {
		f.upload.keepOpen(f.Writer())
	}
	if _, declared := response.Header["Content-Type"]; !declared {
		f.Writer().Header()["Content-Type"] = nil // or net/http would guess one
	}
	if response.ContentLength > smallBuffer {
		f.proxy.BufferPool = &f.largeBuffers
	}
	if f.Request.Method == http.MethodHead && f.credential.kind == own {
		_ = response.Body.Close()
		response.Body = http.NoBody
	}
	return nil
}

func (f *forwarding) fail(_ http.ResponseWriter, _ *http.Request, err error) {
	f.Refuse(guard.UpstreamFailed(cmp.Or(f.Request.Context().Err(), err)))
}
