package cluster

import (
	"fmt"
	"os"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// Main is the body of a TestMain whose tests share one control plane:
//
//	var shared *cluster.Cluster
//
//	func TestMain(m *testing.M) { cluster.Main(m, &shared, cluster.Options{}) }
func Main(m *testing.M, shared **Cluster, options Options) {
	c, err := Start(options)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer c.Stop()
	*shared = c
	m.Run()
}

// New starts a control plane for one test, which may then stop or pause parts of it.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	c, err := Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Stop)
	return c
}

// T has the methods of Cluster that tests use most, failing the test on an error.
type T struct {
	t testing.TB
	c *Cluster
}

// T returns the cluster's methods for one test.
func (c *Cluster) T(t testing.TB) T { return T{t, c} }

func (h T) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// Kubectl is Cluster.Kubectl.
func (h T) Kubectl(args ...string) string {
	h.t.Helper()
	output, err := h.c.Kubectl(args...)
	h.check(err)
	return output
}

// Apply is Cluster.Apply.
func (h T) Apply(manifests string) {
	h.t.Helper()
	h.check(h.c.Apply(manifests))
}

// ServiceAccount is Cluster.ServiceAccount.
func (h T) ServiceAccount(namespace, name string, options TokenOptions) Account {
	h.t.Helper()
	account, err := h.c.ServiceAccount(namespace, name, options)
	h.check(err)
	return account
}

// Caller returns a new service account that may get paths, and nothing else.
func (h T) Caller(paths ...string) Account {
	h.t.Helper()
	account := h.ServiceAccount("default", UniqueName("caller"), TokenOptions{})
	if len(paths) > 0 {
		h.Grant(User(account.User), GetPaths(paths...))
	}
	return account
}

// Grant is Cluster.Grant.
func (h T) Grant(subject rbacv1.Subject, rules ...rbacv1.PolicyRule) (revoke func()) {
	h.t.Helper()
	undo, err := h.c.Grant(subject, rules...)
	h.check(err)
	return func() {
		h.t.Helper()
		h.check(undo())
	}
}

// AwaitRBAC is Cluster.AwaitRBAC.
func (h T) AwaitRBAC() {
	h.t.Helper()
	h.check(h.c.AwaitRBAC())
}

// Kubeconfig writes a kubeconfig with the credential, and returns its path.
func (h T) Kubeconfig(credential Credential) string {
	h.t.Helper()
	return pki.TempFile(h.t, "kubeconfig", h.c.KubeconfigFor(credential))
}

// Requests is Cluster.Requests.
func (h T) Requests(user string) map[string]int {
	h.t.Helper()
	counts, err := h.c.Requests(user)
	h.check(err)
	return counts
}

// Reviews counts the TokenReviews and SubjectAccessReviews that user has sent.
func (h T) Reviews(user string) (token, access int) {
	h.t.Helper()
	counts := h.Requests(user)
	return counts["create tokenreviews"], counts["create subjectaccessreviews"]
}
