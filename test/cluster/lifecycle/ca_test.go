package lifecycle_test

import (
	"crypto"
	"crypto/tls"
	"fmt"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/rbacgate/rbacgate/test/internal/node"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

const pkiDir = "/etc/kubernetes/pki/"

// replaceCA follows "Manual Rotation of CA Certificates" in Kubernetes' docs, but
// does not restart our pods where that says to restart all. So the DaemonSet's
// gate and the issuer, which is "approver" or "signer", must follow as they run.
func (c *cluster) replaceCA(issuer string) {
	next := pki.NewCA("kubernetes")
	both := c.Read(node.CAFile) + string(next.CertPEM)
	// The controller manager takes no bundle in these.
	var withCopy, withBundle []string
	for _, flag := range []string{"--client-ca-file=", "--cluster-signing-cert-file="} {
		withCopy = append(withCopy, flag+node.CAFile, flag+pkiDir+"new-ca.crt")
		withBundle = append(withBundle, flag+pkiDir+"new-ca.crt", flag+node.CAFile)
	}
	sidecar := "--preset=" + controllerManager
	oldAdmin := pki.TempFile(c.t, "old.pem", c.Read(pkiDir+"apiserver-kubelet-client.crt")+c.Read(pkiDir+"apiserver-kubelet-client.key"))

	c.step("the cluster trusts a second CA, and install runs once", func(c *cluster) {
		defer c.keepsRunning(daemonSet, issuer)()
		defer c.losesNoScrape(etcd, scheduler, kubeProxy)()
		c.Write(pkiDir+"new-ca.crt", string(next.CertPEM))
		c.Write(pkiDir+"ca.key", string(next.KeyPEM))
		c.Write(node.CAFile, both)
		c.edit(controllerManager, withCopy...)
		c.awaitCAInPods(both)
		// The API server reads its client CAs again by itself, within a minute.
		c.awaitStatus("200", "6443", "/api", "--cert", pki.TempFile(c.t, "new.pem", next.Client("anyone").PEM()))
		c.rewriteKubeconfigs(both, next)

		_, err := c.Try("rbacgate", "install", "--check")
		c.wantText(fmt.Sprint(err), "has a CA that the sidecar does not trust")
		defer c.keepsRunning(sidecar)()
		c.Run("rbacgate", "install")
		c.awaitScrapes()
	})

	c.step("the API server gets a certificate of the new CA", func(c *cluster) {
		defer c.keepsRunning(daemonSet, issuer, sidecar)()
		defer c.losesNoScrape(etcd)()
		for _, name := range []string{"apiserver", "apiserver-kubelet-client"} {
			c.Write(pkiDir+name+".crt", string(c.reissue(next, c.Read(pkiDir+name+".crt")+c.Read(pkiDir+name+".key")).CertPEM))
		}
		c.restart(apiServer)
		c.awaitAPIServer()
		c.restart("kubelet", kubeProxy, scheduler, controllerManager)
		c.awaitScrapes()
	})

	c.step("the cluster drops the old CA", func(c *cluster) {
		defer c.keepsRunning(daemonSet, issuer)()
		if c.authority == "own" {
			defer c.losesNoScrape(etcd)()
		}
		c.Write(node.CAFile, string(next.CertPEM))
		c.rewriteKubeconfigs(string(next.CertPEM), next)
		c.edit(controllerManager, withBundle...)
		c.restart(apiServer)
		c.awaitAPIServer()
		c.restart("kubelet", kubeProxy, scheduler)
		c.awaitCAInPods(string(next.CertPEM))
		c.awaitScrapes()
		c.awaitStatus("401", ports()[etcd], "/metrics", "--cert", oldAdmin)
	})

	c.step("the "+issuer+" still serves new pods", func(c *cluster) {
		defer c.keepsRunning(issuer)()
		c.Run("kubectl", "rollout", "restart", namespace, "daemonsets")
		c.awaitRollout()
		c.awaitScrapes()
	})

	c.step("another install drops the sidecar's trust in the old CA", func(c *cluster) {
		defer c.keepsRunning(sidecar)()
		defer c.losesNoScrape(controllerManager)()
		c.wantText(c.Run("rbacgate", "install", "--check"), controllerManager+": warning: it still trusts a CA")
		c.awaitStatus("200", ports()[controllerManager], "/metrics", "--cert", oldAdmin)
		c.Run("rbacgate", "install")
		c.awaitStatus("401", ports()[controllerManager], "/metrics", "--cert", oldAdmin)
		c.wantText(c.Run("rbacgate", "install", "--check"), controllerManager+": ok")
		c.awaitScrapes()
	})
}

// awaitCAInPods waits until our pods have been given the bundle. Under the
// authority cluster the scraper gets it then too, as a pod would.
func (c *cluster) awaitCAInPods(bundle string) {
	c.t.Helper()
	c.Write("/run/bundle.crt", bundle)
	c.Eventually(func() error {
		// This only saves waiting for the kubelet's next round, which comes once a minute.
		_, _ = c.Try("kubectl", "annotate", namespace, "pods", "--all", "--overwrite", "refresh="+strconv.FormatInt(time.Now().Unix(), 10))
		_, err := c.Try("sh", "-ec", `for file in /var/lib/kubelet/pods/*/volumes/*projected/*/ca.crt; do cmp "$file" /run/bundle.crt; done`)
		return err
	})
	if c.authority == "cluster" {
		c.trust(bundle)
	}
}

// rewriteKubeconfigs gives each of kubeadm's kubeconfigs the bundle to trust, and a client certificate of ca.
func (c *cluster) rewriteKubeconfigs(bundle string, ca *pki.CA) {
	c.t.Helper()
	for _, name := range []string{"admin", "super-admin", "controller-manager", "scheduler", "kubelet"} {
		path := "/etc/kubernetes/" + name + ".conf"
		config, err := clientcmd.Load([]byte(c.Read(path)))
		c.must(err)
		for _, cluster := range config.Clusters {
			cluster.CertificateAuthorityData = []byte(bundle)
		}
		for _, user := range config.AuthInfos {
			if user.ClientCertificate == "" {
				user.ClientCertificateData = c.reissue(ca, string(user.ClientCertificateData)+string(user.ClientKeyData)).CertPEM
			}
		}
		data, err := clientcmd.Write(*config)
		c.must(err)
		c.Write(path, string(data))
	}
	// The kubelet prefers the one that it has requested itself.
	if path, err := c.Try("realpath", "--canonicalize-existing", "/var/lib/kubelet/pki/kubelet-client-current.pem"); err == nil {
		path = strings.TrimSpace(path)
		c.Write(path, string(c.reissue(ca, c.Read(path)).PEM()))
	}
}

// reissue has ca sign a certificate like the one in pair, for the same key.
func (c *cluster) reissue(ca *pki.CA, pair string) *pki.Cert {
	c.t.Helper()
	old, err := tls.X509KeyPair([]byte(pair), []byte(pair))
	c.must(err)
	template := *old.Leaf
	template.SerialNumber = nil
	return ca.Issue(&template, old.PrivateKey.(crypto.Signer))
}
