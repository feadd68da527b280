package check

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/rbacgate/rbacgate/internal/admin/shell"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/version"
)

const (
	// maxMessage bounds how much of a refusal's body is kept.
	maxMessage = 1 << 10
	maxHeaders = 64 << 10
)

// reply is what came back from one request.
type reply struct {
	status int
	stage  string // where the gate stopped the request; "" if the reply is the upstream's
	// reason and permission are the gate's headers.
	reason     string
	permission url.Values
	message    string // the first line of the body
	size       int64
	broken     error // why the body did not arrive whole
	took       time.Duration
}

func (r reply) String() string {
	if r.message == "" {
		return fmt.Sprintf("%d %s", r.status, http.StatusText(r.status))
	}
	return fmt.Sprintf("%d %s", r.status, r.message)
}

// fetch sends one GET. It verifies the server afresh, and follows no redirect and no proxy.
func (c *Checker) fetch(ctx context.Context, t target, as credential) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, c.given.Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, t.url.String(), http.NoBody)
	if err != nil {
		return reply{}, err
	}
	request.Header.Set("User-Agent", "rbacgate-check/"+version.String())
	if as.token != "" {
		request.Header.Set("Authorization", "Bearer "+as.token)
	}
	transport := &http.Transport{TLSClientConfig: t.tlsConfig(), DisableKeepAlives: true, MaxResponseHeaderBytes: maxHeaders}
	// net/http cannot end every wait: not after a 101, nor while TLS blocks on answering a key update.
	transport.DialContext = func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
	if as.certificate != nil {
		// As Prometheus does, whichever CAs the server names.
		transport.TLSClientConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return as.certificate, nil }
	}

	start := time.Now()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return reply{}, cmp.Or(ctx.Err(), err)
	}
	defer func() { _ = response.Body.Close() }()
	head, broken := io.ReadAll(io.LimitReader(response.Body, maxMessage))
	var rest int64
	if broken == nil {
		rest, broken = io.Copy(io.Discard, response.Body)
	}
	if broken != nil {
		broken = cmp.Or(ctx.Err(), broken)
	}
	message, _, _ := strings.Cut(string(head), "\n")
	permission, _ := url.ParseQuery(response.Header.Get(names.PermissionHeader))
	return reply{
		reason: response.Header.Get(names.ReasonHeader), permission: permission,
		status: response.StatusCode, stage: response.Header.Get(names.StageHeader), message: strings.TrimSpace(message),
		size: int64(len(head)) + rest, broken: broken, took: time.Since(start),
	}, nil
}

// scrape checks authentication, authorization and the upstream. It asks with no
// credential first, to learn whether this is a gate and whether it wants one.
func (c *Checker) scrape(ctx context.Context, t target, r *report) *failure {
	answer, err := c.fetch(ctx, t, credential{})
	switch {
	case errors.Is(err, context.DeadlineExceeded) && t.gate != nil && t.url.Path == t.metricsPath:
		return c.hangs(t) // it refuses this by itself, with no review and no upstream
	case err != nil:
		return c.seeLog(t, upstream, "no reply to a request with no credential: "+err.Error(), "whether it or its upstream does not answer")
	case t.isSidecar() && answer.status == http.StatusNotFound:
		r.skipped = noMetrics
		return nil
	case answer.stage == "request" || answer.stage == "route":
		return &failure{upstream, "the gate does not forward this URL: " + answer.String(),
			"ask for a path that it serves; given the gate's flags, this lists them", []string{shell.Join("rbacgate", "validate", "FLAGS")}}
	case answer.stage == "" && (answer.status == http.StatusUnauthorized || answer.status == http.StatusForbidden):
		return c.notAGate(t, authentication, fmt.Sprintf("the server answers %d without the header %s", answer.status, names.StageHeader))
	case answer.stage != "authentication":
		r.passed[authentication] = "not needed: anyone may ask for this path"
		r.passed[authorization] = "not needed"
		return c.judgeUpstream(ctx, t, answer, r)
	case t.credential.ofMonitors && c.monitors.fault != nil:
		return c.monitors.fault.at(authentication, "the monitors have no good certificate")
	case t.credential.description == "":
		return c.tryServiceAccount("no credential: there is no client certificate in a kubeconfig, and a kubeconfig's token is never sent to a gate")
	}

	answer, err = c.fetch(ctx, t, t.credential)
	if errors.Is(err, context.DeadlineExceeded) {
		return &failure{upstream, fmt.Sprintf("no reply within %s, though the gate answers a request with no credential", c.given.Timeout),
			"the upstream hangs or, if --timeout is below the gate's 9s for reviews, perhaps the API server; the gate's log says which", []string{c.logs(t)}}
	}
	if err != nil {
		return c.seeLog(t, upstream, "no reply: "+err.Error(), "why it dropped the connection")
	}
	if answer.stage == "authentication" {
		return c.unauthenticated(ctx, t, answer)
	}
	accepted := "the gate accepts " + t.credential.description
	if t.credential.ofMonitors && t.gate != nil {
		if f := c.notFollowing(ctx, t); f != nil {
			return f.at(authentication, accepted+", but would not learn of a revocation")
		}
	}
	r.passed[authentication] = accepted
	if answer.stage == "authorization" {
		return c.unauthorized(ctx, t, answer)
	}
	r.passed[authorization] = "allowed to get " + t.url.Path
	return c.judgeUpstream(ctx, t, answer, r)
}

// seeLog takes the question to look into, by which many failures are grouped.
func (c *Checker) seeLog(t target, s step, cause, question string) *failure {
	return &failure{s, cause, "see in the gate's log " + question, []string{c.logs(t)}}
}
