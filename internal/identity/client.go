package identity

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/pki"
)

var errNoAPI = errors.New("the gate has no API server to ask")

// connection is a client for one version of the files and one certificate. A
// certificate is presented only when a connection opens, so each gets its own.
type connection struct {
	access *access
	cert   *certificate
	api    *kube.Client
}

// Create posts in to the API server as the gate. Its errors are kube.Client's,
// or a plain one while the gate has no credential.
func (i *Identity) Create(ctx context.Context, path string, in, out any) error {
	return i.call(func(api *kube.Client) error { return api.Create(ctx, path, in, out) })
}

// Get reads path as the gate, into out unless that is nil. Its errors are Create's.
func (i *Identity) Get(ctx context.Context, path string, out any) error {
	return i.call(func(api *kube.Client) error { return api.Get(ctx, path, out) })
}

func (i *Identity) call(do func(*kube.Client) error) error {
	api, as, err := i.ownClient()
	if err != nil {
		return err
	}
	err = do(api)
	i.observe(as, err)
	return err
}

// observe takes the result of a call made with as, which is nil for a credential in files.
func (i *Identity) observe(as *certificate, err error) {
	if as != nil && as.observe(err) {
		i.wake()
	}
}

// UpstreamCredential returns the gate's own certificate or else its token, and
// never a credential that can bootstrap. The pointer changes only when the
// certificate does.
func (i *Identity) UpstreamCredential() (cert *tls.Certificate, token string, err error) {
	if i.client != nil {
		current := i.client.certificate()
		if err := current.lapsed(); err != nil {
			return nil, "", noCertificate(err)
		}
		return current.pair, "", nil
	}
	switch a := i.access.Load(); {
	case a == nil || a.user == nil:
		return nil, "", errors.New("the gate has no credential of its own")
	case a.user.cert != nil:
		return a.user.cert, "", nil
	case isBootstrapToken(a.user.auth.Token):
		return nil, "", errors.New("the gate's credential is a bootstrap token; add --rotate-certificates")
	case a.user.auth.Token != "":
		return nil, a.user.auth.Token, nil
	default:
		return nil, "", errors.New("the gate's kubeconfig holds neither a client certificate nor a token")
	}
}

// fileCertificate returns the client certificate in the kubeconfig, if the gate acts with one.
func (i *Identity) fileCertificate() *tls.Certificate {
	if a := i.access.Load(); i.client == nil && a != nil && a.user != nil {
		return a.user.cert
	}
	return nil
}

// isBootstrapToken goes by the form that Kubernetes gives them: an ID, a dot and a secret.
func isBootstrapToken(token string) bool {
	id, secret, _ := strings.Cut(token, ".")
	return len(id) == 6 && len(secret) == 16
}

func noCertificate(why error) error { return fmt.Errorf("the gate's own client certificate: %w", why) }

// ownClient returns a client that acts as the gate and, if that is with a requested
// certificate, which. An expired one is still tried, so that an API server that
// is down keeps looking like an outage.
func (i *Identity) ownClient() (*kube.Client, *certificate, error) {
	if i.client == nil {
		if a := i.access.Load(); a != nil {
			return a.api, nil, nil
		}
		return nil, nil, errNoAPI
	}
	i.connectionMu.Lock()
	defer i.connectionMu.Unlock()
	a, cert := i.access.Load(), i.client.certificate()
	if cert == nil {
		return nil, nil, noCertificate(errMissing)
	}
	if old := i.connection; old.access != a || old.cert != cert {
		chain, key, err := pki.EncodeKeyPair(cert.pair)
		if err != nil {
			return nil, nil, err
		}
		api, err := i.connect(credentials{a.cluster, &user{auth: &clientcmdapi.AuthInfo{ClientCertificateData: chain, ClientKeyData: key}}})
		if err != nil {
			return nil, nil, err
		}
		i.connection = connection{access: a, cert: cert, api: api}
		if old.api != nil {
			old.api.Close()
		}
	}
	return i.connection.api, cert, nil
}

// clientToRequest is ownClient for the CSR API, and the one place that hands out a
// credential which can bootstrap. It never does for a serving certificate, which the
// approver grants only to the holder of the node's client certificate.
func (i *Identity) clientToRequest(usage certdir.Usage) (*kube.Client, *certificate, error) {
	a, own := i.access.Load(), i.client.certificate()
	switch lapsed := own.lapsed(); {
	case i.client == nil:
	case usage == certdir.Client && a.user != nil && (lapsed != nil || errors.Is(own.problem(), errRefused)):
		return a.api, nil, nil
	case usage == certdir.Client && lapsed != nil:
		return nil, nil, errors.New("there is no credential to bootstrap with")
	case lapsed != nil:
		return nil, nil, noCertificate(lapsed)
	}
	return i.ownClient()
}
