package identity

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/net/http/httpguts"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/kube/kubeconf"
	"github.com/rbacgate/rbacgate/internal/pki"
)

// credentials is a kubeconfig's current context. It refers to no file: each was
// read through the poller, so that client-go's own partial reloading stays out of it.
type credentials struct {
	cluster *clientcmdapi.Cluster
	// user is nil if the context has no credential.
	user *user
}

type user struct {
	auth *clientcmdapi.AuthInfo
	// cert is nil unless auth has a client certificate.
	cert *tls.Certificate
}

func readKubeconfig(path string, read files.ReadFunc) (credentials, error) {
	data, err := read(path)
	if err != nil {
		return credentials{}, err
	}
	return parseKubeconfig(data, filepath.Dir(path), read)
}

func parseKubeconfig(data []byte, dir string, read files.ReadFunc) (credentials, error) {
	config, err := clientcmd.Load(data)
	if err != nil {
		return credentials{}, kubeconf.WithoutSecrets(err)
	}
	context := config.Contexts[config.CurrentContext]
	if context == nil {
		return credentials{}, fmt.Errorf("current-context %q names no context", config.CurrentContext)
	}
	cluster := config.Clusters[context.Cluster]
	if cluster == nil || cluster.Server == "" {
		return credentials{}, fmt.Errorf("cluster %q has no server", context.Cluster)
	}
	auth := config.AuthInfos[context.AuthInfo]
	if auth == nil {
		auth = &clientcmdapi.AuthInfo{}
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return credentials{}, err
	}
	paths := append(clientcmd.GetClusterFileReferences(cluster), clientcmd.GetAuthInfoFileReferences(auth)...)
	if err := clientcmd.ResolvePaths(paths, dir); err != nil {
		return credentials{}, err
	}
	return embed(cluster, auth, read)
}

// readServiceAccount finds what rest.InClusterConfig finds.
func readServiceAccount(dir string, read files.ReadFunc) (credentials, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return credentials{}, errors.New("this is not a pod")
	}
	found, err := embed(
		&clientcmdapi.Cluster{Server: "https://" + net.JoinHostPort(host, port), CertificateAuthority: filepath.Join(dir, "ca.crt")},
		&clientcmdapi.AuthInfo{TokenFile: filepath.Join(dir, "token")},
		read)
	if err != nil {
		return credentials{}, fmt.Errorf("the pod's service account is unusable: %w", err)
	}
	return found, nil
}

// embed replaces every reference to a file by the file's content.
func embed(cluster *clientcmdapi.Cluster, auth *clientcmdapi.AuthInfo, read files.ReadFunc) (credentials, error) {
	var token []byte
	for _, file := range []struct {
		path *string
		data *[]byte
	}{
		{&cluster.CertificateAuthority, &cluster.CertificateAuthorityData},
		{&auth.ClientCertificate, &auth.ClientCertificateData},
		{&auth.ClientKey, &auth.ClientKeyData},
		{&auth.TokenFile, &token},
	} {
		if *file.path == "" {
			continue
		}
		if len(*file.data) > 0 {
			return credentials{}, fmt.Errorf("both %s and embedded data are given for one item", *file.path)
		}
		data, err := read(*file.path)
		if err != nil {
			return credentials{}, err
		}
		if strings.TrimSpace(string(data)) == "" {
			return credentials{}, fmt.Errorf("%s is empty", *file.path)
		}
		*file.path, *file.data = "", data
	}
	if token != nil {
		auth.Token = string(token)
	}
	auth.Token = strings.TrimSpace(auth.Token)
	found, err := newUser(auth)
	return credentials{cluster: cluster, user: found}, err
}

func newUser(auth *clientcmdapi.AuthInfo) (*user, error) {
	if !httpguts.ValidHeaderFieldValue(auth.Token) {
		return nil, errors.New("the token is not one line of text")
	}
	if len(auth.ClientCertificateData) > 0 || len(auth.ClientKeyData) > 0 {
		cert, err := pki.ParseKeyPair(auth.ClientCertificateData, auth.ClientKeyData)
		if err != nil {
			return nil, fmt.Errorf("client certificate: %w", err)
		}
		// client-go parses it again, and must find the same chain.
		auth.ClientCertificateData, auth.ClientKeyData, err = pki.EncodeKeyPair(cert)
		return &user{auth: auth, cert: cert}, err
	}
	if auth.Token == "" && auth.Username == "" && auth.Exec == nil && auth.AuthProvider == nil {
		return nil, nil
	}
	return &user{auth: auth}, nil
}

// kubeconfig returns c as a file would hold it.
func (c credentials) kubeconfig() clientcmdapi.Config {
	const name = "default"
	config := clientcmdapi.NewConfig()
	config.CurrentContext = name
	config.Clusters[name] = c.cluster
	config.Contexts[name] = &clientcmdapi.Context{Cluster: name}
	if c.user != nil {
		config.Contexts[name].AuthInfo = name
		config.AuthInfos[name] = c.user.auth
	}
	return *config
}

func (c credentials) restConfig() (*rest.Config, error) {
	return clientcmd.NewNonInteractiveClientConfig(c.kubeconfig(), "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
}
