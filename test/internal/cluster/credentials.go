package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"

	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// Credential is what a client presents. The zero value is anonymous.
type Credential struct {
	Cert      *pki.Cert
	Token     string
	TokenFile string
}

// RESTConfig returns the configuration of a client with that credential, and with no rate limit.
func (c *Cluster) RESTConfig(credential Credential) *rest.Config {
	config := &rest.Config{Host: c.URL, BearerToken: credential.Token, BearerTokenFile: credential.TokenFile, QPS: -1}
	config.CAData = c.CA.CertPEM
	if credential.Cert != nil {
		config.CertData, config.KeyData = credential.Cert.CertPEM, credential.Cert.KeyPEM
	}
	return config
}

// KubeconfigFor returns a kubeconfig with the CA and the credential embedded.
func (c *Cluster) KubeconfigFor(credential Credential) []byte {
	config := c.RESTConfig(credential)
	data, err := json.MarshalIndent(clientcmdv1.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: "default",
		Clusters: []clientcmdv1.NamedCluster{{Name: "default", Cluster: clientcmdv1.Cluster{Server: c.URL, CertificateAuthorityData: config.CAData}}},
		Contexts: []clientcmdv1.NamedContext{{Name: "default", Context: clientcmdv1.Context{Cluster: "default", AuthInfo: "default"}}},
		AuthInfos: []clientcmdv1.NamedAuthInfo{{Name: "default", AuthInfo: clientcmdv1.AuthInfo{
			Token: credential.Token, TokenFile: credential.TokenFile, ClientCertificateData: config.CertData, ClientKeyData: config.KeyData,
		}}},
	}, "", "  ")
	if err != nil {
		panic(err) // strings and bytes always encode
	}
	return data
}

// Account is a service account with a token.
type Account struct {
	Namespace, Name string
	// User is its name in RBAC and in the gate's log.
	User  string
	Token string
}

// TokenOptions shape a token. By default it is for the API server and lasts a day.
type TokenOptions struct {
	Audiences []string
	// Duration is at least ten minutes.
	Duration time.Duration
	// Pod binds the token to that existing pod, and so to its node.
	Pod string
}

// ServiceAccount returns a new token, after creating the account and its namespace if they are missing.
func (c *Cluster) ServiceAccount(namespace, name string, options TokenOptions) (Account, error) {
	ctx, accounts := context.Background(), "/api/v1/namespaces/"+namespace+"/serviceaccounts"
	for _, object := range [][2]string{{"/api/v1/namespaces", namespace}, {accounts, name}} {
		err := c.Client.Create(ctx, object[0], map[string]any{"metadata": map[string]string{"name": object[1]}}, nil)
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return Account{}, err
		}
	}
	request := authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences:         options.Audiences,
		ExpirationSeconds: new(int64(cmp.Or(options.Duration, 24*time.Hour).Seconds())),
	}}
	if options.Pod != "" {
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: options.Pod}
	}
	err := c.Client.Create(ctx, accounts+"/"+name+"/token", request, &request)
	return Account{namespace, name, "system:serviceaccount:" + namespace + ":" + name, request.Status.Token}, err
}

// UniqueName returns prefix with a random suffix, for objects and users of tests that share a cluster.
func UniqueName(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:10]) }
