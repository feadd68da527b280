package install

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
)

// warnAhead is how long before a client certificate's end --check warns of it.
const warnAhead = 30 * 24 * time.Hour

const installAgain = `"rbacgate install" again`

// check fails unless each sidecar that should be there is in its manifest and
// has a patch to keep it there. Without --components, those are the ones of
// which any trace is found.
func (r *run) check() error {
	components := componentsNamed(r.Components)
	if len(components) == 0 {
		components = r.installed()
	}
	if len(components) == 0 {
		return errors.New("no sidecar is installed on this node")
	}
	var broken []string
	for _, c := range components {
		var warning string
		err := r.checkComponent(c)
		if err == nil {
			warning, err = r.checkCredentials(c)
		}
		switch {
		case err != nil:
			r.say("%s: %v", c.name, err)
			broken = append(broken, c.name)
		case warning != "":
			r.say("%s: warning: %s", c.name, warning)
		default:
			r.say("%s: ok", c.name)
		}
	}
	if len(broken) == 0 {
		return nil
	}
	return fmt.Errorf("run %s, with --components=%s", installAgain, strings.Join(broken, ","))
}

func (r *run) checkComponent(c component) error {
	_, p, err := r.readManifest(c)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", manifestPath(c), err)
	case p.sidecar() == nil:
		return fmt.Errorf("%s has no sidecar; kubeadm drops it when it runs without --patches %s", manifestPath(c), r.patchesArgument())
	case r.disk.exists(rollbackPath(c)):
		return errors.New("an install was interrupted")
	case r.Image != "" && p.sidecar()["image"] != r.Image:
		return fmt.Errorf("the sidecar runs %v, not %s", p.sidecar()["image"], r.Image)
	case r.Authority != "" && !c.isAPIServer() && p.authority() != r.Authority:
		return fmt.Errorf("its authority is %s, not %s", p.authority(), r.Authority)
	case !r.disk.exists(patchPath(r.patchesDir, c)):
		return fmt.Errorf("%s is missing, so the next upgrade would drop the sidecar", patchPath(r.patchesDir, c))
	case !r.disk.exists(backupPath(c)):
		return errors.New("the sidecar is there, but install has not given it credentials")
	}
	if _, fix, err := c.front(p); err != nil {
		return fmt.Errorf("%w; first %s", err, fix)
	}
	return nil
}

// checkCredentials looks for what only another install can mend.
func (r *run) checkCredentials(c component) (warning string, err error) {
	_, p, err := r.readManifest(c)
	if err != nil {
		return "", err
	}
	ofCertificate, err := r.checkClientCertificate(c, p)
	if err != nil {
		return "", err
	}
	ofTrust, err := r.checkTrust(c, p)
	return cmp.Or(ofCertificate, ofTrust), err
}

// clientCertificate returns nil for a sidecar that can get a new one with a token.
func (r *run) clientCertificate(c component, p pod) (pair *tls.Certificate, renews bool, err error) {
	dir := r.disk.path(configDir(c))
	switch {
	case c.isAPIServer():
		pair, err := tls.LoadX509KeyPair(dir+"/"+healthFile, dir+"/"+healthFile)
		return &pair, false, err
	case p.sidecarUses(configMount + "/" + clientKubeconfigFile):
		config, err := loadKubeconfig(dir + "/" + clientKubeconfigFile)
		if err != nil {
			return nil, false, err
		}
		pair, err := tls.X509KeyPair(config.CertData, config.KeyData)
		return &pair, false, err
	case p.sidecarUses(configMount + "/" + kubeconfigFile):
		pair, err = certdir.Open(r.disk.path(certsDir(c)), nil).Load(certdir.Client, files.Read)
		if !errors.Is(err, fs.ErrNotExist) { // a running sidecar replaces one that was deleted
			return pair, true, err
		}
	}
	return nil, true, nil
}

func (r *run) checkClientCertificate(c component, p pod) (warning string, err error) {
	pair, renews, err := r.clientCertificate(c, p)
	if err != nil {
		return "", fmt.Errorf("its client certificate cannot be read: %w", err)
	}
	if pair == nil {
		return "", nil
	}
	clientCAs, err := certutil.NewPool(r.disk.path(r.clientCAFile()))
	if err != nil {
		return "", err
	}
	if err := (profile{subject: pair.Leaf.Subject, usage: x509.ExtKeyUsageClientAuth}).accept(pair, clientCAs); err != nil {
		return "", fmt.Errorf("the API server would refuse its client certificate: %w", err)
	}
	if end := pair.Leaf.NotAfter; !renews && time.Until(end) < warnAhead {
		return fmt.Sprintf("its client certificate expires on %s; run %s before then", end.Format(time.DateOnly), installAgain), nil
	}
	// Without the CA's key, the node cannot tell which CA is to stay.
	if ca, err := r.signingCA(); err == nil && len(pair.Certificate) == 1 && pair.Leaf.CheckSignatureFrom(ca.Leaf) != nil {
		return "its client certificate is not from the CA that the cluster now signs with; run " + installAgain + " before the API server stops trusting the other", nil
	}
	return "", nil
}

// checkTrust compares the sidecar's copy of the cluster's CAs with the scheduler's, from which it was made.
func (r *run) checkTrust(c component, p pod) (warning string, err error) {
	for _, name := range []string{kubeconfigFile, clientKubeconfigFile} {
		if !p.sidecarUses(configMount + "/" + name) {
			continue
		}
		sidecars, errSidecar := trustedBy(r.disk.path(configDir(c) + "/" + name))
		nodes, errNode := trustedBy(r.disk.path(schedulerKubeconfig))
		switch {
		case errSidecar != nil || errNode != nil:
			return "", errors.Join(errSidecar, errNode)
		case !includes(sidecars, nodes):
			return "", fmt.Errorf("%s has a CA that the sidecar does not trust", schedulerKubeconfig)
		case !includes(nodes, sidecars):
			return "it still trusts a CA that " + schedulerKubeconfig + " no longer has; run " + installAgain + " to drop that one", nil
		}
	}
	return "", nil
}

func trustedBy(kubeconfig string) ([]*x509.Certificate, error) {
	config, err := loadKubeconfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	cas, err := certutil.ParseCertsPEM(config.CAData)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kubeconfig, err)
	}
	return cas, nil
}

func includes(all, some []*x509.Certificate) bool {
	return !slices.ContainsFunc(some, func(ca *x509.Certificate) bool { return !slices.ContainsFunc(all, ca.Equal) })
}

// installed returns the components that have a sidecar, or a file of ours.
func (r *run) installed() []component {
	var found []component
	for _, c := range allComponents() {
		_, p, _ := r.readManifest(c)
		if p.sidecar() != nil || slices.ContainsFunc(r.filesOf(c), r.disk.exists) {
			found = append(found, c)
		}
	}
	return found
}
