package authz

import (
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// GrantedToAll reports whether a cluster's own roles let every account get the path.
// Those grants are about the API server. Behind a gate they would open whatever the
// upstream serves there, such as the whole query API of Prometheus.
func GrantedToAll(path string) bool {
	switch path {
	case "/api", "/apis", "/openapi", "/version", "/healthz", "/livez", "/readyz", "/openid/v1/jwks", "/openid/v1/jwks/":
		return true
	case "/", "/.well-known", "/healthz/", "/oapi", "/osapi", "/osapi/", "/swaggerapi", "/swagger.json", "/swagger-2.0.0.pb-v1": // OpenShift's
		return true
	}
	for _, prefix := range [...]string{"/api/", "/apis/", "/openapi/", "/version/", "/.well-known/", "/oapi/", "/swaggerapi/"} {
		if strings.HasPrefix(path, prefix) {
			return true
		}
	}
	return false
}

// IsDiscovery reports whether the request is to get a path that is GrantedToAll.
func IsDiscovery(request authorizer.Attributes) bool {
	return !request.IsResourceRequest() && request.GetVerb() == "get" && GrantedToAll(request.GetPath())
}

// ReviewedGroups returns the groups to name in a SubjectAccessReview of the request.
// They are the caller's, but for discovery without the two that every account is in.
func ReviewedGroups(request authorizer.Attributes) []string {
	groups := request.GetUser().GetGroups()
	if !IsDiscovery(request) {
		return groups
	}
	return slices.DeleteFunc(slices.Clone(groups), func(group string) bool {
		return group == user.AllAuthenticated || group == "system:serviceaccounts"
	})
}
