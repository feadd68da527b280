package approver

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

// The API server says what each identity may do, before and after each manifest.
func TestExactRights(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	account := func(name string) *kube.Client {
		return connect(t, c.RESTConfig(cluster.Credential{Token: c.T(t).ServiceAccount(namespace, name, cluster.TokenOptions{}).Token}))
	}
	n := worker(t, c)
	identities := map[string]*kube.Client{
		"gate": n.gate, "bootstrap token": n.bootstrap(), "kubelet": n.kubelet,
		"DaemonSet": account("rbacgate"), "approver": account("rbacgate-approver"), "other account": account("default"),
	}
	before := map[string][]string{}
	for name, client := range identities {
		before[name] = c.T(t).Rights(client, namespace)
	}

	requests := []string{
		"create certificatesigningrequests.certificates.k8s.io",
		"get certificatesigningrequests.certificates.k8s.io",
		"watch certificatesigningrequests.certificates.k8s.io",
	}
	const clientCA = " configmaps [extension-apiserver-authentication] in kube-system"
	want := map[string][]string{
		"bootstrap token": requests,
		"gate": append([]string{
			"create subjectaccessreviews.authorization.k8s.io",
			"create tokenreviews.authentication.k8s.io",
			"get /metrics", "get /metrics/resources", "get /metrics/slis",
			"get" + clientCA, "list" + clientCA, "watch" + clientCA,
		}, requests...),
		"approver": {
			"get certificatesigningrequests.certificates.k8s.io",
			"list certificatesigningrequests.certificates.k8s.io",
			"watch certificatesigningrequests.certificates.k8s.io",
			"patch certificatesigningrequests/approval.certificates.k8s.io",
			"approve signers.certificates.k8s.io [kubernetes.io/kube-apiserver-client kubernetes.io/kubelet-serving]",
			"get nodes", "list nodes", "watch nodes",
			"list servicecidrs.networking.k8s.io",
			"get services [kubernetes] in default",
			"list endpointslices.discovery.k8s.io in default",
			"create events in default",
		},
	}
	expectRightsAfter := func(manifest string) {
		_, err := install(c, manifest)
		must.Succeed(t, err)
		for name, client := range identities {
			gate.Eventually(t, func() error {
				got := slices.DeleteFunc(c.T(t).Rights(client, namespace), func(right string) bool { return slices.Contains(before[name], right) })
				if !slices.Equal(got, slices.Sorted(slices.Values(want[name]))) {
					return fmt.Errorf("%s gives the %s\n%q, want\n%q", manifest, name, got, want[name])
				}
				return nil
			})
		}
	}

	expectRightsAfter("static-pods.yaml")
	// With no DaemonSets, the policy does not take their account for a gate either.
	revoke := c.T(t).Grant(cluster.User("system:serviceaccount:"+namespace+":rbacgate"), requestCertificates())
	expectPolicyRefusal(submit(t, c, identities["DaemonSet"], n.client()), identities["approver"])
	revoke()

	want["DaemonSet"] = append([]string{"get nodes"}, requests...)
	expectRightsAfter("daemonset.yaml")
}

func TestPolicyLimitsTheApproversAccount(t *testing.T) {
	t.Parallel()
	h, n := shared.T(t), worker(t, shared)
	stolen := connect(t, shared.RESTConfig(cluster.Credential{Token: h.ServiceAccount(namespace, "rbacgate-approver", cluster.TokenOptions{}).Token}))
	outsider := h.Caller()
	h.Grant(cluster.User(outsider.User), requestCertificates())

	for _, as := range []*kube.Client{n.kubelet, shared.Client, connect(t, shared.RESTConfig(cluster.Credential{Token: outsider.Token}))} {
		made := submit(t, shared, as, n.client().with(subject("kubernetes-admin", "kubeadm:cluster-admins")))
		expectPolicyRefusal(made, stolen)
		must.Succeed(t, made.tryApproval(shared.Client)) // the policy binds no one else
	}
	must.Succeed(t, n.ask(n.client().with(func(r *request) { r.seconds = 365 * 86400 })).tryApproval(stolen))
	if err := stolen.Create(t.Context(), kube.CSRsPath, n.client().object(t), nil); !apierrors.IsForbidden(err) {
		t.Errorf("making a request of its own: %v", err)
	}
}

// tryApproval goes through authorization and admission, and stores nothing.
func (c *csr) tryApproval(as *kube.Client) error {
	return as.MergePatch(c.t.Context(), c.path()+"/approval?dryRun=All",
		object{"status": object{"conditions": []object{{"type": "Approved", "status": "True"}}}}, nil)
}

// expectPolicyRefusal polls, because the API server loads a new policy within a second, not at once.
func expectPolicyRefusal(made *csr, as *kube.Client) {
	made.t.Helper()
	gate.Eventually(made.t, func() error {
		if result := fmt.Sprint(made.tryApproval(as)); !strings.Contains(result, "may decide only requests that a gate made") {
			return errors.New("approving gave " + result)
		}
		return nil
	})
}

func requestCertificates() rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{"create"}, APIGroups: []string{"certificates.k8s.io"}, Resources: []string{"certificatesigningrequests"}}
}

func everything() rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}}
}
