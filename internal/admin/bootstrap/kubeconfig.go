package bootstrap

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/problem"
)

const timeout = 30 * time.Second

// Options say which token to make.
type Options struct {
	NodeName string
	TTL      time.Duration
}

// Validate reports bad values.
func (o Options) Validate(problems *problem.List) {
	const fix = "give the name that `kubectl get nodes` shows"
	switch {
	case o.NodeName == "":
		problems.AddAs(problem.Missing, "--node-name", "", "missing", fix)
	case len(validation.IsDNS1123Subdomain(o.NodeName)) > 0:
		problems.Add("--node-name", o.NodeName, "not a valid node name", fix)
	case len(o.NodeName) > MaxNodeName:
		problems.Add("--node-name", o.NodeName, fmt.Sprintf("a bootstrap token has room for %d characters", MaxNodeName),
			"let `rbacgate install` sign this node's first certificates")
	}
	if o.TTL < time.Second {
		problems.Add("--ttl", o.TTL.String(), "less than a second; a token always expires", "give a time such as 1h")
	}
}

// Kubeconfig creates the token, acting as admin, and returns a kubeconfig that
// holds it with admin's server and CA.
func Kubeconfig(ctx context.Context, admin *rest.Config, o Options, log *slog.Logger) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	cluster, err := clusterOf(admin)
	if err != nil {
		return nil, err
	}
	client, err := kube.New(admin)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	t := token{id: randomText(6), secret: randomText(16), node: o.NodeName}
	if err := t.checkRights(ctx, client, log); err != nil {
		return nil, err
	}
	if err := t.create(ctx, client, time.Now().Add(o.TTL)); err != nil {
		return nil, fmt.Errorf("creating the token's Secret in kube-system: %w", err)
	}
	const name = "rbacgate-bootstrap"
	return clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{name: cluster},
		AuthInfos:      map[string]*api.AuthInfo{name: {Token: t.id + "." + t.secret}},
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}

// clusterOf returns the server and the CA, embedded, and nothing of admin's credential.
func clusterOf(admin *rest.Config) (*api.Cluster, error) {
	admin = rest.CopyConfig(admin)
	if err := rest.LoadTLSFiles(admin); err != nil {
		return nil, err
	}
	if admin.Insecure || len(admin.CAData) == 0 || !rest.IsConfigTransportTLS(*admin) {
		return nil, errors.New("your kubeconfig does not verify the API server with a CA, so a gate could not either; " +
			"use one with an https server and certificate-authority-data, such as /etc/kubernetes/admin.conf")
	}
	return &api.Cluster{Server: admin.Host, TLSServerName: admin.ServerName, CertificateAuthorityData: admin.CAData}, nil
}

// randomText returns up to 26 characters of a-z and 2-7, five random bits each.
func randomText(length int) string { return strings.ToLower(rand.Text()[:length]) }

type token struct{ id, secret, node string }

// checkRights asks what the token could do, before it exists. Every bootstrap
// token is also in system:bootstrappers, to which some installers grant a
// kubelet's certificate for any node.
func (t token) checkRights(ctx context.Context, client *kube.Client, log *slog.Logger) error {
	// The question that the controller manager asks before it approves a kubelet.
	kubelet, err := t.mayCreate(ctx, client, "nodeclient")
	if err != nil {
		return err
	}
	if kubelet.Allowed {
		return fmt.Errorf("in this cluster the token could also obtain any kubelet's identity (%s); "+
			"bind that role to the group that nodes join with, such as system:bootstrappers:kubeadm:default-node-token, "+
			"or let `rbacgate install` sign the first certificates", kubelet.Reason)
	}
	requests, err := t.mayCreate(ctx, client, "")
	if err == nil && !requests.Allowed {
		log.Warn("the token cannot request a certificate yet", "fix", "kubectl apply -f deploy/static-pods.yaml")
	}
	return err
}

func (t token) mayCreate(ctx context.Context, client *kube.Client, subresource string) (authorizationv1.SubjectAccessReviewStatus, error) {
	review := authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:   names.BootstrapUserPrefix + t.id,
		Groups: append(names.BootstrapGroups(t.node), "system:bootstrappers", "system:authenticated"),
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "create", Group: "certificates.k8s.io", Version: "*",
			Resource: "certificatesigningrequests", Subresource: subresource,
		},
	}}
	err := client.Create(ctx, "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review, &review)
	if err == nil && !review.Status.Allowed && review.Status.EvaluationError != "" {
		err = errors.New(review.Status.EvaluationError)
	}
	if err != nil {
		err = fmt.Errorf("checking what the token could do: %w", err)
	}
	return review.Status, err
}

func (t token) create(ctx context.Context, client *kube.Client, expiry time.Time) error {
	return client.Create(ctx, "/api/v1/namespaces/kube-system/secrets", &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + t.id},
		Type:       corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{
			"description":                    "rbacgate on node " + t.node,
			"token-id":                       t.id,
			"token-secret":                   t.secret,
			"expiration":                     expiry.UTC().Format(time.RFC3339),
			"usage-bootstrap-authentication": "true",
			"auth-extra-groups":              strings.Join(names.BootstrapGroups(t.node), ","),
		},
	}, nil)
}
