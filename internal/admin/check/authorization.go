package check

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/rbacgate/rbacgate/authz"
	"github.com/rbacgate/rbacgate/internal/admin/shell"
	"github.com/rbacgate/rbacgate/internal/config/preset"
)

// readerRole is the ClusterRole that our manifests ship for scrapers.
const readerRole = "rbacgate-metrics-reader"

// componentGroup is the API group that --authorize-presets-by=component asks about.
const componentGroup = "rbacgate.internal"

func readerPaths() []string { return []string{"/metrics", "/metrics/resources", "/metrics/slis"} }

func (c *Checker) unauthorized(ctx context.Context, t target, answer reply) *failure {
	if answer.status != http.StatusForbidden {
		return c.undecided(ctx, t, authorization, answer)
	}
	// Never the user that the gate names, which could be its own.
	user := cmp.Or(t.credential.user, "USER")
	subject := "--user=" + user
	if account := t.credential.account; account.Name != "" {
		subject = accountIdentity(account).subject
	}
	path, namespace := answer.permission.Get("path"), answer.permission.Get("namespace")

	f := &failure{authorization, answer.String(), "grant it; a gate remembers a denial for --unauthorized-cache-ttl (10s)", nil}
	// A gate could name any permission here, so only those of the URL are offered ready to run.
	switch {
	case (path == t.url.Path || path == "/metrics") && !strings.ContainsAny(path, "*,"):
		f.commands = c.grant(ctx, path, user, subject)
		if authz.GrantedToAll(path) {
			f.advice = "if kubectl auth can-i says yes, that is because clusters let every account get this path of their own API, " +
				"and a gate does not count that; " + f.advice
		}
	case answer.permission.Get("group") == componentGroup && answer.permission.Get("resource") == "components" && namespace == "":
		name := t.component(answer.permission.Get("name"))
		f.advice = "grant the metrics of " + name + " alone; a gate remembers a denial for --unauthorized-cache-ttl (10s)"
		f.commands = c.grantComponent(ctx, name, user, subject)
	case isLabel(namespace):
		f.advice = "in the namespace " + namespace + " alone, bind a role that has the permission named above"
		f.commands = []string{c.kubectl("create", "rolebinding", "BINDING", "--namespace="+namespace, "--role=ROLE", subject)}
	default:
		f.advice = "bind a role that has the permission named above"
		f.commands = []string{c.kubectl("create", "clusterrolebinding", "BINDING", "--clusterrole=ROLE", subject)}
	}
	return f
}

// grant returns the commands that let subject, a kubectl flag for holder, get path.
func (c *Checker) grant(ctx context.Context, path, holder, subject string) []string {
	role, paths := readerRole, readerPaths()
	if !slices.Contains(paths, path) {
		role, paths = "rbacgate-get"+asName(path), []string{path}
	}
	var commands []string
	if !c.hasRole(ctx, role) {
		commands = append(commands, c.kubectl("create", "clusterrole", role, "--verb=get", "--non-resource-url="+strings.Join(paths, ",")))
	}
	return append(commands, c.bind(role, holder, subject))
}

// component returns the name that a grant for the target needs. The gate's word
// for it counts only if the URL bears it out.
func (t target) component(claimed string) string {
	p, _ := preset.Named(claimed)
	switch {
	case t.url.Path == preset.GatePath:
		return "rbacgate"
	case t.preset != "":
		return t.preset
	case claimed == "rbacgate", claimed == preset.Local+"-"+t.url.Port(), p.Name != "" && strconv.Itoa(p.Port) == t.url.Port():
		return claimed
	}
	return "COMPONENT"
}

// grantComponent is grant for the metrics of one component. `kubectl create clusterrole`
// refuses a resource that the API server does not serve, so the role is written out.
func (c *Checker) grantComponent(ctx context.Context, name, holder, subject string) (commands []string) {
	role := "rbacgate-metrics:" + name
	if !c.hasRole(ctx, role) {
		manifest := fmt.Sprintf(`{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"ClusterRole","metadata":{"name":%q},`+
			`"rules":[{"apiGroups":[%q],"resources":["components/metrics"],"resourceNames":[%q],"verbs":["get"]}]}`, role, componentGroup, name)
		commands = []string{shell.Join("echo", manifest) + " | " + c.kubectl("create", "--filename=-")}
	}
	return append(commands, c.bind(role, holder, subject))
}

func (c *Checker) hasRole(ctx context.Context, role string) bool {
	return c.cluster != nil && c.cluster.find(ctx, "/apis/rbac.authorization.k8s.io/v1/clusterroles/"+url.PathEscape(role)) == nil
}

func (c *Checker) bind(role, holder, subject string) string {
	return c.kubectl("create", "clusterrolebinding", role+":"+asName(holder), "--clusterrole="+role, subject)
}

// asName replaces the only two characters that an RBAC name may not hold.
func asName(text string) string { return strings.NewReplacer("/", ":", "%", "_").Replace(text) }
