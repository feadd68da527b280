package install

import (
	"crypto"
	"crypto/tls"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// clientCAFile follows kubeadm's certificatesDir, by way of the API server's flags.
func (r *run) clientCAFile() string {
	return r.fileInFlag(apiServerName, "client-ca-file", kubernetesDir+"/pki/ca.crt")
}

// fileInFlag returns where the node has the file that a component's flag names.
func (r *run) fileInFlag(name, flag, standard string) string {
	_, p, err := r.readManifest(component{name: name})
	if err != nil {
		return standard
	}
	path := p.flag(flag, standard)
	if onHost, ok := p.hostPath(path); ok {
		return onHost
	}
	return path
}

// signingCA returns a CA that the API server trusts, with its key. While the
// cluster's CA is being replaced it trusts two, in either order, and the one that
// stays is the one that the controller manager signs with.
func (r *run) signingCA() (*tls.Certificate, error) {
	caFile := r.clientCAFile()
	trusted, err := certutil.CertsFromFile(r.disk.path(caFile))
	if err != nil {
		return nil, err
	}
	beside := keyBeside(caFile)
	for _, keyFile := range slices.Compact([]string{r.fileInFlag("kube-controller-manager", "cluster-signing-key-file", beside), beside}) {
		var key any
		if key, err = keyutil.PrivateKeyFromFile(r.disk.path(keyFile)); err != nil {
			continue
		}
		for _, ca := range trusted {
			if isKeyOf(key, ca.PublicKey) {
				return &tls.Certificate{Certificate: [][]byte{ca.Raw}, PrivateKey: key, Leaf: ca}, nil
			}
		}
		err = fmt.Errorf("%s is not the key of any CA in that file", keyFile)
	}
	return nil, err
}

func isKeyOf(key any, public crypto.PublicKey) bool {
	signer, isSigner := key.(crypto.Signer)
	known, isKnown := public.(interface{ Equal(crypto.PublicKey) bool })
	return isSigner && isKnown && known.Equal(signer.Public())
}

// keyBeside returns NAME.key for NAME.crt, as kubeadm names them.
func keyBeside(certFile string) string {
	return strings.TrimSuffix(certFile, filepath.Ext(certFile)) + ".key"
}
