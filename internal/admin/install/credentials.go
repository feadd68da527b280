package install

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/kube/kubeconf"
	"github.com/rbacgate/rbacgate/internal/pki"
)

// credentials is all that one sidecar is given. It is made in memory before
// anything is written, so that bad input changes nothing.
type credentials struct {
	files  map[string][]byte // its configDir
	stored map[certdir.Usage]*tls.Certificate
}

func (r *run) makeCredentials(s sidecar, n node) (credentials, error) {
	switch {
	case s.isAPIServer():
		pair, err := r.pairFile(s, "health", healthLeaf())
		return credentials{files: map[string][]byte{healthFile: pair}}, err
	case s.source == bootstrapToken:
		kubeconfig, err := bootstrapKubeconfig(s.sourcePath)
		return credentials{files: map[string][]byte{bootstrapKubeconfigFile: kubeconfig}}, err
	}

	// The sidecars use the API server that the scheduler uses, but not its credential.
	cluster, err := loadKubeconfig(r.disk.path(schedulerKubeconfig))
	if err != nil {
		return credentials{}, err
	}
	want := clientLeaf(n)
	if s.own {
		want.Lifetime = ownLifetime
	}
	client, err := r.certificate(s, "client", want)
	if err != nil {
		return credentials{}, err
	}
	if s.own || s.source == givenFiles {
		return r.fixedCredentials(s, cluster, client, n)
	}
	serving, errServing := r.certificate(s, "serving", servingLeaf(n))
	kubeconfig, err := writeKubeconfig(cluster, &clientcmdapi.AuthInfo{})
	return credentials{
		files:  map[string][]byte{kubeconfigFile: kubeconfig},
		stored: map[certdir.Usage]*tls.Certificate{certdir.Client: client, certdir.Serving: serving},
	}, errors.Join(errServing, err)
}

func (s sidecar) credentialsFix() string {
	switch {
	case s.source == givenFiles:
		return "issue them as docs/configuration.md describes under \"An external CA\""
	case s.isAPIServer():
		return "kube-apiserver needs the CA's key on this node, or --certificates-from"
	case s.source == bootstrapToken:
		return "give --bootstrap-kubeconfig a file from \"rbacgate bootstrap-kubeconfig\""
	}
	return "without the CA's key on this node, give --certificates-from, or --bootstrap-kubeconfig with --authority=cluster"
}

// fixedCredentials are those that the sidecar does not renew.
func (r *run) fixedCredentials(s sidecar, cluster *rest.Config, client *tls.Certificate, n node) (credentials, error) {
	chain, key, errClient := pki.EncodeKeyPair(client)
	kubeconfig, err := writeKubeconfig(cluster, &clientcmdapi.AuthInfo{ClientCertificateData: chain, ClientKeyData: key})
	config := map[string][]byte{clientKubeconfigFile: kubeconfig}
	var errServing error
	if !s.own {
		config[servingFile], errServing = r.pairFile(s, "serving", servingLeaf(n))
	}
	return credentials{files: config}, errors.Join(errServing, errClient, err)
}

// pairFile returns a certificate and its key as one file, so that they change together.
func (r *run) pairFile(s sidecar, name string, want pki.Leaf) ([]byte, error) {
	pair, err := r.certificate(s, name, want)
	if err != nil {
		return nil, err
	}
	chain, key, err := pki.EncodeKeyPair(pair)
	return slices.Concat(chain, key), err
}

// bootstrapKubeconfig copies only the server, the CA and the token, so that
// admin.conf given by mistake never reaches a sidecar.
func bootstrapKubeconfig(path string) ([]byte, error) {
	config, err := loadKubeconfig(path)
	if err != nil {
		return nil, err
	}
	if id, secret, _ := strings.Cut(config.BearerToken, "."); len(id) != 6 || len(secret) != 16 {
		return nil, fmt.Errorf("%s holds no bootstrap token", path)
	}
	return writeKubeconfig(config, &clientcmdapi.AuthInfo{Token: config.BearerToken})
}

func loadKubeconfig(path string) (*rest.Config, error) {
	config, err := kubeconf.FindConfig(path)
	if err == nil {
		err = rest.LoadTLSFiles(config)
	}
	if err == nil && len(config.CAData) == 0 {
		err = errors.New("it names no certificate authority")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}

func writeKubeconfig(cluster *rest.Config, user *clientcmdapi.AuthInfo) ([]byte, error) {
	const name = "rbacgate"
	return clientcmd.Write(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: user},
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: cluster.Host, TLSServerName: cluster.ServerName, CertificateAuthorityData: cluster.CAData},
		},
	})
}

// saveCredentials writes them where a running sidecar picks them up. It can
// read its configuration, and write only its certificate directory.
func (r *run) saveCredentials(s sidecar, creds credentials) error {
	for name, data := range creds.files {
		if err := r.disk.write(configDir(s.component)+name, data, files.Access{Mode: 0o640, UID: -1, GID: r.gate.GID}); err != nil {
			return err
		}
	}
	dir := r.disk.path(configDir(s.component))
	if err := errors.Join(os.Chown(dir, -1, r.gate.GID), os.Chmod(dir, 0o750)); err != nil || !s.rotates() { //nolint:gosec // a directory
		return err
	}
	// Left to the kubelet, the directory would be root's.
	dir = r.disk.path(certsDir(s.component))
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.Chown(dir, r.gate.UID, r.gate.GID), os.Chmod(dir, 0o700)); err != nil { //nolint:gosec // a directory
		return err
	}
	store := certdir.Open(dir, &r.gate)
	for usage, pair := range creds.stored {
		if err := store.Save(usage, pair); err != nil {
			return err
		}
	}
	return nil
}

// pruneCredentials removes every credential that the sidecar of a manifest does not
// use: those of an earlier install or, after a rollback, those of this one.
func (r *run) pruneCredentials(m manifest) error {
	var unused []string
	for _, name := range []string{kubeconfigFile, bootstrapKubeconfigFile, clientKubeconfigFile, servingFile} {
		if !uses(m.sidecar(), configMount+name) {
			unused = append(unused, configDir(m.component)+name)
		}
	}
	switch dir := certsDir(m.component); {
	case uses(m.sidecar(), certsMount):
		unused = append(unused, dir+ownSubdir)
	case uses(m.sidecar(), certsMount+ownSubdir):
		unused = append(unused, certdir.Open(dir, nil).Files()...)
	default:
		unused = append(unused, dir)
	}
	return r.disk.remove(unused...)
}
