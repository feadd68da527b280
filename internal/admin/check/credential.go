package check

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"unicode"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/problem"
)

// tokenSeconds is the shortest life that the API server gives a token.
const tokenSeconds = 600

// credential is what to scrape with: a token, a certificate, or for the zero value nothing.
type credential struct {
	token       string
	certificate *tls.Certificate
	description string
	user        string // "" if only the gate can tell
	account     kube.Account
	ofMonitors  bool
}

func clientCertificate(config *tls.Config) (credential, error) {
	if config.GetClientCertificate == nil {
		return credential{}, nil
	}
	certificate, err := config.GetClientCertificate(&tls.CertificateRequestInfo{})
	if err != nil || certificate == nil || len(certificate.Certificate) == 0 {
		return credential{}, err
	}
	leaf, err := x509.ParseCertificate(certificate.Certificate[0])
	if err != nil {
		return credential{}, err
	}
	user := leaf.Subject.CommonName
	return credential{certificate: certificate, user: user, description: "the client certificate of " + user}, nil
}

func readToken(path string, problems *problem.List) credential {
	data, err := files.Read(path)
	token := strings.TrimSpace(string(data))
	if err != nil {
		problems.Add("--token-file", path, err.Error(), "name a readable file")
	} else if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r >= unicode.MaxASCII }) {
		problems.Add("--token-file", path, "does not hold one token and nothing else", "write it with: kubectl create token NAME > FILE")
	}
	found := credential{token: token, description: "the token in " + path, account: kube.AccountOfToken(token)}
	if found.account.Name != "" {
		found.user = found.account.User()
	}
	return found
}

func parseServiceAccount(text string, problems *problem.List) kube.Account {
	namespace, name, _ := strings.Cut(text, "/")
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		problems.Add("--service-account", text, "not a namespace and a name", "write it as monitoring/prometheus")
	}
	return kube.Account{Namespace: namespace, Name: name}
}

// tokenFor gets the token that a pod of the account would have.
func (c *cluster) tokenFor(ctx context.Context, account kube.Account) (credential, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenSeconds))}}
	var reply authenticationv1.TokenRequest
	description := "service account " + account.Namespace + "/" + account.Name
	err := c.create(ctx, "/api/v1/namespaces/"+account.Namespace+"/serviceaccounts/"+account.Name+"/token", request, &reply)
	if apierrors.IsNotFound(err) {
		return credential{}, fmt.Errorf("there is no %s; list them with: kubectl get serviceaccounts --all-namespaces", description)
	}
	if err != nil {
		return credential{}, fmt.Errorf("getting a token for %s: %w", description, err)
	}
	return credential{
		token:       reply.Status.Token,
		description: "the token of " + description,
		user:        account.User(),
		account:     account,
	}, nil
}
