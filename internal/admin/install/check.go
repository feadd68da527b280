package install

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/pki"
)

// warnAhead is how long before a client certificate's end Check warns of it.
const warnAhead = 30 * 24 * time.Hour

const installAgain = `"rbacgate install" again`

// Check fails unless each sidecar that should be there is in its manifest, has a
// patch to keep it there, and has credentials that fit the cluster's CA. Unless the
// options name them, those are the ones of which any trace is found. It changes nothing.
func (h Host) Check(o Options, out io.Writer) error {
	return h.locked(o, out, func(r *run) error {
		components := componentsNamed(o.Components...)
		if len(components) == 0 {
			components = r.installed()
		}
		if len(components) == 0 {
			return errors.New("no sidecar is installed on this node")
		}
		var broken []string
		for _, c := range components {
			switch warning, err := r.check(c); {
			case err != nil:
				r.say("%s: %v", c.name, err)
				broken = append(broken, c.name)
			case warning != "":
				r.say("%s: warning: %s", c.name, warning)
			default:
				r.say("%s: ok", c.name)
			}
		}
		if len(broken) > 0 {
			return fmt.Errorf("run %s, with --components=%s", installAgain, strings.Join(broken, ","))
		}
		return nil
	})
}

func (r *run) check(c component) (warning string, err error) {
	m, err := r.readManifest(c)
	if err != nil {
		return "", fmt.Errorf("%s: %w", manifestPath(c), err)
	}
	if err := r.checkSidecar(m); err != nil {
		return "", err
	}
	ofCertificate, err := r.checkClientCertificate(m)
	if err != nil {
		return "", err
	}
	ofTrust, err := r.checkTrust(m)
	return cmp.Or(ofCertificate, ofTrust), err
}

func (r *run) checkSidecar(m manifest) error {
	c := m.component
	if m.sidecar() == nil {
		return fmt.Errorf("%s has no sidecar; kubeadm drops it when it runs without --patches %s", manifestPath(c), r.patchesArgument())
	}
	switch s, o := sidecarOf(c, m.sidecar()), r.options; {
	case r.disk.exists(rollbackPath(c)):
		return errors.New("an install was interrupted")
	case o.Image != "" && s.image != o.Image:
		return fmt.Errorf("the sidecar runs %s, not %s", s.image, o.Image)
	case o.Authority != "" && !c.isAPIServer() && s.authority() != o.Authority:
		return fmt.Errorf("its authority is %s, not %s", s.authority(), o.Authority)
	case o.SignerNamespace != nil && !c.isAPIServer() && s.signerNamespace != *o.SignerNamespace:
		return fmt.Errorf("its --signer-namespace is %q, not %q", s.signerNamespace, *o.SignerNamespace)
	case !r.disk.exists(patchPath(r.patchesDir, c)):
		return fmt.Errorf("%s is missing, so the next upgrade would drop the sidecar", patchPath(r.patchesDir, c))
	case !r.disk.exists(backupPath(c)):
		return errors.New("the sidecar is there, but install has not given it credentials")
	}
	if _, fix, err := m.main.Front(); err != nil {
		return fmt.Errorf("%w; first %s", err, fix)
	}
	return nil
}

// clientCertificate returns nil for a sidecar that can get a new one with a token.
func (r *run) clientCertificate(m manifest) (pair *tls.Certificate, renews bool, err error) {
	dir := configDir(m.component)
	switch {
	case m.isAPIServer():
		pair, err = files.KeyPair(dir+healthFile, dir+healthFile)(r.disk.read)
		return pair, false, err
	case uses(m.sidecar(), configMount+clientKubeconfigFile):
		config, err := loadKubeconfig(r.disk.path(dir + clientKubeconfigFile))
		if err != nil {
			return nil, false, err
		}
		pair, err = pki.ParseKeyPair(config.CertData, config.KeyData)
		return pair, false, err
	case uses(m.sidecar(), configMount+kubeconfigFile):
		pair, err = certdir.Open(r.disk.path(certsDir(m.component)), nil).Load(certdir.Client, files.Read)
		if !errors.Is(err, fs.ErrNotExist) { // a running sidecar replaces one that was deleted
			return pair, true, err
		}
	}
	return nil, true, nil
}

func (r *run) checkClientCertificate(m manifest) (warning string, err error) {
	pair, renews, err := r.clientCertificate(m)
	if err != nil {
		return "", fmt.Errorf("its client certificate cannot be read: %w", err)
	}
	if pair == nil {
		return "", nil
	}
	ca, err := r.clusterCA()
	if err != nil {
		return "", err
	}
	if err := pki.VerifyChain(pair, ca.trusted.Pool(), x509.ExtKeyUsageClientAuth, time.Now()); err != nil {
		return "", fmt.Errorf("the API server would refuse its client certificate: %w", err)
	}
	if end := pair.Leaf.NotAfter; !renews && time.Until(end) < warnAhead {
		return fmt.Sprintf("its client certificate expires on %s; run %s before then", end.Format(time.DateOnly), installAgain), nil
	}
	// Without the CA's key, the node cannot tell which CA is to stay.
	if ca.signer != nil && len(pair.Certificate) == 1 && pair.Leaf.CheckSignatureFrom(ca.signer.Leaf) != nil {
		return "its client certificate is not from the CA that the cluster now signs with; run " + installAgain + " before the API server stops trusting the other", nil
	}
	return "", nil
}

// checkTrust compares the sidecar's copy of the cluster's CAs with the scheduler's, from which it was made.
func (r *run) checkTrust(m manifest) (warning string, err error) {
	for _, name := range []string{kubeconfigFile, clientKubeconfigFile} {
		if !uses(m.sidecar(), configMount+name) {
			continue
		}
		sidecars, errSidecar := r.trustedBy(configDir(m.component) + name)
		nodes, errNode := r.trustedBy(schedulerKubeconfig)
		switch {
		case errSidecar != nil || errNode != nil:
			return "", errors.Join(errSidecar, errNode)
		case !includes(sidecars, nodes):
			return "", fmt.Errorf("%s has a CA that the sidecar does not trust", schedulerKubeconfig)
		case !includes(nodes, sidecars):
			return "it still trusts a CA that " + schedulerKubeconfig + " no longer has; run " + installAgain + " to drop that one", nil
		case nodes.Warning != nil:
			return fmt.Sprintf("its CAs are those of %s, where %v", schedulerKubeconfig, nodes.Warning), nil
		}
	}
	return "", nil
}

func (r *run) trustedBy(kubeconfig string) (pki.Bundle, error) {
	config, err := loadKubeconfig(r.disk.path(kubeconfig))
	if err != nil {
		return pki.Bundle{}, err
	}
	cas, err := pki.ParseBundle(config.CAData)
	if err != nil {
		return cas, fmt.Errorf("%s: %w", kubeconfig, err)
	}
	return cas, nil
}

func includes(all, some pki.Bundle) bool {
	return !slices.ContainsFunc(some.Certificates, func(ca *x509.Certificate) bool { return !slices.ContainsFunc(all.Certificates, ca.Equal) })
}
