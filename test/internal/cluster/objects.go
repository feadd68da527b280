package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const rbacPath = "/apis/rbac.authorization.k8s.io/v1/"

// Kubectl runs kubectl as an administrator, or as a later --kubeconfig says. It
// returns the standard output; the error holds the standard error.
func (c *Cluster) Kubectl(args ...string) (string, error) { return c.kubectl("", args...) }

// Apply applies YAML or JSON documents.
func (c *Cluster) Apply(manifests string) error {
	_, err := c.kubectl(manifests, "apply", "--server-side", "--force-conflicts", "--filename=-")
	return err
}

func (c *Cluster) kubectl(input string, args ...string) (string, error) {
	path, err := tools.Path("kubectl")
	if err != nil {
		return "", err
	}
	var stderr bytes.Buffer
	cmd := exec.Command(path, append([]string{"--kubeconfig=" + c.Kubeconfig, "--cache-dir=" + c.file("kubectl")}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(output), err
}

// AddControlPlaneNode creates a Node with the control-plane label and an InternalIP. No kubelet is behind it.
func (c *Cluster) AddControlPlaneNode(name, ip string) error {
	return c.Client.Create(context.Background(), "/api/v1/nodes", map[string]any{
		"metadata": metav1.ObjectMeta{Name: name, Labels: map[string]string{"node-role.kubernetes.io/control-plane": ""}},
		"status":   map[string]any{"addresses": []map[string]string{{"type": "InternalIP", "address": ip}}},
	}, nil)
}

// User names a user, or a service account by Account.User, in a grant.
func User(name string) rbacv1.Subject { return rbacv1.Subject{Kind: rbacv1.UserKind, Name: name} }

// Group names a group in a grant.
func Group(name string) rbacv1.Subject { return rbacv1.Subject{Kind: rbacv1.GroupKind, Name: name} }

// GetPaths is the rule that allows get on paths.
func GetPaths(paths ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: paths}
}

// WatchClientCA is the rule that a preset's gate needs to accept client certificates.
func WatchClientCA() rbacv1.PolicyRule {
	return rbacv1.PolicyRule{
		Verbs: []string{"watch"}, APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{"extension-apiserver-authentication"},
	}
}

// CreateReviews is the rule that a gate needs.
func CreateReviews() rbacv1.PolicyRule {
	return rbacv1.PolicyRule{
		Verbs:     []string{"create"},
		APIGroups: []string{"authentication.k8s.io", "authorization.k8s.io"},
		Resources: []string{"tokenreviews", "subjectaccessreviews"},
	}
}

// Grant gives subject the rules in the whole cluster, and returns once they are
// in force. revoke deletes the binding, and does not wait.
func (c *Cluster) Grant(subject rbacv1.Subject, rules ...rbacv1.PolicyRule) (revoke func() error, err error) {
	ctx, meta := context.Background(), metav1.ObjectMeta{Name: UniqueName("grant")}
	// A path that nothing else allows shows when the authorizer has seen the grant.
	marker := "/" + meta.Name
	role := rbacv1.ClusterRole{ObjectMeta: meta, Rules: append([]rbacv1.PolicyRule{GetPaths(marker)}, rules...)}
	if err := c.Client.Create(ctx, rbacPath+"clusterroles", role, nil); err != nil {
		return nil, err
	}
	binding := rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: []rbacv1.Subject{subject}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}}
	if err := c.Client.Create(ctx, rbacPath+"clusterrolebindings", binding, nil); err != nil {
		return nil, err
	}
	revoke = func() error { return c.Client.Delete(ctx, rbacPath+"clusterrolebindings/"+meta.Name) }
	return revoke, c.AwaitAllowed(subject, marker)
}

// AwaitRBAC waits until every change so far to ClusterRoles and their bindings is
// in force. The authorizer sees each kind in order, so a new grant shows that.
func (c *Cluster) AwaitRBAC() error {
	_, err := c.Grant(User("marker"))
	return err
}

// AwaitAllowed waits until subject may get path. A gate caches a denial, so ask
// it only after a new binding is in force.
func (c *Cluster) AwaitAllowed(subject rbacv1.Subject, path string) error {
	var review authorizationv1.SubjectAccessReview
	review.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: "get", Path: path}
	if subject.Kind == rbacv1.GroupKind {
		review.Spec.Groups = []string{subject.Name}
	} else {
		review.Spec.User = subject.Name
	}
	return proc.Poll(proc.Timeout, func() error {
		var reply authorizationv1.SubjectAccessReview
		err := c.Client.Create(context.Background(), "/apis/authorization.k8s.io/v1/subjectaccessreviews", review, &reply)
		if err == nil && !reply.Status.Allowed {
			return fmt.Errorf("%s %q may not get %s", subject.Kind, subject.Name, path)
		}
		return err
	})
}
