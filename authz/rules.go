// Package authz holds what the gate knows of permissions by itself: local rules, and the
// paths on which Kubernetes' grants to every account must not count. It does no I/O.
package authz

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// Rule grants access without asking the API server. The zero Rule grants nothing.
type Rule struct {
	// User and Groups say who: the caller must have that name, if one is given,
	// and be in one of those groups, if any are.
	User   string
	Groups []string
	// Everyone admits any authenticated caller when neither is given.
	Everyone bool
	// Only, if set, narrows the rule from its whole route to the requests that
	// equal it in ResourceRequest and in each of these that it fills in: Verb,
	// Path, Namespace, APIGroup, Resource, Subresource and Name.
	Only *authorizer.AttributesRecord
}

// Rules allow what any one of them allows.
type Rules []Rule

// Allow reports whether a rule grants the request.
func (rules Rules) Allow(request authorizer.Attributes) bool {
	return slices.ContainsFunc(rules, func(rule Rule) bool { return rule.admits(request) && rule.covers(request) })
}

func (r Rule) admits(request authorizer.Attributes) bool {
	caller := request.GetUser()
	if caller == nil {
		return false
	}
	if r.User == "" && len(r.Groups) == 0 {
		return r.Everyone
	}
	inGroup := slices.ContainsFunc(caller.GetGroups(), func(group string) bool { return slices.Contains(r.Groups, group) })
	return (r.User == "" || r.User == caller.GetName()) && (len(r.Groups) == 0 || inGroup)
}

func (r Rule) covers(request authorizer.Attributes) bool {
	only := r.Only
	if only == nil {
		return true
	}
	fits := func(want, got string) bool { return want == "" || want == got }
	return only.ResourceRequest == request.IsResourceRequest() &&
		fits(only.Verb, request.GetVerb()) &&
		fits(only.Path, request.GetPath()) &&
		fits(only.Namespace, request.GetNamespace()) &&
		fits(only.APIGroup, request.GetAPIGroup()) &&
		fits(only.Resource, request.GetResource()) &&
		fits(only.Subresource, request.GetSubresource()) &&
		fits(only.Name, request.GetName())
}

// String says in words whom and what the rule allows.
func (r Rule) String() string {
	var words []string
	if r.User != "" {
		words = append(words, fmt.Sprintf("user %q", r.User))
	}
	if len(r.Groups) > 0 {
		words = append(words, fmt.Sprintf("groups %q", r.Groups))
	}
	who := strings.Join(words, " in ")
	switch {
	case who != "":
	case r.Everyone:
		who = "every authenticated caller"
	default:
		who = "nobody"
	}
	switch {
	case r.Only == nil:
		return who
	case r.Only.Verb == "":
		return who + " on " + Describe(r.Only)
	default:
		return who + " to " + r.Only.Verb + " " + Describe(r.Only)
	}
}

// Describe names the object of a request much as the API server's refusals do:
// `path "/metrics"`, or `resource "pods/log" in API group "" in the namespace "web"`.
func Describe(request authorizer.Attributes) string {
	if !request.IsResourceRequest() {
		return fmt.Sprintf("path %q", request.GetPath())
	}
	resource := request.GetResource()
	if subresource := request.GetSubresource(); subresource != "" {
		resource += "/" + subresource
	}
	text := fmt.Sprintf("resource %q", resource)
	if name := request.GetName(); name != "" {
		text += fmt.Sprintf(" named %q", name)
	}
	text += fmt.Sprintf(" in API group %q", request.GetAPIGroup())
	if namespace := request.GetNamespace(); namespace != "" {
		text += fmt.Sprintf(" in the namespace %q", namespace)
	}
	return text
}
