package chart_test

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

const (
	ownSigner    = "rbacgate.internal/serving"
	clientSigner = "kubernetes.io/kube-apiserver-client"
	inNamespace  = "/api/v1/namespaces/" + chart.Namespace
	dryRun       = "?dryRun=All"
)

type object = map[string]any

// ownCA is a cluster with deploy/own-ca.yaml, and a client for each holder of its rights.
type ownCA struct {
	*cluster.Cluster
	holders map[string]*kube.Client
	// before has what each could do already.
	before map[string][]string
}

func TestOwnCA(t *testing.T) {
	t.Parallel()
	c := ownCA{cluster.New(t, cluster.Options{}), map[string]*kube.Client{}, map[string][]string{}}
	h := c.T(t)
	for _, name := range []string{"rbacgate-signer", "rbacgate-control-plane", "rbacgate-workers", "rbacgate-scraper", "default"} {
		c.holders[name] = h.Connect(cluster.Credential{Token: h.ServiceAccount(chart.Namespace, name, cluster.TokenOptions{}).Token})
	}
	c.holders["sidecar"] = h.Connect(cluster.Credential{Token: h.ServiceAccount("web", "app", cluster.TokenOptions{}).Token})
	c.holders["static pod"] = h.Connect(cluster.Credential{Cert: c.CA.Client("rbacgate:node:cp", "rbacgate:nodes")})
	c.holders["rbacgate:scraper"] = h.Connect(cluster.Credential{Cert: c.CA.Client("rbacgate:scraper")})
	c.holders["bootstrap token"] = h.Connect(cluster.Credential{Cert: c.CA.Client("system:bootstrap:abcdef", "system:bootstrappers:rbacgate")})
	for name, client := range c.holders {
		c.before[name] = h.Rights(client, chart.Namespace, "web")
	}
	h.Kubectl("apply", "--server-side", "--validate=strict", "--filename="+chart.Path(t, "own-ca.yaml"))
	h.Kubectl("create", "clusterrolebinding", "web", "--clusterrole=rbacgate-sidecar", "--serviceaccount=web:app")

	// The first two also wait until the rights and the policy are in force.
	t.Run("each account has exactly its rights", c.testExactRights)
	t.Run("the policy holds gates to small requests for our signer", c.testPolicy)
	t.Run("no account reaches a credential", c.testNoCredential)
	t.Run("the policy leaves others alone", c.testPolicyExemptions)
}

func (c ownCA) testExactRights(t *testing.T) {
	metrics := []string{"get /metrics", "get /metrics/resources", "get /metrics/slis"}
	sidecar := []string{
		"create tokenreviews.authentication.k8s.io",
		"create subjectaccessreviews.authorization.k8s.io",
		"create certificatesigningrequests.certificates.k8s.io",
		"get certificatesigningrequests.certificates.k8s.io",
		"watch certificatesigningrequests.certificates.k8s.io",
		"request signers.rbacgate.internal [rbacgate.internal/serving]",
		"get configmaps [rbacgate-ca]", "list configmaps [rbacgate-ca]", "watch configmaps [rbacgate-ca]",
	}
	const clientCA = " configmaps [extension-apiserver-authentication] in kube-system"
	onNode := append([]string{"get" + clientCA, "list" + clientCA, "watch" + clientCA}, sidecar...)
	want := map[string][]string{
		"rbacgate-scraper":       metrics,
		"rbacgate:scraper":       metrics,
		"rbacgate-workers":       slices.Concat(onNode, []string{"get nodes"}),
		"sidecar":                sidecar,
		"rbacgate-control-plane": slices.Concat(onNode, metrics, []string{"get nodes"}),
		"static pod":             slices.Concat(onNode, metrics),
		"rbacgate-signer": {
			"get certificatesigningrequests.certificates.k8s.io",
			"list certificatesigningrequests.certificates.k8s.io",
			"watch certificatesigningrequests.certificates.k8s.io",
			"patch certificatesigningrequests/approval.certificates.k8s.io",
			"patch certificatesigningrequests/status.certificates.k8s.io",
			"approve signers.certificates.k8s.io [rbacgate.internal/serving]",
			"sign signers.certificates.k8s.io [rbacgate.internal/serving]",
			"get nodes", "list nodes", "watch nodes",
			"list endpointslices.discovery.k8s.io",
			"get configmaps [rbacgate-ca]", "list configmaps [rbacgate-ca]", "watch configmaps [rbacgate-ca]", "patch configmaps [rbacgate-ca]",
			"get secrets [rbacgate-ca] in rbacgate-system", "list secrets [rbacgate-ca] in rbacgate-system",
			"watch secrets [rbacgate-ca] in rbacgate-system", "patch secrets [rbacgate-ca] in rbacgate-system",
			"get secrets [rbacgate-scraper-tls] in rbacgate-system", "patch secrets [rbacgate-scraper-tls] in rbacgate-system",
			"get services [kubernetes] in default",
			"create events in default",
		},
	}
	for name, client := range c.holders {
		gate.Eventually(t, func() error {
			if got := without(c.T(t).Rights(client, chart.Namespace, "web"), c.before[name]); !slices.Equal(got, slices.Sorted(slices.Values(want[name]))) {
				return fmt.Errorf("%s gains\n%q, want\n%q", name, got, want[name])
			}
			return nil
		})
	}

	// Nobody else is given anything.
	m := shipped(t, "own-ca.yaml")
	for _, name := range m.Names("ClusterRoleBinding", "RoleBinding") {
		var binding rbacv1.RoleBinding
		m.Decode(name, &binding)
		for _, subject := range binding.Subjects {
			if c.holders[subject.Name] == nil && subject.Name != "rbacgate:nodes" {
				t.Errorf("%s binds %s, whose rights are not tested", name, subject.Name)
			}
		}
	}
}

func (c ownCA) testNoCredential(t *testing.T) {
	h, ctx := c.T(t), t.Context()
	h.Kubectl("create", "secret", "generic", "other", "--namespace="+chart.Namespace)
	h.Kubectl("create", "secret", "generic", "rbacgate-ca", "--namespace=web")
	approval := object{"status": object{"conditions": []object{{"type": "Approved", "status": "True"}}}}
	certificate := object{"status": object{"certificate": c.CA.CertPEM}}
	var requests []string
	for _, signer := range []string{clientSigner, clientSigner + "-kubelet", "kubernetes.io/kubelet-serving", ownSigner} {
		csr := request(t, signer)
		must.Succeed(t, c.Client.Create(ctx, kube.CSRsPath, csr, nil))
		requests = append(requests, kube.CSRsPath+"/"+csr.Name)
	}
	builtIn, ours := requests[:3], requests[3]
	pod := chart.Render(t, chart.Own).Pod(signer)

	for name, client := range c.holders {
		attempts := map[string]error{
			"read another Secret":                  client.Get(ctx, inNamespace+"/secrets/other", nil),
			"read that name in another namespace":  client.Get(ctx, "/api/v1/namespaces/web/secrets/rbacgate-ca", nil),
			"list Secrets":                         client.Get(ctx, inNamespace+"/secrets", nil),
			"create a Secret":                      client.Create(ctx, inNamespace+"/secrets"+dryRun, object{"metadata": object{"name": "rbacgate-ca"}}, nil),
			"create a pod":                         client.Create(ctx, inNamespace+"/pods"+dryRun, pod, nil),
			"request a token":                      client.Create(ctx, inNamespace+"/serviceaccounts/rbacgate-signer/token", object{}, nil),
			"change the cluster's own CA for pods": client.MergePatch(ctx, inNamespace+"/configmaps/kube-root-ca.crt"+dryRun, object{}, nil),
		}
		for _, path := range builtIn {
			attempts["approve "+path] = client.MergePatch(ctx, path+"/approval"+dryRun, approval, nil)
			attempts["sign "+path] = client.MergePatch(ctx, path+"/status"+dryRun, certificate, nil)
		}
		for what, err := range attempts {
			if !apierrors.IsForbidden(err) {
				t.Errorf("%s tried to %s and got %v, want a 403", name, what, err)
			}
		}
	}

	// The same calls do work for our signer name.
	client := c.holders["rbacgate-signer"]
	for subresource, patch := range map[string]object{"/approval": approval, "/status": certificate} {
		if err := client.MergePatch(ctx, ours+subresource+dryRun, patch, nil); err != nil {
			t.Error(err)
		}
	}
	gate.Eventually(t, func() error {
		err := client.MergePatch(ctx, builtIn[0]+"/status"+dryRun, object{"metadata": object{"labels": object{"a": "b"}}}, nil)
		if !strings.Contains(fmt.Sprint(err), "may change only requests for") {
			return fmt.Errorf("labelling another signer's request gave %w", err)
		}
		return nil
	})
	// Kubernetes would put a token into a Secret of this type.
	for _, secret := range []string{"rbacgate-ca", "rbacgate-scraper-tls"} {
		err := client.MergePatch(ctx, inNamespace+"/secrets/"+secret+dryRun, object{
			"type":     "kubernetes.io/service-account-token",
			"metadata": object{"annotations": object{"kubernetes.io/service-account.name": "default"}},
		}, nil)
		if !strings.Contains(fmt.Sprint(err), "immutable") {
			t.Errorf("changing the type of the Secret %s gave %v", secret, err)
		}
	}
}

// request returns one that the API server accepts for the signer.
func request(t *testing.T, signer string) *certificatesv1.CertificateSigningRequest {
	t.Helper()
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: "test"}}, pki.NewKey())
	must.Succeed(t, err)
	return &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: cluster.UniqueName("request"), Labels: map[string]string{"rbacgate/usage": "serving"}},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			SignerName: signer, Request: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth},
		},
	}
}

type refused struct {
	message string
	change  func(*certificatesv1.CertificateSigningRequest)
}

// refusedRequests are valid to the API server, and each breaks one limit of the policy.
func refusedRequests() map[string]refused {
	type csr = certificatesv1.CertificateSigningRequest
	long := strings.Repeat("a", 8<<10)
	nine := map[string]string{}
	for key := range strings.SplitSeq("abcdefghi", "") {
		nine[key] = ""
	}
	fields := func(json string) func(*csr) {
		return func(r *csr) {
			r.ManagedFields = []metav1.ManagedFieldsEntry{{
				Manager: "test", Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "certificates.k8s.io/v1",
				FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(json),
			}}
		}
	}
	return map[string]refused{
		"client signer":  {"only the signer", func(r *csr) { r.Spec.SignerName = clientSigner }},
		"unknown signer": {"only the signer", func(r *csr) { r.Spec.SignerName = "example.com/other" }},
		"finalizer":      {"no finalizers", func(r *csr) { r.Finalizers = []string{"example.com/keep"} }},
		"owner": {"no owners", func(r *csr) {
			r.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: long, UID: "1"}}
		}},
		"long request":     {"must be small", func(r *csr) { r.Spec.Request = append(r.Spec.Request, long...) }},
		"long name":        {"must be small", func(r *csr) { r.Name = long[:254] }},
		"long prefix":      {"must be small", func(r *csr) { r.GenerateName = long }},
		"many labels":      {"must be small", func(r *csr) { r.Labels = nine }},
		"many annotations": {"must be small", func(r *csr) { r.Annotations = nine }},
		"long annotation":  {"must be small", func(r *csr) { r.Annotations = map[string]string{"a": long} }},
		"long field":       {"no managedFields", fields(`{"f:` + long + `": {}}`)},
		"deep field":       {"no managedFields", fields(`{"f:metadata": {"f:labels": {"f:a": {"f:` + long + `": {}}}}}`)},
	}
}

func (c ownCA) testPolicy(t *testing.T) {
	// The name under which the API server records fields, so that it merges the client's with its own.
	const path = kube.CSRsPath + dryRun + "&fieldManager=test"
	for _, holder := range []string{"sidecar", "rbacgate-workers", "rbacgate-control-plane", "static pod"} {
		client := c.holders[holder]
		// The API server loads a new policy within a second, not at once.
		gate.Eventually(t, func() error {
			if err := client.Create(t.Context(), path, request(t, clientSigner), nil); !strings.Contains(fmt.Sprint(err), "only the signer") {
				return fmt.Errorf("%s asked a built-in signer and got %w", holder, err)
			}
			return nil
		})
		for name, bad := range refusedRequests() {
			csr := request(t, ownSigner)
			bad.change(csr)
			if err := client.Create(t.Context(), path, csr, nil); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), bad.message) {
				t.Errorf("%s, %s: got %.300v, want a refusal with %q", holder, name, err, bad.message)
			}
		}
		// As a mutating webhook might leave it.
		csr := request(t, ownSigner)
		csr.Annotations = map[string]string{"example.com/owner": "web"}
		maps.Copy(csr.Labels, csr.Annotations)
		if err := client.Create(t.Context(), path, csr, nil); err != nil {
			t.Errorf("%s: a good request got %v", holder, err)
		}
	}
}

func (c ownCA) testPolicyExemptions(t *testing.T) {
	h := c.T(t)
	admin, other := h.Caller(), h.Caller()
	h.Kubectl("create", "clusterrolebinding", "admin", "--clusterrole=cluster-admin", "--user="+admin.User)
	// The role, bound too widely, must not cut off a node or an administrator.
	h.Kubectl("create", "clusterrolebinding", "wide", "--clusterrole=rbacgate-sidecar", "--user="+admin.User, "--group=system:nodes", "--group=system:bootstrappers")
	h.Grant(cluster.User(other.User), rbacv1.PolicyRule{Verbs: []string{"create"}, APIGroups: []string{"certificates.k8s.io"}, Resources: []string{"certificatesigningrequests"}})
	for who, client := range map[string]*kube.Client{
		"system:masters":  c.Client,
		"cluster-admin":   h.Connect(cluster.Credential{Token: admin.Token}),
		"another account": h.Connect(cluster.Credential{Token: other.Token}),
		"a kubelet":       h.Connect(cluster.Credential{Cert: c.CA.Client("system:node:cp", "system:nodes")}),
		"a joining node":  h.Connect(cluster.Credential{Cert: c.CA.Client("system:bootstrap:ghijkl", "system:bootstrappers")}),
	} {
		for name, bad := range refusedRequests() {
			csr := request(t, ownSigner)
			bad.change(csr)
			if err := client.Create(t.Context(), kube.CSRsPath+dryRun, csr, nil); err != nil {
				t.Errorf("%s, %s: %.300v", who, name, err)
			}
		}
	}
}
