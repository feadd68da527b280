package check

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/rbacgate/rbacgate/internal/admin/shell"
	"github.com/rbacgate/rbacgate/internal/names"
)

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
	cause := fmt.Sprintf("the gate rejects %s: %s", t.credential.description, answer)
	switch {
	case t.credential.ofMonitors:
		return c.rejectsMonitors(ctx, t).at(authentication, cause)
	case t.credential.certificate != nil:
		return c.tryServiceAccount(cause + "; it takes only unexpired certificates under its --client-ca-file")
	case c.given.TokenFile != "":
		return &failure{authentication, cause,
			"get a fresh token from the gate's cluster; if the gate has --auth-token-audiences, add one of them as --audience",
			[]string{c.kubectl("create", "token", "NAME", "--namespace=NAMESPACE") + " > " + shell.Join(c.given.TokenFile)}}
	}
	account := t.credential.account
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
	case names.ReasonThrottled:
		return &failure{s, cause + "; it is at its limit of reviews",
			"see in its log whether reviews fail, or who floods it; raise its --kube-api-qps if it has one", []string{c.logs(t)}}
	case names.ReasonGateForbidden:
		if f := cmp.Or(c.missingBinding(ctx, c.cluster.sidecarsOf(ctx, t)), c.missingRights(ctx, t)); f != nil {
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
