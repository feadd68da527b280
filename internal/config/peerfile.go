package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/authz"
	"github.com/rbacgate/rbacgate/internal/route"
)

// peerFile is kube-rbac-proxy's config file.
type peerFile struct {
	Authorization *struct {
		// Real files have stray keys here, such as verb, and they cannot widen access.
		ResourceAttributes *resourceSpec `key:"resourceAttributes" unknown:"warn"`
		Rewrites           *rewritesSpec `key:"rewrites"`
		Static             []staticSpec  `key:"static"`
	} `key:"authorization"`
}

type rewritesSpec struct {
	ByQueryParameter sourceSpec `key:"byQueryParameter"`
	ByHTTPHeader     sourceSpec `key:"byHttpHeader"`
}

type sourceSpec struct {
	Name string `key:"name"`
}

type staticSpec struct {
	User struct {
		Name   string   `key:"name"`
		Groups []string `key:"groups"`
	} `key:"user"`
	Verb            string `key:"verb"`
	Path            string `key:"path"`
	ResourceRequest bool   `key:"resourceRequest"`
	Namespace       string `key:"namespace"`
	APIGroup        string `key:"apiGroup"`
	Resource        string `key:"resource"`
	Subresource     string `key:"subresource"`
	Name            string `key:"name"`
}

// peerAuthorization is what that file adds to the authorized routes of the flags.
type peerAuthorization struct {
	given    bool
	resource *route.Resource
	rules    authz.Rules
}

const (
	attributesKey = "authorization.resourceAttributes"
	rewritesKey   = "authorization.rewrites"
)

func (f fileCompiler) compilePeerFile(root *yaml.Node) peerAuthorization {
	var file peerFile
	f.anyCase = true
	f.decode(root, "", reflect.ValueOf(&file).Elem(), false)
	result := peerAuthorization{given: true}
	spec := file.Authorization
	if f.visited >= maxValues {
		return result
	}
	if spec == nil {
		f.fail("authorization", "", "is missing or empty", "put resourceAttributes, rewrites or static under it, or drop --config-file")
		return result
	}

	switch {
	case spec.ResourceAttributes != nil && spec.Rewrites != nil:
		result.resource = f.compileRewrites(*spec.ResourceAttributes, *spec.Rewrites)
	case spec.ResourceAttributes != nil:
		result.resource = spec.ResourceAttributes.compile(func(field, text string) route.Template {
			if strings.Contains(text, "{{") {
				f.warn(attributesKey+"."+field, text, "is taken literally, since there are no rewrites")
			}
			return route.Literal(text)
		})
	case spec.Rewrites != nil:
		f.warn(rewritesKey, "", "has no effect without resourceAttributes")
	}
	if spec.ResourceAttributes != nil && spec.ResourceAttributes.Resource == "" {
		f.warn(attributesKey+".resource", "", "is empty, so only roles on every resource can match")
	}
	for i, rule := range spec.Static {
		result.rules = append(result.rules, f.compileStatic(fmt.Sprintf("authorization.static[%d]", i), rule, result.resource != nil))
	}
	return result
}

func (f fileCompiler) compileRewrites(attributes resourceSpec, rewrites rewritesSpec) *route.Resource {
	used := false
	resource := attributes.compile(func(field, text string) route.Template {
		template, err := route.ParseTemplate(text)
		if err != nil {
			f.fail(attributesKey+"."+field, text, err.Error(), `use only text and {{ .Value }}`)
		}
		used = used || template.HasHoles() || err != nil
		return template
	})
	if !used {
		f.warn(rewritesKey, "", "no attribute has {{ .Value }}, so one permission covers every value")
	}

	resource.QueryParameter, resource.Header = rewrites.ByQueryParameter.Name, rewrites.ByHTTPHeader.Name
	if !resource.Rewrites() {
		f.fail(rewritesKey, "", "names no source of values", "set byQueryParameter.name or byHttpHeader.name")
	}
	if key := rewritesKey + ".byHttpHeader.name"; resource.Header != "" {
		f.checkHeaderName(f.at(key), resource.Header)
		identity := f.settings.IdentityHeaders
		if slices.Contains([]string{route.FoldName(identity.User), route.FoldName(identity.Groups)}, route.FoldName(resource.Header)) {
			f.fail(key, resource.Header, "is a header for the caller's identity, which callers cannot set", "use another header")
		}
	}
	return resource
}

func (f fileCompiler) compileStatic(key string, spec staticSpec, checksResource bool) authz.Rule {
	rule := authz.Rule{
		User: spec.User.Name, Groups: spec.User.Groups, Everyone: spec.User.Name == "" && len(spec.User.Groups) == 0,
		Only: &authorizer.AttributesRecord{
			Verb: spec.Verb, Path: spec.Path, ResourceRequest: spec.ResourceRequest, Namespace: spec.Namespace,
			APIGroup: spec.APIGroup, Resource: spec.Resource, Subresource: spec.Subresource, Name: spec.Name,
		},
	}
	switch {
	case spec.ResourceRequest == (spec.Path != ""):
		f.fail(key, spec.Path, "needs either a path or resourceRequest: true", "give exactly one of them")
	case slices.Contains(spec.User.Groups, ""):
		f.fail(key+".user.groups", "", "has an empty name", "remove it")
	case spec.ResourceRequest != checksResource:
		f.warn(key, "", "never matches: rules are for resources with resourceAttributes, and for paths without")
	case rule.Everyone:
		f.warn(key, "", "has no user, so it admits every authenticated caller")
	}
	return rule
}
