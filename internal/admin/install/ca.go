package install

import (
	"crypto/tls"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/pki"
)

// clusterCA is what the API server trusts for client certificates.
type clusterCA struct {
	file    string
	trusted pki.Bundle
	// signer is a trusted CA with its key. If the node has none, errSigner says why.
	signer    *tls.Certificate
	errSigner error
}

// readClusterCA follows kubeadm's certificatesDir, by way of the components' flags. While
// the cluster's CA is being replaced the API server trusts two, in either order, and the
// one that stays is the one that the controller manager signs with.
func (r *run) readClusterCA() (ca clusterCA, err error) {
	ca.file = r.fileInFlag(apiServerName, "client-ca-file", kubernetesDir+"/pki/ca.crt")
	if ca.trusted, err = files.ReadBundle(ca.file, r.disk.read); err != nil {
		return ca, fmt.Errorf("%s: %w", ca.file, err)
	}
	if ca.trusted.Warning != nil {
		r.say("Warning: %s: %v", ca.file, ca.trusted.Warning)
	}
	beside := keyBeside(ca.file)
	for _, keyFile := range slices.Compact([]string{r.fileInFlag(controllerManagerName, "cluster-signing-key-file", beside), beside}) {
		if ca.signer, ca.errSigner = r.readSigner(keyFile, ca.trusted); ca.errSigner == nil {
			break
		}
	}
	return ca, nil
}

func (r *run) readSigner(keyFile string, trusted pki.Bundle) (*tls.Certificate, error) {
	text, err := r.disk.read(keyFile)
	if err != nil {
		return nil, err
	}
	key, err := pki.ParseKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", keyFile, err)
	}
	for _, ca := range trusted.Certificates {
		if pki.IsKeyOf(key, ca) {
			return &tls.Certificate{Certificate: [][]byte{ca.Raw}, PrivateKey: key, Leaf: ca}, nil
		}
	}
	return nil, fmt.Errorf("%s is not the key of any CA in that file", keyFile)
}

// fileInFlag returns where the node has the file that a component's flag names.
func (r *run) fileInFlag(name, flag, standard string) string {
	m, err := r.readManifest(component{name: name})
	if err != nil {
		return standard
	}
	path := m.main.Flags.ValueOr(flag, standard)
	if onHost, ok := m.hostPath(path); ok {
		return onHost
	}
	return path
}

// keyBeside returns NAME.key for NAME.crt, as kubeadm names them.
func keyBeside(certFile string) string {
	return strings.TrimSuffix(certFile, filepath.Ext(certFile)) + ".key"
}
