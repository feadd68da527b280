package identity

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/pki"
)

// access is one version of what the files say about reaching the API server.
// With --rotate-certificates its user is only ever used to bootstrap.
type access struct {
	credentials
	// ca is nil if the cluster names none.
	ca *x509.CertPool
	// caWarning is what was left out of ca.
	caWarning error
	// api acts as the user.
	api *kube.Client
	// remember says that a start without the bootstrap kubeconfig needs the cluster from --cert-dir.
	remember bool
}

// fileError blames a flag.
type fileError struct {
	flag, path, fix string
	err             error
}

func (e *fileError) Error() string { return fmt.Sprintf("%s=%s: %v", e.flag, e.path, e.err) }

const kubeconfigFix = "give a kubeconfig that this user can read and that works with kubectl --kubeconfig"

func (o *Options) loadAccess(read files.ReadFunc) (*access, error) {
	var bootstrap credentials
	if o.bootstrapKubeconfig != "" {
		var err error
		if bootstrap, err = o.readBootstrap(read); err != nil {
			return nil, &fileError{"--bootstrap-kubeconfig", o.bootstrapKubeconfig, "make one with rbacgate bootstrap-kubeconfig, readable by this user", err}
		}
	}
	blame := func(err error) error { return err }
	found, remember, err := bootstrap, false, error(nil)
	switch {
	case o.kubeconfig != "":
		blame = func(err error) error { return &fileError{"--kubeconfig", o.kubeconfig, kubeconfigFix, err} }
		found, err = readKubeconfig(o.kubeconfig, read)
	case o.bootstrapKubeconfig != "":
		blame = func(err error) error {
			return &fileError{"--bootstrap-kubeconfig", o.bootstrapKubeconfig, "make one with rbacgate bootstrap-kubeconfig, or add --kubeconfig", err}
		}
		if remember = true; found.cluster == nil {
			found, remember, err = o.rememberedCluster(read)
		}
		if _, named := errors.AsType[*fileError](err); named {
			return nil, err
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
	loaded.remember = remember && o.certDir != ""
	return loaded, nil
}

// readBootstrap returns nothing if the file is gone, as it should be once used.
func (o *Options) readBootstrap(read files.ReadFunc) (credentials, error) {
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
func (o *Options) rememberedCluster(read files.ReadFunc) (found credentials, stored bool, err error) {
	found, errStored := o.storedCluster(read)
	if errStored == nil {
		return found, true, nil
	}
	if found, err := readServiceAccount(o.serviceAccountDir, read); err == nil {
		return found, false, nil
	}
	const fix = "put a new file from rbacgate bootstrap-kubeconfig at --bootstrap-kubeconfig, or add --kubeconfig"
	if !errors.Is(errStored, fs.ErrNotExist) {
		return credentials{}, false, &fileError{"--cert-dir", o.certDir, "restore that file, or " + fix, errStored}
	}
	if store := o.store(); store != nil {
		if _, err := store.Load(certdir.Client, read); err == nil {
			return credentials{}, false, &fileError{"--cert-dir", o.certDir, fix,
				fmt.Errorf("%s is missing, and nothing else says where the API server is", store.ClusterPath())}
		}
	}
	return credentials{}, false, errors.New("it or a file it names does not exist, and nothing else says where the API server is")
}

// storedCluster returns what saveCluster kept. Its errors name the file at fault.
func (o *Options) storedCluster(read files.ReadFunc) (credentials, error) {
	store := o.store()
	if store == nil {
		return credentials{}, fs.ErrNotExist
	}
	data, err := store.Cluster(read)
	if err != nil {
		return credentials{}, err
	}
	found, err := parseKubeconfig(data, o.certDir, read)
	if err == nil {
		_, err = found.clusterCA()
	}
	if err != nil {
		return credentials{}, fmt.Errorf("%s is damaged: %w", store.ClusterPath(), err)
	}
	return found, nil
}

func newAccess(found credentials) (*access, error) {
	bundle, err := found.clusterCA()
	if err != nil {
		return nil, err
	}
	a := &access{credentials: found, caWarning: bundle.Warning}
	if len(bundle.Certificates) > 0 {
		// client-go parses it again, and must find the same ones.
		a.ca, a.cluster.CertificateAuthorityData = bundle.Pool(), pki.EncodeCertificates(bundle.Certificates...)
	}
	a.api, err = a.connect()
	return a, err
}

// clusterCA is empty if the cluster names none.
func (c credentials) clusterCA() (pki.Bundle, error) {
	if len(c.cluster.CertificateAuthorityData) == 0 {
		return pki.Bundle{}, nil
	}
	bundle, err := pki.ParseBundle(c.cluster.CertificateAuthorityData)
	if err != nil {
		return bundle, fmt.Errorf("certificate authority: %w", err)
	}
	return bundle, nil
}

// account returns the service account whose token the gate has, if any.
func (a *access) account() kube.Account {
	if a.user == nil {
		return kube.Account{}
	}
	return kube.AccountOfToken(a.user.auth.Token)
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
