package install

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/kube"
)

const schedulerKubeconfig = kubernetesDir + "/scheduler.conf"

// credentials is all that one sidecar is given. It is made in memory before
// anything is written, so that bad input changes nothing.
type credentials struct {
	files  map[string][]byte // its configDir
	stored map[certdir.Usage]*tls.Certificate
}

func (r *run) makeCredentials(c change, n node) (credentials, error) {
	switch {
	case c.isAPIServer():
		pair, err := r.pairFile(c, "health", healthProfile())
		return credentials{files: map[string][]byte{healthFile: pair}}, err
	case c.source == bootstrapToken:
		kubeconfig, err := bootstrapKubeconfig(c.sourcePath)
		return credentials{files: map[string][]byte{bootstrapKubeconfigFile: kubeconfig}}, err
	}

	// The sidecars use the API server that the scheduler uses, but not its credential.
	cluster, err := loadKubeconfig(r.disk.path(schedulerKubeconfig))
	if err != nil {
		return credentials{}, err
	}
	profile := clientProfile(n)
	if c.own {
		profile.lifetime = ownLifetime
	}
	client, err := r.certificate(c, "client", profile)
	if err != nil {
		return credentials{}, err
	}
	if c.own || c.source == givenFiles {
		return r.fixedCredentials(c, cluster, client, n)
	}
	serving, errServing := r.certificate(c, "serving", servingProfile(n))
	kubeconfig, err := writeKubeconfig(cluster, &clientcmdapi.AuthInfo{})
	return credentials{
		files:  map[string][]byte{kubeconfigFile: kubeconfig},
		stored: map[certdir.Usage]*tls.Certificate{certdir.Client: client, certdir.Serving: serving},
	}, errors.Join(errServing, err)
}

// fixedCredentials are those that the sidecar does not renew.
func (r *run) fixedCredentials(c change, cluster *rest.Config, client *tls.Certificate, n node) (credentials, error) {
	chain, key, errClient := encodePair(client)
	kubeconfig, err := writeKubeconfig(cluster, &clientcmdapi.AuthInfo{ClientCertificateData: chain, ClientKeyData: key})
	files := map[string][]byte{clientKubeconfigFile: kubeconfig}
	var errServing error
	if !c.own {
		files[servingFile], errServing = r.pairFile(c, "serving", servingProfile(n))
	}
	return credentials{files: files}, errors.Join(errServing, errClient, err)
}

// pairFile returns a certificate and its key as one file, so that they change together.
func (r *run) pairFile(c change, name string, p profile) ([]byte, error) {
	pair, err := r.certificate(c, name, p)
	if err != nil {
		return nil, err
	}
	chain, key, err := encodePair(pair)
	return slices.Concat(chain, key), err
}

// certificate reads the pair of that name from --certificates-from, or else signs one.
func (r *run) certificate(c change, name string, p profile) (*tls.Certificate, error) {
	caFile := r.disk.path(r.clientCAFile())
	clientCAs, err := certutil.NewPool(caFile)
	if err != nil {
		return nil, err
	}
	var pair *tls.Certificate
	source := "a certificate signed with " + caFile
	if c.source == givenFiles {
		source = filepath.Join(c.sourcePath, name+".crt")
		if pair, err = loadPair(source); err == nil {
			err = checkIsNoComponents(pair, filepath.Dir(caFile))
		}
	} else if pair, err = r.signingCA(); err == nil {
		pair, err = p.sign(pair)
	}
	if err == nil {
		err = p.accept(pair, clientCAs)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return pair, nil
}

// checkIsNoComponents refuses the keys in kubeadm's directory that would do for a
// serving certificate. With one, a sidecar could pass as the API server or write to etcd.
func checkIsNoComponents(pair *tls.Certificate, pkiDir string) error {
	for _, name := range []string{"apiserver.crt", "etcd/server.crt", "etcd/peer.crt"} {
		path := filepath.Join(pkiDir, name)
		if chain, err := certutil.CertsFromFile(path); err == nil && bytes.Equal(chain[0].RawSubjectPublicKeyInfo, pair.Leaf.RawSubjectPublicKeyInfo) {
			return fmt.Errorf("it has the key of %s, which a sidecar must not hold", path)
		}
	}
	return nil
}

// loadPair reads NAME.crt and NAME.key, as kubeadm names them.
func loadPair(certFile string) (*tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(certFile, keyBeside(certFile))
	return &pair, err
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
	config, err := kube.FindConfig(path)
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
func (r *run) saveCredentials(c change, creds credentials) error {
	for name, data := range creds.files {
		if err := r.disk.write(configDir(c.component)+"/"+name, data, files.Access{Mode: 0o640, UID: -1, GID: r.gate.GID}); err != nil {
			return err
		}
	}
	dir := r.disk.path(configDir(c.component))
	if err := errors.Join(os.Chown(dir, -1, r.gate.GID), os.Chmod(dir, 0o750)); err != nil || !c.rotates() { //nolint:gosec // a directory
		return err
	}
	// Left to the kubelet, the directory would be root's.
	dir = r.disk.path(certsDir(c.component))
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
func (r *run) pruneCredentials(c component, manifest []byte) error {
	p, err := decodePod(manifest, c)
	if err != nil {
		return err
	}
	var unused []string
	for _, name := range []string{kubeconfigFile, bootstrapKubeconfigFile, clientKubeconfigFile, servingFile} {
		if !p.sidecarUses(configMount + "/" + name) {
			unused = append(unused, configDir(c)+"/"+name)
		}
	}
	switch {
	case p.sidecarUses(certsMount):
		unused = append(unused, certsDir(c)+ownSubdir)
	case p.sidecarUses(certsMount + ownSubdir):
		unused = append(unused, certdir.Open(certsDir(c), nil).Files()...)
	default:
		unused = append(unused, certsDir(c))
	}
	return r.disk.remove(unused...)
}
