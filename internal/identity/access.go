package identity

import (
	"bytes"
	"cmp"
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

// reloadAccess publishes a new version of the files. Keepers find it at the end of the same poll.
func (i *Identity) reloadAccess(read files.ReadFunc) (*access, error) {
	loaded, err := i.options.loadAccess(read)
	if err != nil {
		return nil, err
	}
	old := i.access.Load()
	if old != nil {
		// A kubeconfig cut short still parses, since its users come last.
		if old.user != nil && loaded.user == nil && !i.options.RotateClient {
			return nil, errors.New("the new kubeconfig has no credential")
		}
		loaded.inherit(old)
		defer old.api.Close()
	}
	i.access.Store(loaded)
	if loaded.caWarning != nil {
		i.log.Warn("a CA bundle has faults", "file", "the API server's CA in "+cmp.Or(i.options.Kubeconfig, i.options.BootstrapKubeconfig, i.options.ServiceAccountDir), "error", loaded.caWarning)
	}
	if loaded.remember && loaded.user != nil {
		if err := saveCluster(i.options.dir(), loaded); err != nil {
			i.log.Warn("cannot save the API server's address; keep the bootstrap kubeconfig", "error", err)
		}
	}
	return loaded, nil
}

// fileError blames a flag.
type fileError struct {
	flag, path, fix string
	err             error
}

func (e *fileError) Error() string { return fmt.Sprintf("%s=%s: %v", e.flag, e.path, e.err) }

func (o *Options) loadAccess(read files.ReadFunc) (*access, error) {
	bootstrap, err := o.readBootstrap(read)
	if err != nil {
		return nil, &fileError{"--bootstrap-kubeconfig", o.BootstrapKubeconfig, "make one with rbacgate bootstrap-kubeconfig, readable by this user", err}
	}
	found, remember, err := o.findCluster(bootstrap, read)
	if err != nil {
		return nil, o.blame(err)
	}
	if o.BootstrapKubeconfig != "" {
		found.user = bootstrap.user
	}
	loaded, err := newAccess(found)
	if err != nil {
		return nil, o.blame(err)
	}
	loaded.remember = remember && o.CertDir != ""
	return loaded, nil
}

// findCluster also reports whether only the bootstrap kubeconfig, or its stored copy, names the cluster.
func (o *Options) findCluster(bootstrap credentials, read files.ReadFunc) (found credentials, remember bool, err error) {
	switch {
	case o.Kubeconfig != "":
		found, err = readKubeconfig(o.Kubeconfig, read)
	case o.BootstrapKubeconfig == "":
		found, err = readServiceAccount(o.ServiceAccountDir, read)
	case bootstrap.cluster != nil:
		return bootstrap, true, nil
	default:
		return o.rememberedCluster(read)
	}
	return found, false, err
}

// blame names the flag that says where the cluster is, unless err names one already.
func (o *Options) blame(err error) error {
	switch _, named := errors.AsType[*fileError](err); {
	case !named && o.Kubeconfig != "":
		return &fileError{"--kubeconfig", o.Kubeconfig, "give a kubeconfig that this user can read and that works with kubectl --kubeconfig", err}
	case !named && o.BootstrapKubeconfig != "":
		return &fileError{"--bootstrap-kubeconfig", o.BootstrapKubeconfig, "make one with rbacgate bootstrap-kubeconfig, or add --kubeconfig", err}
	default:
		return err
	}
}

// readBootstrap returns nothing if the file is gone, as it should be once used.
func (o *Options) readBootstrap(read files.ReadFunc) (credentials, error) {
	if o.BootstrapKubeconfig == "" {
		return credentials{}, nil
	}
	found, err := readKubeconfig(o.BootstrapKubeconfig, read)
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
	if found, err := readServiceAccount(o.ServiceAccountDir, read); err == nil {
		return found, false, nil
	}
	const fix = "put a new file from rbacgate bootstrap-kubeconfig at --bootstrap-kubeconfig, or add --kubeconfig"
	if !errors.Is(errStored, fs.ErrNotExist) {
		return credentials{}, false, &fileError{"--cert-dir", o.CertDir, "restore that file, or " + fix, errStored}
	}
	if store := o.dir(); store != nil {
		if _, err := store.Load(certdir.Client, read); err == nil {
			return credentials{}, false, &fileError{"--cert-dir", o.CertDir, fix,
				fmt.Errorf("%s is missing, and nothing else says where the API server is", store.ClusterPath())}
		}
	}
	return credentials{}, false, errors.New("it or a file it names does not exist, and nothing else says where the API server is")
}

// storedCluster returns what saveCluster kept. Its errors name the file at fault.
func (o *Options) storedCluster(read files.ReadFunc) (credentials, error) {
	store := o.dir()
	if store == nil {
		return credentials{}, fs.ErrNotExist
	}
	data, err := store.Cluster(read)
	if err != nil {
		return credentials{}, err
	}
	found, err := parseKubeconfig(data, o.CertDir, read)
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
	if a == nil || a.user == nil {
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
