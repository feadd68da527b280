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
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/preset"
	"github.com/rbacgate/rbacgate/internal/shell"
)

// readerRole is the ClusterRole that our manifests ship for scrapers.
const readerRole = "rbacgate-metrics-reader"

// componentGroup is the API group that --authorize-presets-by=component asks about.
const componentGroup = "rbacgate.internal"

func readerPaths() []string { return []string{"/metrics", "/metrics/resources", "/metrics/slis"} }

// identity is who a gate is to the API server.
type identity struct {
	user   string
	groups []string
	// holder is whom to bind a role to, and subject the same as a flag of kubectl.
	holder, subject string
}

func accountIdentity(a kube.Account) identity {
	return identity{a.User(), []string{"system:serviceaccounts", "system:serviceaccounts:" + a.Namespace},
		a.User(), "--serviceaccount=" + a.Namespace + ":" + a.Name}
}

func nodeIdentity(node string) identity {
	return identity{names.GateUserPrefix + node, []string{names.GatesGroup}, names.GatesGroup, "--group=" + names.GatesGroup}
}

// lacks returns a resource that a gate must create and who is known not to be allowed to, or "".
// It asks once for all gates that share their bindings.
func (c *cluster) lacks(ctx context.Context, who identity) string {
	return c.lacking.get(who.holder, func() string { return c.askWhatLacks(ctx, who) })
}

func (c *cluster) askWhatLacks(ctx context.Context, who identity) string {
	for _, need := range [][2]string{
		{"authentication.k8s.io", "tokenreviews"}, {"authorization.k8s.io", "subjectaccessreviews"}, {"certificates.k8s.io", "certificatesigningrequests"},
	} {
		var review struct {
			Status struct{ Allowed bool } `json:"status"`
		}
		err := c.create(ctx, "/apis/authorization.k8s.io/v1/subjectaccessreviews", map[string]any{"spec": map[string]any{
			"user": who.user, "groups": append([]string{"system:authenticated"}, who.groups...),
			"resourceAttributes": map[string]string{"verb": "create", "group": need[0], "resource": need[1]},
		}}, &review)
		if err == nil && !review.Status.Allowed {
			return need[1]
		}
	}
	return ""
}

// missingRights explains a node's gate that lacks what our manifests give it, or returns nil.
func (c *Checker) missingRights(ctx context.Context, t target) *failure {
	if t.gate == nil {
		return nil
	}
	resource := c.cluster.lacks(ctx, t.identity)
	if resource == "" {
		return nil
	}
	return &failure{cause: t.identity.user + " may not create " + resource, advice: "apply the manifest that you installed again, or upgrade the chart, to restore its binding",
		commands: []string{c.kubectl("apply", "--filename=MANIFEST")}}
}

func (c *Checker) unauthorized(ctx context.Context, t target, answer reply) *failure {
	if answer.status != http.StatusForbidden {
		return c.undecided(ctx, t, authorization, answer)
	}
	// Never the user that the gate names, which could be its own.
	user := cmp.Or(c.credential.user, "USER")
	subject := "--user=" + user
	if account := c.credential.account; account.Name != "" {
		subject = accountIdentity(account).subject
	}
	path, namespace := answer.permission.Get("path"), answer.permission.Get("namespace")

	f := &failure{authorization, answer.String(), "grant it; a gate remembers a denial for --unauthorized-cache-ttl (10s)", nil}
	// A gate could name any permission here, so only those of the URL are offered ready to run.
	switch {
	case (path == t.url.Path || path == "/metrics") && !strings.ContainsAny(path, "*,"):
		f.commands = c.grant(ctx, path, user, subject)
		if authz.GrantedToAll(path) {
			f.advice = "kubectl auth can-i says yes, but only because Kubernetes lets every account get this path of its own API, " +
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
