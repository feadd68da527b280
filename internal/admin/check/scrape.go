package check

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/shell"
	"github.com/rbacgate/rbacgate/internal/version"
)

// maxMessage bounds how much of a refusal's body is kept.
const maxMessage = 1 << 10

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
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, t.url.String(), http.NoBody)
	if err != nil {
		return reply{}, err
	}
	request.Header.Set("User-Agent", "rbacgate-check/"+version.String())
	if as.token != "" {
		request.Header.Set("Authorization", "Bearer "+as.token)
	}
	transport := &http.Transport{TLSClientConfig: t.tlsConfig(), DisableKeepAlives: true}
	if as.certificate != nil {
		transport.TLSClientConfig.Certificates = []tls.Certificate{*as.certificate}
	}

	start := time.Now()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = response.Body.Close() }()
	head, broken := io.ReadAll(io.LimitReader(response.Body, maxMessage))
	var rest int64
	if broken == nil {
		rest, broken = io.Copy(io.Discard, response.Body)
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
	case answer.stage == "request" || answer.stage == "route":
		return &failure{upstream, "the gate does not forward this URL: " + answer.String(),
			"ask for a path that it serves; given the gate's flags, this lists them", []string{shell.Join("rbacgate", "validate", "FLAGS")}}
	case answer.stage == "" && (answer.status == http.StatusUnauthorized || answer.status == http.StatusForbidden):
		return c.notAGate(t, authentication, fmt.Sprintf("the server answers %d without the header %s", answer.status, names.StageHeader))
	case answer.stage != "authentication":
		r.passed[authentication] = "not needed: anyone may ask for this path"
		r.passed[authorization] = "not needed"
		return c.judgeUpstream(ctx, t, answer, r)
	case c.credential.description == "":
		return c.tryServiceAccount("no credential: there is no client certificate in a kubeconfig, and a kubeconfig's token is never sent to a gate")
	}

	answer, err = c.fetch(ctx, t, c.credential)
	if errors.Is(err, context.DeadlineExceeded) {
		return &failure{upstream, fmt.Sprintf("no reply within %s, though the gate answers a request with no credential", c.timeout),
			"the upstream hangs or, if --timeout is below the gate's 9s for reviews, perhaps the API server; the gate's log says which", []string{c.logs(t)}}
	}
	if err != nil {
		return c.seeLog(t, upstream, "no reply: "+err.Error(), "why it dropped the connection")
	}
	if answer.stage == "authentication" {
		return c.unauthenticated(ctx, t, answer)
	}
	r.passed[authentication] = "the gate accepts " + c.credential.description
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

func (c *Checker) tryServiceAccount(cause string) *failure {
	again := c.given
	again.ServiceAccount, again.TokenFile = "NAMESPACE/NAME", ""
	return &failure{authentication, cause, "check as your scraper's service account", []string{again.commandLine()}}
}

func (c *Checker) unauthenticated(ctx context.Context, t target, answer reply) *failure {
	if answer.status == http.StatusTooManyRequests {
		return &failure{authentication, answer.String(), "stop whoever sends the gate unknown tokens; its log has their addresses", []string{c.logs(t)}}
	}
	if answer.status != http.StatusUnauthorized {
		return c.undecided(ctx, t, authentication, answer)
	}
	cause := fmt.Sprintf("the gate rejects %s: %s", c.credential.description, answer)
	switch {
	case c.credential.certificate != nil:
		return c.tryServiceAccount(cause + "; it takes only unexpired certificates under its --client-ca-file")
	case c.given.TokenFile != "":
		return &failure{authentication, cause,
			"get a fresh token from the gate's cluster; if the gate has --auth-token-audiences, add one of them as --audience",
			[]string{c.kubectl("create", "token", "NAME", "--namespace=NAMESPACE") + " > " + shell.Join(c.given.TokenFile)}}
	}
	account := c.credential.account
	again := c.given
	again.ServiceAccount, again.TokenFile = "", "token"
	return &failure{authentication, cause + "; it belongs to another cluster, or wants another audience",
		"use a token for one of the gate's --auth-token-audiences",
		[]string{c.kubectl("create", "token", account.Name, "--namespace="+account.Namespace, "--audience=AUDIENCE") + " > token", again.commandLine()}}
}

// undecided explains a gate that could not get an answer from the API server.
func (c *Checker) undecided(ctx context.Context, t target, s step, answer reply) *failure {
	cause := "the gate could not decide: " + answer.String()
	switch answer.reason {
	case names.ReasonAPIServerUnavailable:
		return &failure{s, cause + "; the API server does not answer it",
			"bring the API server back, or open the way to it from the gate; --outage-grace carries known callers through such an outage",
			[]string{c.kubectl("get", "--raw=/readyz?verbose"), c.logs(t)}}
	case names.ReasonGateForbidden:
		if f := cmp.Or(c.missingBinding(ctx, c.cluster.sidecarsOf(ctx, t.service)), c.missingRights(ctx, t)); f != nil {
			return f.at(s, cause)
		}
		return &failure{s, cause, "let the gate's own user, which its log names, create tokenreviews and subjectaccessreviews",
			[]string{c.kubectl("create", "clusterrolebinding", "BINDING", "--clusterrole=system:auth-delegator", "--serviceaccount=NAMESPACE:NAME")}}
	}
	if f := c.stuckRequest(ctx, t, s, cause); f != nil {
		return f
	}
	if answer.reason == names.ReasonGateUnauthorized {
		return &failure{s, cause + "; the API server refuses the gate's own credential",
			"it has expired, or is of an earlier cluster CA; in a static pod, run rbacgate install again, and elsewhere replace it", []string{c.logs(t)}}
	}
	return &failure{s, cause,
		"the gate must reach the API server, and may need the right to create tokenreviews and subjectaccessreviews; its log says which",
		[]string{c.logs(t)}}
}

func (c *Checker) judgeUpstream(ctx context.Context, t target, answer reply, r *report) *failure {
	switch {
	case answer.reason == names.ReasonInternalError:
		return c.seeLog(t, upstream, "the gate itself failed: "+answer.String(), "what went wrong inside it")
	case answer.reason == names.ReasonUpstreamTimeout:
		return &failure{upstream, answer.String(), "see why the upstream is slow, or raise the gate's --upstream-timeout", []string{c.upstreamLogs(t)}}
	case answer.stage != "" && answer.status == http.StatusServiceUnavailable:
		if f := c.stuckRequest(ctx, t, upstream, answer.String()); f != nil {
			return f
		}
		return c.seeLog(t, upstream, answer.String(), "why it is not ready")
	case answer.stage != "" && answer.status >= http.StatusBadRequest:
		return &failure{upstream, answer.String(),
			"start the upstream, or correct the gate's --upstream flags; its log has the error", []string{c.logs(t)}}
	case answer.status >= http.StatusBadRequest && (t.preset == "kube-scheduler" || t.gate == nil) && (t.url.Path == "/livez" || t.url.Path == "/readyz"):
		again := c.given
		again.URL = t.url.JoinPath("../healthz").String()
		return &failure{upstream, "the upstream itself answers " + answer.String(),
			"before Kubernetes 1.31 the scheduler has only /healthz; of any other upstream, see its log", []string{again.commandLine(), c.upstreamLogs(t)}}
	case answer.status == http.StatusUnauthorized || answer.status == http.StatusForbidden:
		return c.refusedByUpstream(ctx, t, answer)
	case answer.status >= http.StatusMultipleChoices:
		return &failure{upstream, "the upstream itself answers " + answer.String(),
			"the gate is fine; correct the path, or see the upstream's log", []string{c.upstreamLogs(t)}}
	case answer.broken != nil:
		return c.seeLog(t, upstream, fmt.Sprintf("the reply broke off after %d bytes: %v", answer.size, answer.broken), "why the reply broke off")
	}
	r.passed[upstream] = fmt.Sprintf("%d, %d bytes in %s", answer.status, answer.size, answer.took.Round(time.Millisecond))
	return nil
}

func (c *Checker) upstreamLogs(t target) string {
	if t.gate == nil || t.isLocal() {
		return c.logs(t)
	}
	selector := "component=" + t.preset
	if t.preset == kubeProxy {
		selector = "k8s-app=kube-proxy"
	}
	return c.kubectl("logs", "--namespace=kube-system", "--selector="+selector, "--prefix", "--tail=20")
}
