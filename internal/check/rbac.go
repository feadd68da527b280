package check

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/names"
)

// readerRole is the ClusterRole that our manifests ship for scrapers.
const readerRole = "rbacgate-metrics-reader"

func readerPaths() []string { return []string{"/metrics", "/metrics/resources", "/metrics/slis"} }

func parseAccountUser(user string) serviceAccount {
	rest, ok := strings.CutPrefix(user, "system:serviceaccount:")
	if !ok {
		return serviceAccount{}
	}
	namespace, name, _ := strings.Cut(rest, ":")
	return serviceAccount{namespace, name}
}

func (c *Checker) unauthorized(ctx context.Context, t target, answer reply) *failure {
	if answer.status != http.StatusForbidden {
		return c.undecided(ctx, t, authorization, answer)
	}
	var path string
	_, notAPath := fmt.Sscanf(answer.message, "forbidden: user %q cannot get path %q", new(string), &path)
	// Never the user that the gate names, which could be its own.
	user := cmp.Or(c.credential.user, "USER")
	subject := "--user=" + user
	if account := parseAccountUser(user); account.name != "" {
		subject = "--serviceaccount=" + account.namespace + ":" + account.name
	}

	f := &failure{authorization, answer.String(), "grant it; a gate remembers a denial for --unauthorized-cache-ttl (10s)", nil}
	// A gate could name any permission here, so only those of the URL are offered ready to run.
	if notAPath != nil || (path != t.url.Path && path != "/metrics") || strings.ContainsAny(path, "*,") {
		f.advice = "bind a role that has the permission named above"
		f.commands = []string{c.kubectl("create", "clusterrolebinding", "BINDING", "--clusterrole=ROLE", subject)}
		return f
	}
	f.commands = c.grant(ctx, path, user, subject)
	return f
}

// grant returns the commands that let subject, a kubectl flag for holder, get path.
func (c *Checker) grant(ctx context.Context, path, holder, subject string) []string {
	// RBAC names may hold anything but these two.
	asName := strings.NewReplacer("/", ":", "%", "_").Replace
	role, paths := readerRole, readerPaths()
	if !slices.Contains(paths, path) {
		role, paths = "rbacgate-get"+asName(path), []string{path}
	}
	var commands []string
	if c.cluster == nil || c.cluster.get(ctx, "/apis/rbac.authorization.k8s.io/v1/clusterroles/"+url.PathEscape(role), nil) != nil {
		commands = append(commands, c.kubectl("create", "clusterrole", role, "--verb=get", "--non-resource-url="+strings.Join(paths, ",")))
	}
	return append(commands, c.kubectl("create", "clusterrolebinding", role+":"+asName(holder), "--clusterrole="+role, subject))
}

// refusedByUpstream explains an upstream that authorizes again, and sees the gate instead of the caller.
func (c *Checker) refusedByUpstream(ctx context.Context, t target, answer reply) *failure {
	const cause = "the upstream refuses the gate itself"
	// Kubernetes components name the user, which tells a gate's own identity from any other.
	if answer.status == http.StatusForbidden && strings.Contains(answer.message, names.GateUserPrefix) && slices.Contains(readerPaths(), t.url.Path) {
		return &failure{upstream, cause + ": 403, since group " + names.GatesGroup + " may not get " + t.url.Path,
			"give gates that right back", c.grant(ctx, t.url.Path, names.GatesGroup, "--group="+names.GatesGroup)}
	}
	return &failure{upstream, cause + ": " + answer.String(),
		"give the gate a credential for it (--upstream-credential=self or --upstream-client-cert-file), and that identity the right to get " + t.url.Path,
		[]string{c.upstreamLogs(t)}}
}
