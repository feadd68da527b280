package config

import (
	"strings"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/authz"
	"github.com/rbacgate/rbacgate/internal/route"
)

// fileAuthorization is what a file in kube-rbac-proxy's format adds to the authorized routes of the flags.
type fileAuthorization struct {
	given    bool
	resource *route.Resource
	rules    authz.Rules
}

func (c *compiler) compileAuthorizationFile(root *value) fileAuthorization {
	result := fileAuthorization{given: true}
	authorization := root.mapping("authorization")["authorization"]
	if !authorization.set() {
		authorization.fail("", "is missing or empty", "put resourceAttributes, rewrites or static under it, or drop --config-file")
	}
	spec := authorization.mapping("resourceAttributes", "rewrites", "static")
	if attributes, rewrites := spec["resourceAttributes"], spec["rewrites"]; attributes.set() {
		result.resource = c.compileAttributes(readAttributes(attributes), rewrites)
	} else if rewrites.set() {
		readSources(rewrites)
		rewrites.warn("", "has no effect without resourceAttributes")
	}
	for _, rule := range spec["static"].list() {
		result.rules = append(result.rules, compileStatic(rule, result.resource != nil))
	}
	return result
}

func (c *compiler) compileAttributes(attributes map[string]*value, rewrites *value) (resource *route.Resource) {
	if rewrites.set() {
		var used bool
		if resource, used = templateResource(attributes); !used {
			rewrites.warn("", "no attribute has {{ .Value }}, so one permission covers every value")
		}
		c.setSources(resource, rewrites, readSources(rewrites))
	} else {
		resource = resourceOf(attributes, func(field *value) route.Template {
			if text := field.rawText(); strings.Contains(text, "{{") {
				field.warn(text, "is taken literally, since there are no rewrites")
				return route.Literal(text)
			}
			return route.Literal(field.text())
		})
	}
	// Open Data Hub's fork, which brought this key, takes it literally, and "" as left out.
	verb := attributes["verb"]
	if resource.Verb = verb.rawText(); resource.Verb != "" && resource.Verb != "*" && !verbForm.MatchString(resource.Verb) {
		verb.fail(resource.Verb, "not one verb in lower case, so no role would name it", "write it like get, with no template, or leave the key out")
	}
	return resource
}

// readAttributes lets through the stray keys that real files have, such as group. It
// refuses a misspelt one: without its subresource, `get pods` would open pods/log.
func readAttributes(v *value) map[string]*value {
	keys := append(resourceKeys(), "verb")
	spec, unknown := v.split(keys)
	for _, stray := range unknown {
		if meant := meantAttribute(stray.node.Value); meant != "" {
			stray.fail("", "unknown key, and ignoring it would ask for another permission than you meant", "write "+meant+", or remove it")
		} else {
			stray.warn("", "unknown key, ignored; the keys are "+strings.Join(keys, ", "))
		}
	}
	if spec["resource"].rawText() == "" {
		spec["resource"].warn("", "is empty, so only roles on every resource can match")
	}
	return spec
}

func compileStatic(v *value, checksResource bool) authz.Rule {
	spec := v.mapping("user", "verb", "path", "resourceRequest", "namespace", "apiGroup", "resource", "subresource", "name")
	user := spec["user"].mapping("name", "groups")
	only := &authorizer.AttributesRecord{
		Verb: spec["verb"].text(), Path: spec["path"].exactText(), ResourceRequest: spec["resourceRequest"].boolean(),
		Namespace: spec["namespace"].text(), APIGroup: spec["apiGroup"].text(), Resource: spec["resource"].text(),
		Subresource: spec["subresource"].text(), Name: spec["name"].text(),
	}
	rule := authz.Rule{User: user["name"].exactText(), Groups: nameList(user["groups"]), Only: only}
	rule.Everyone = rule.User == "" && len(rule.Groups) == 0
	for _, field := range []*value{user["name"], spec["verb"], spec["namespace"], spec["name"]} {
		if field.set() && field.rawText() == "" {
			field.warn("", "is empty, so it matches anything")
		}
	}

	switch {
	case spec["path"].invalid || spec["resourceRequest"].invalid || user["name"].invalid || user["groups"].invalid:
	case only.ResourceRequest == (only.Path != ""):
		v.fail(only.Path, "needs either a path or resourceRequest: true", "give exactly one of them")
	case only.ResourceRequest != checksResource:
		v.warn("", "never matches: rules are for resources with resourceAttributes, and for paths without")
	case rule.Everyone && (spec["user"].null() || user["name"].given() || user["groups"].given()):
		// What a template leaves of a name that it lacked.
		spec["user"].fail("", "is empty, so the rule would admit every authenticated caller", "give a name or groups, or remove user if you mean everyone")
	case rule.Everyone:
		v.warn("", "has no user, so it admits every authenticated caller")
	}
	return rule
}
