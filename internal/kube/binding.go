package kube

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
)

// BoundNamespaces returns, once each, the namespaces of a ClusterRoleBinding's service accounts.
func BoundNamespaces(ctx context.Context, client *Client, name string) (namespaces []string, err error) {
	// RBAC's own types would be linked for this one field.
	var binding struct {
		Subjects []struct{ Kind, Namespace string }
	}
	err = client.Get(ctx, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/"+name, &binding)
	for _, s := range binding.Subjects {
		if s.Kind == "ServiceAccount" && len(validation.IsDNS1123Label(s.Namespace)) == 0 && !slices.Contains(namespaces, s.Namespace) {
			namespaces = append(namespaces, s.Namespace)
		}
	}
	return namespaces, err
}
