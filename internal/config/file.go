package config

import (
	"errors"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/authz"
	"github.com/rbacgate/rbacgate/internal/route"
)

// These name our config file. Its released keys keep their meaning for good.
const (
	fileAPIVersion = "rbacgate/v1"
	fileKind       = "Config"
)

// ErrUnseen is what ReadElsewhere returns for a file whose content it does not have.
var ErrUnseen = errors.New("the file is not at hand")

// compileFile adds the listeners of our file, or returns what kube-rbac-proxy's says.
func (c *compiler) compileFile() (authorization fileAuthorization) {
	data, err := c.readConfigFile()
	if errors.Is(err, ErrUnseen) {
		return authorization
	} else if err != nil {
		c.problems.Add("--config-file", c.File, err.Error(), "give a readable file")
		return authorization
	}
	node, err := parseYAML(data)
	if err != nil {
		c.problems.Add("--config-file", c.File, err.Error(),
			`write one YAML document that starts with "apiVersion: `+fileAPIVersion+`", or with "authorization:" as for kube-rbac-proxy`)
		return authorization
	}
	ours := isOurs(node)
	root := &value{source: &source{file: c.File, problems: c.problems, anyCase: !ours}, line: 1, node: node}
	if !ours {
		return c.compileAuthorizationFile(root)
	}
	c.compileOurFile(root)
	return authorization
}

// isOurs also claims a file that forgot its apiVersion, to say just that.
func isOurs(root *yaml.Node) bool {
	for pair := range slices.Chunk(root.Content, 2) {
		if strings.EqualFold(pair[0].Value, "apiVersion") || pair[0].Value == "listeners" {
			return true
		}
	}
	return false
}

func (c *compiler) compileOurFile(root *value) {
	file := root.mapping("apiVersion", "kind", "listeners")
	if version := file["apiVersion"].text(); version != fileAPIVersion {
		file["apiVersion"].fail(version, "not a version that this release reads", "write apiVersion: "+fileAPIVersion)
	}
	if kind := file["kind"].text(); kind != fileKind {
		file["kind"].fail(kind, "must be "+fileKind, "write kind: "+fileKind)
	}
	listeners := file["listeners"].list()
	if len(listeners) == 0 {
		file["listeners"].fail("", "has no listener", "add one with a name, an address, an upstream and routes")
	}
	for _, listener := range listeners {
		c.compileListener(listener)
	}
}

func (c *compiler) compileListener(v *value) {
	spec := v.mapping("name", "address", "upstream", "routes")
	listener := &route.Listener{Name: spec["name"].text()}
	if v.invalid {
		return
	}
	if len(validation.IsDNS1123Label(listener.Name)) > 0 {
		spec["name"].fail(listener.Name, "is missing, or not a DNS label", "use lower-case letters, digits and hyphens")
	}
	if address := spec["address"].text(); !spec["address"].invalid {
		listener.Addresses = c.addresses(spec["address"], address)
	}
	listener.Upstream = c.compileFileUpstream(spec["upstream"])

	routes, claimed := spec["routes"].list(), map[string]bool{}
	if len(routes) == 0 {
		spec["routes"].fail("", "has no route", "add one, such as - path: /metrics")
	}
	for _, item := range routes {
		for _, r := range c.compileRoute(item) {
			if listener.Upstream.OwnCredential && r.Access == route.Authorized && (writes(r.Methods) || r.Path == route.Prefix("/")) {
				item.fail(r.Path.String(), "the gate lends its own credential only for GET and HEAD on listed paths", "list the paths and leave methods out, or remove upstream.credential")
			}
			for _, method := range slices.Compact(slices.Sorted(slices.Values(r.Methods))) {
				if claimed[method+" "+r.Path.String()] {
					item.fail(r.Path.String(), "an earlier route or rule has this path for "+method, "keep one for each path and method")
				}
				claimed[method+" "+r.Path.String()] = true
			}
			listener.Routes = append(listener.Routes, r)
		}
	}
	slices.SortStableFunc(listener.Routes, func(a, b *route.Route) int { return a.Path.Compare(b.Path) })
	c.add(v, listener)
}

func (c *compiler) compileFileUpstream(v *value) *route.Upstream {
	fields := v.mapping("url", "caFile", "insecureSkipVerify", "clientCertFile", "clientKeyFile", "credential", "h2c")
	// As in a kubeconfig, a relative path starts at the file that has it.
	path := func(key string) string {
		text := fields[key].text()
		if text == "" || text[0] == '/' || filepath.IsAbs(text) { // validate runs on Windows too
			return text
		}
		return filepath.Join(filepath.Dir(v.file), text)
	}
	spec := Upstream{
		URL: fields["url"].text(), CAFile: path("caFile"), InsecureSkipVerify: fields["insecureSkipVerify"].boolean(),
		ClientCertFile: path("clientCertFile"), ClientKeyFile: path("clientKeyFile"),
		Credential: fields["credential"].text(), H2C: fields["h2c"].boolean(),
	}
	return c.compileUpstream(spec, func(key string) *value { return fields[key] })
}

// compileRoute returns one route, or one for each of its rules.
func (c *compiler) compileRoute(v *value) []*route.Route {
	spec := v.mapping("path", "methods", "access", "resource", "rules", "alwaysAllow")
	r := &route.Route{Path: compilePath(spec["path"]), Methods: compileMethods(spec["methods"])}
	switch access := spec["access"].text(); access {
	case "", "authorized":
		if r.Rules = compileAlwaysAllow(spec["alwaysAllow"]); spec["rules"].given() {
			return c.compileRules(*r, spec)
		}
		r.Resource = compileResource(spec["resource"])
		return []*route.Route{r}
	case "probe":
		r.Access = route.Probe
		if writes(r.Methods) || !r.Path.IsExact() {
			v.fail(r.Path.String(), "a probe is one exact path, for GET and HEAD", "list each path and leave methods out")
		}
	case "public":
		r.Access = route.Public
	default:
		spec["access"].fail(access, "unknown access", "use authorized, probe or public")
		return nil
	}
	for _, field := range []*value{spec["resource"], spec["rules"], spec["alwaysAllow"]} {
		if field.given() {
			field.fail("", "a "+r.Access.String()+" route checks nobody", "remove this key, or remove access")
		}
	}
	return []*route.Route{r}
}

func compilePath(v *value) route.Pattern {
	text := v.text()
	pattern, err := route.ParsePattern(text)
	if err != nil {
		v.fail(text, err.Error(), "write a plain path like /metrics, or a prefix like /debug/**")
	}
	return pattern
}

func compileMethods(v *value) []string {
	if !v.given() {
		return readMethods()
	}
	methods := listedMethods(v)
	if len(methods) == 0 {
		v.fail("", "is empty", "list the methods, or leave the key out for GET and HEAD")
	}
	return methods
}

func listedMethods(v *value) (methods []string) {
	known := append(readMethods(), http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions)
	for _, item := range v.list() {
		method := item.text()
		if !slices.Contains(known, method) {
			item.fail(method, "unknown method", "use one of "+strings.Join(known, ", "))
		}
		methods = append(methods, method)
	}
	return methods
}

func resourceKeys() []string {
	return []string{"namespace", "apiGroup", "apiVersion", "resource", "subresource", "name"}
}

// resourceOf turns each of resourceKeys into a template by way of convert.
func resourceOf(spec map[string]*value, convert func(*value) route.Template) *route.Resource {
	return &route.Resource{
		Namespace: convert(spec["namespace"]), APIGroup: convert(spec["apiGroup"]), APIVersion: convert(spec["apiVersion"]),
		Resource: convert(spec["resource"]), Subresource: convert(spec["subresource"]), Name: convert(spec["name"]),
	}
}

func readResource(v *value) map[string]*value {
	spec := v.mapping(resourceKeys()...)
	if spec["resource"].rawText() == "" {
		spec["resource"].fail("", "is missing", "name the resource, such as services")
	}
	return spec
}

func compileResource(v *value) *route.Resource {
	if !v.given() {
		return nil
	}
	return resourceOf(readResource(v), func(field *value) route.Template {
		text := field.text()
		if strings.Contains(text, "{{") {
			field.fail(text, "there are no templates without rewrites", "write the value itself, or use rules, each of which can have rewrites")
		}
		return route.Literal(text)
	})
}

func compileAlwaysAllow(v *value) (rules authz.Rules) {
	spec := v.mapping("users", "groups")
	for _, user := range nameList(spec["users"]) {
		rules = append(rules, authz.Rule{User: user})
	}
	if groups := nameList(spec["groups"]); len(groups) > 0 {
		rules = append(rules, authz.Rule{Groups: groups})
	}
	if v.given() && len(rules) == 0 && !spec["users"].invalid && !spec["groups"].invalid {
		v.fail("", "is empty", "list users or groups, or leave the key out")
	}
	return rules
}

// nameList reads a list of users or groups.
func nameList(v *value) (names []string) {
	for _, item := range v.list() {
		name := item.exactText()
		if name == "" {
			item.fail("", "is an empty name", "remove it")
		}
		names = append(names, name)
	}
	return names
}
