package check

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/rbacgate/rbacgate/internal/names"
)

// noMetrics is no failure in a sidecar that was only found, since it may guard any kind of program.
const noMetrics = "not tested: it has no /metrics; give the URL of a path that it has"

func (c *Checker) judgeUpstream(ctx context.Context, t target, answer reply, r *report) *failure {
	switch {
	case t.isSidecar() && answer.status == http.StatusNotFound:
		r.skipped = noMetrics
		return nil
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

// refusedByUpstream explains an upstream that authorizes again, and sees the gate instead of the caller.
func (c *Checker) refusedByUpstream(ctx context.Context, t target, answer reply) *failure {
	const cause = "the upstream refuses the gate itself"
	if t.isLocal() {
		return &failure{upstream, cause + ": " + answer.String(),
			"a local preset sends no credential; let that endpoint answer on loopback without one", []string{whoListens(t.url.Port())}}
	}
	who := t.identity
	// Kubernetes components name the user, which tells a gate's own identity from any other.
	if t.gate == nil && strings.Contains(answer.message, names.GateUserPrefix) {
		who = nodeIdentity("")
	}
	if answer.status == http.StatusForbidden && who.holder != "" && slices.Contains(readerPaths(), t.url.Path) {
		return &failure{upstream, cause + ": 403, since " + who.holder + " may not get " + t.url.Path,
			"give gates that right back", c.grant(ctx, t.url.Path, who.holder, who.subject)}
	}
	return &failure{upstream, cause + ": " + answer.String(),
		"give the gate a credential for it (--upstream-credential=self or --upstream-client-cert-file), and that identity the right to get " + t.url.Path,
		[]string{c.upstreamLogs(t)}}
}
