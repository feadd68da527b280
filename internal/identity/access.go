package identity

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"

	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/reload"
)

// access is one version of what the files say about reaching the API server.
// With --rotate-certificates its user is only ever used to bootstrap.
type access struct {
	credentials
	// ca is nil if the cluster names none.
	ca *x509.CertPool
	// api acts as the user.
	api *kube.Client
}

// fileError blames a flag.
type fileError struct {
	flag, path, fix string
	err             error
}

func (e *fileError) Error() string { return fmt.Sprintf("%s=%s: %v", e.flag, e.path, e.err) }

const kubeconfigFix = "give a kubeconfig that this user can read and that works with kubectl --kubeconfig"

func (o *Options) loadAccess(read reload.ReadFunc) (*access, error) {
	var bootstrap credentials
	if o.bootstrapKubeconfig != "" {
		var err error
		if bootstrap, err = o.readBootstrap(read); err != nil {
			return nil, &fileError{"--bootstrap-kubeconfig", o.bootstrapKubeconfig, "make one with rbacgate bootstrap-kubeconfig, readable by this user", err}
		}
	}
	blame := func(err error) error { return err }
	found, err := bootstrap, error(nil)
	switch {
	case o.kubeconfig != "":
		blame = func(err error) error { return &fileError{"--kubeconfig", o.kubeconfig, kubeconfigFix, err} }
		found, err = readKubeconfig(o.kubeconfig, read)
	case o.bootstrapKubeconfig != "":
		blame = func(err error) error {
			return &fileError{"--bootstrap-kubeconfig", o.bootstrapKubeconfig, "make one with rbacgate bootstrap-kubeconfig, or add --kubeconfig", err}
		}
		if found.cluster == nil {
			found, err = o.rememberedCluster(read)
		}
	default:
		found, err = readServiceAccount(o.serviceAccountDir, read)
	}
	if err != nil {
		return nil, blame(err)
	}
	if o.bootstrapKubeconfig != "" {
		found.user = bootstrap.user
	}
	loaded, err := newAccess(found)
	if err != nil {
		return nil, blame(err)
	}
	return loaded, nil
}

// readBootstrap returns nothing if the file is gone, as it should be once used.
func (o *Options) readBootstrap(read reload.ReadFunc) (credentials, error) {
	found, err := readKubeconfig(o.bootstrapKubeconfig, read)
	if errors.Is(err, fs.ErrNotExist) {
		return credentials{}, nil
	}
	if err == nil && found.user == nil {
		err = errors.New("it has no credential")
	}
	return found, err
}

// rememberedCluster finds the API server once the bootstrap kubeconfig is gone.
func (o *Options) rememberedCluster(read reload.ReadFunc) (credentials, error) {
	if store := o.store(); store != nil {
		if data, err := store.Cluster(read); err == nil {
			if found, err := parseKubeconfig(data, o.certDir, read); err == nil {
				return found, nil
			}
		}
	}
	if found, err := readServiceAccount(o.serviceAccountDir, read); err == nil {
		return found, nil
	}
	return credentials{}, errors.New("it or a file it names does not exist, and nothing else says where the API server is")
}

// rememberCluster keeps what rememberedCluster needs, if only the bootstrap kubeconfig says it.
func (o *Options) rememberCluster(a *access) error {
	store := o.store()
	if store == nil || o.kubeconfig != "" || o.bootstrapKubeconfig == "" || a.user == nil {
		return nil
	}
	data, err := clientcmd.Write(credentials{cluster: a.cluster}.kubeconfig())
	if err != nil {
		return err
	}
	return store.SaveCluster(data)
}

func newAccess(found credentials) (*access, error) {
	a := &access{credentials: found}
	var err error
	if bundle := found.cluster.CertificateAuthorityData; len(bundle) > 0 {
		if a.ca, err = certutil.NewPoolFromBytes(bundle); err != nil {
			return nil, fmt.Errorf("certificate authority: %w", err)
		}
	}
	a.api, err = found.connect()
	return a, err
}

func (c credentials) connect() (*kube.Client, error) {
	config, err := c.restConfig()
	if err != nil {
		return nil, err
	}
	return kube.New(config)
}

// inherit keeps the pointers of what has not changed, since callers take a new
// pointer as the signal to drop their connections and caches.
func (a *access) inherit(old *access) {
	if bytes.Equal(a.cluster.CertificateAuthorityData, old.cluster.CertificateAuthorityData) {
		a.ca = old.ca
	}
	if a.user != nil && old.user != nil && bytes.Equal(a.user.auth.ClientCertificateData, old.user.auth.ClientCertificateData) {
		a.user.cert = old.user.cert
	}
}
