package config

import (
	"fmt"
	"net/http"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/authz"
	"github.com/rbacgate/rbacgate/internal/reload"
	"github.com/rbacgate/rbacgate/internal/route"
)

const (
	fileAPIVersion = "rbacgate/v1"
	fileKind       = "Config"
)

// fileV1 is our config file. Released keys keep their meaning for good.
type fileV1 struct {
	APIVersion string         `key:"apiVersion"`
	Kind       string         `key:"kind"`
	Listeners  []listenerSpec `key:"listeners"`
}

type listenerSpec struct {
	Name     string       `key:"name"`
	Address  string       `key:"address"`
	Upstream upstreamSpec `key:"upstream"`
	Routes   []routeSpec  `key:"routes"`
}

type routeSpec struct {
	Path        string       `key:"path"`
	Methods     []string     `key:"methods"`
	Access      string       `key:"access"`
	Resource    resourceSpec `key:"resource"`
	AlwaysAllow struct {
		Users  []string `key:"users"`
		Groups []string `key:"groups"`
	} `key:"alwaysAllow"`
}

type resourceSpec struct {
	Namespace   string `key:"namespace"`
	APIGroup    string `key:"apiGroup"`
	APIVersion  string `key:"apiVersion"`
	Resource    string `key:"resource"`
	Subresource string `key:"subresource"`
	Name        string `key:"name"`
}

// compile turns each field into a template by way of convert.
func (s resourceSpec) compile(convert func(key, text string) route.Template) *route.Resource {
	return &route.Resource{
		Namespace: convert("namespace", s.Namespace), APIGroup: convert("apiGroup", s.APIGroup),
		APIVersion: convert("apiVersion", s.APIVersion), Resource: convert("resource", s.Resource),
		Subresource: convert("subresource", s.Subresource), Name: convert("name", s.Name),
	}
}

// fileCompiler compiles one config file.
type fileCompiler struct {
	*compiler
	*document
}

// compileFile adds the listeners of our file, or returns what kube-rbac-proxy's says.
func (c *compiler) compileFile() peerAuthorization {
	data, err := reload.ReadFile(c.configFile)
	if err != nil {
		c.problems.Add("--config-file", c.configFile, err.Error(), "give a readable file")
		return peerAuthorization{}
	}
	root, err := parseDocument(data)
	if err != nil {
		c.problems.Add("--config-file", c.configFile, err.Error(),
			`write one YAML document that starts with "apiVersion: `+fileAPIVersion+`", or with "authorization:" as for kube-rbac-proxy`)
		return peerAuthorization{}
	}
	f := fileCompiler{c, &document{file: c.configFile, problems: c.problems, lines: map[string]int{}, broken: map[string]bool{}}}
	if !isOurs(root) {
		return f.compilePeerFile(root)
	}
	f.compileOurFile(root)
	return peerAuthorization{}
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

func (f fileCompiler) compileOurFile(root *yaml.Node) {
	var file fileV1
	f.decode(root, "", reflect.ValueOf(&file).Elem(), false)
	if f.visited >= maxValues {
		return
	}
	if file.APIVersion != fileAPIVersion {
		f.fail("apiVersion", file.APIVersion, "not a version that this release reads", "write apiVersion: "+fileAPIVersion)
	}
	if file.Kind != fileKind {
		f.fail("kind", file.Kind, "must be "+fileKind, "write kind: "+fileKind)
	}
	if len(file.Listeners) == 0 {
		f.fail("listeners", "", "has no listener", "add one with a name, an address, an upstream and routes")
	}
	for i, listener := range file.Listeners {
		f.compileListener(fmt.Sprintf("listeners[%d]", i), listener)
	}
}

func (f fileCompiler) compileListener(key string, spec listenerSpec) {
	if f.broken[key] {
		return
	}
	if len(validation.IsDNS1123Label(spec.Name)) > 0 {
		f.fail(key+".name", spec.Name, "is missing, or not a DNS label", "use lower-case letters, digits and hyphens")
	}
	// As in a kubeconfig, a relative path starts at the file that has it.
	for _, path := range []*string{&spec.Upstream.CAFile, &spec.Upstream.ClientCertFile, &spec.Upstream.ClientKeyFile} {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(filepath.Dir(f.file), *path)
		}
	}
	listener := &route.Listener{Name: spec.Name, Upstream: &route.Upstream{}}
	if !f.broken[key+".address"] {
		listener.Addresses = f.addresses(f.at(key+".address"), spec.Address)
	}
	if !f.broken[key+".upstream"] {
		listener.Upstream = f.compileUpstream(spec.Upstream, func(field string) string { return f.at(key + ".upstream." + field) })
	}

	if len(spec.Routes) == 0 {
		f.fail(key+".routes", "", "has no route", "add one, such as - path: /metrics")
	}
	claimed := map[string]bool{}
	for i, routeSpec := range spec.Routes {
		routeKey := fmt.Sprintf("%s.routes[%d]", key, i)
		r := f.compileRoute(routeKey, routeSpec, listener.Upstream.OwnCredential)
		for _, method := range slices.Compact(slices.Sorted(slices.Values(r.Methods))) {
			if claimed[method+" "+routeSpec.Path] {
				f.fail(routeKey+".path", routeSpec.Path, "an earlier route has this path for "+method, "keep one route for each path and method")
			}
			claimed[method+" "+routeSpec.Path] = true
		}
		listener.Routes = append(listener.Routes, r)
	}
	slices.SortStableFunc(listener.Routes, func(a, b *route.Route) int { return a.Path.Compare(b.Path) })
	f.add(f.at(key), listener)
}

func (f fileCompiler) compileRoute(key string, spec routeSpec, ownCredential bool) *route.Route {
	r := &route.Route{Path: f.compilePath(key+".path", spec.Path), Methods: f.compileMethods(key+".methods", spec.Methods)}
	writes := slices.ContainsFunc(r.Methods, func(method string) bool { return !slices.Contains(readMethods(), method) })
	switch spec.Access {
	case "", "authorized":
		r.Resource = f.compileResource(key+".resource", spec.Resource)
		r.Rules = f.compileAlwaysAllow(key+".alwaysAllow", spec)
		if ownCredential && (writes || spec.Path == "/**") {
			f.fail(key, spec.Path, "the gate lends its own credential only for GET and HEAD on listed paths", "list the paths and leave methods out, or remove upstream.credential")
		}
		return r
	case "probe":
		r.Access = route.Probe
		if writes || !r.Path.IsExact() {
			f.fail(key, spec.Path, "a probe is one exact path, for GET and HEAD", "list each path and leave methods out")
		}
	case "public":
		r.Access = route.Public
	default:
		f.fail(key+".access", spec.Access, "unknown access", "use authorized, probe or public")
		return r
	}
	for _, field := range []string{".resource", ".alwaysAllow"} {
		if f.has(key + field) {
			f.fail(key+field, "", "a "+spec.Access+" route checks nobody", "remove this key, or remove access")
		}
	}
	return r
}

func (f fileCompiler) compilePath(key, text string) route.Pattern {
	path, pattern := text, route.Exact(text)
	if dir, ok := strings.CutSuffix(text, "/**"); ok {
		path, pattern = dir+"/", route.Prefix(dir+"/")
	}
	if strings.Contains(path, "*") {
		f.fail(key, text, "* is allowed only as a final /**", "write an exact path, or a prefix like /debug/**")
	} else if err := checkRoutePath(path); err != nil {
		f.fail(key, text, err.Error(), plainPathFix)
	}
	return pattern
}

func (f fileCompiler) compileMethods(key string, methods []string) []string {
	if !f.has(key) {
		return readMethods()
	}
	if len(methods) == 0 {
		f.fail(key, "", "is empty", "list the methods, or leave the key out for GET and HEAD")
	}
	known := append(readMethods(), http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions)
	for i, method := range methods {
		if !slices.Contains(known, method) {
			f.fail(fmt.Sprintf("%s[%d]", key, i), method, "unknown method", "use one of "+strings.Join(known, ", "))
		}
	}
	return methods
}

func (f fileCompiler) compileResource(key string, spec resourceSpec) *route.Resource {
	if !f.has(key) {
		return nil
	}
	if spec.Resource == "" {
		f.fail(key+".resource", "", "is missing", "name the resource, such as services")
	}
	return spec.compile(func(field, text string) route.Template {
		if strings.Contains(text, "{{") {
			f.fail(key+"."+field, text, "this format has no templates", "write the value itself; rewrites are in kube-rbac-proxy's format")
		}
		return route.Literal(text)
	})
}

func (f fileCompiler) compileAlwaysAllow(key string, spec routeSpec) authz.Rules {
	users, groups := spec.AlwaysAllow.Users, spec.AlwaysAllow.Groups
	if f.has(key) && len(users)+len(groups) == 0 || slices.Contains(users, "") || slices.Contains(groups, "") {
		f.fail(key, "", "is empty, or has an empty name", "list users or groups, or leave the key out")
	}
	var rules authz.Rules
	for _, user := range users {
		rules = append(rules, authz.Rule{User: user})
	}
	if len(groups) > 0 {
		rules = append(rules, authz.Rule{Groups: groups})
	}
	return rules
}
