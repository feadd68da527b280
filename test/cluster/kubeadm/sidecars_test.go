package kubeadm_test

import (
	"crypto"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/node"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

const withEtcd = "--components=kube-scheduler,kube-controller-manager,etcd"

func TestSidecars(t *testing.T) {
	t.Parallel()
	c := newCluster(t, node.New(t, node.IPv4, node.IPv6), "", scheduler, controllerManager, etcd)
	c.apply("static-pods.yaml")
	stock := c.manifests()
	c.addHandEdit(scheduler)
	c.Await("curl", "--insecure", "--fail", "https://127.0.0.1:10259/healthz")
	var printed string

	c.step("a missing image is refused before any change", func(c *cluster) {
		defer c.undisturbed(scheduler, controllerManager, etcd, apiServer)()
		before := c.files()
		wantText(c.t, c.installFails("--image=localhost/rbacgate:missing"), "cannot be pulled")
		wantSame(c.t, c.files(), before)
	})

	c.step("a failed install rolls back", func(c *cluster) {
		defer c.undisturbed(controllerManager, etcd, apiServer)()
		before := c.files()
		wantText(c.t, c.installFails(image, "--sidecar-arg=--no-such-flag", "--timeout=20s"), "its manifest was rolled back")
		wantSame(c.t, c.files(), before)
		c.Await("curl", "--insecure", "--fail", "https://127.0.0.1:10259/healthz")
	})

	c.step("three targets come up", func(c *cluster) {
		printed = c.install(withEtcd, "--authority=cluster")
		c.awaitScrapes(scheduler, controllerManager, etcd)
		wantText(c.t, c.Read(manifestPath(scheduler)), handEdit)
		c.awaitCheckSuccess(3)
	})

	c.step("certificates rotate through the approver", func(c *cluster) {
		defer c.undisturbed(scheduler, controllerManager, etcd)()
		c.Await("kubectl", "rollout", "status", "--namespace=rbacgate-system", "deployment/rbacgate-approver")
		components := []string{scheduler, controllerManager, etcd}
		for _, component := range components {
			c.age(component, certdir.Client)
			c.age(component, certdir.Serving)
		}
		for _, component := range components {
			c.awaitIssued(component, certdir.Client)
			c.awaitIssued(component, certdir.Serving)
		}
		c.awaitServed(etcd)
		c.awaitScrapes(components...)
	})

	c.step("a second run signs again and restarts nothing", func(c *cluster) {
		defer c.undisturbed(scheduler, controllerManager, etcd, apiServer)()
		sidecar, before := c.PID("rbacgate", "--preset=etcd"), c.stored(etcd, certdir.Serving)
		c.Run("rbacgate", "install")
		if c.stored(etcd, certdir.Serving).Leaf.Equal(before.Leaf) {
			c.t.Fatal("the certificate is the same")
		}
		c.awaitServed(etcd)
		wantSame(c.t, c.PID("rbacgate", "--preset=etcd"), sidecar)
	})

	c.step("the printed upgrade command keeps the sidecars", func(c *cluster) {
		c.upgrade(printed, scheduler)
		c.awaitScrapes(scheduler, controllerManager, etcd)
	})

	c.step("a sidecar moves to its own CA and back", func(c *cluster) {
		c.step("to own", func(c *cluster) {
			c.moveScheduler("# From cluster to own", "own", "own-ca.yaml", "signer.yaml")
			wantSame(c.t, c.Run("find", "/var/lib/rbacgate/"+scheduler, "-maxdepth", "1", "-name", "*.pem"), "")
			c.trustOwnCA(namespace)
			c.awaitScrapes(scheduler)
		})
		c.moveScheduler("# From own to cluster", "cluster", "daemonset.yaml", "static-pods.yaml")
		c.awaitScrapes(scheduler, controllerManager, etcd)
	})

	c.slowStep("a component starts without the sidecar's directories", func(c *cluster) {
		c.Run("rm", "-r", "/var/lib/rbacgate/"+scheduler, "/etc/kubernetes/rbacgate/"+scheduler)
		c.addHandEdit(scheduler)
		c.Await("curl", "--insecure", "--fail", "https://127.0.0.1:10259/healthz")
		defer c.undisturbed(scheduler)()
		c.awaitCrashLoop(scheduler)
		c.install(withEtcd)
		c.awaitScrapes(scheduler)
	})

	c.slowStep("a sidecar gets its first certificates with a bootstrap token", func(c *cluster) {
		c.Run("rbacgate", "uninstall", "--components="+controllerManager)
		wantSame(c.t, c.Read(manifestPath(controllerManager)), stock[controllerManager])
		c.Write("/run/bootstrap.conf", c.Run("rbacgate", "bootstrap-kubeconfig", "--node-name="+node.Name))
		c.install("--components="+controllerManager, "--authority=cluster", "--bootstrap-kubeconfig=/run/bootstrap.conf")
		c.awaitScrapes(controllerManager)
		c.awaitIssued(controllerManager, certdir.Client)
	})

	c.step("uninstall leaves what kubeadm wrote, and the edit made since", func(c *cluster) {
		if !strings.Contains(c.Read(manifestPath(scheduler)), handEdit) {
			c.addHandEdit(scheduler)
		}
		c.Run("rbacgate", "uninstall", "--components=kube-scheduler,kube-controller-manager")
		wantSame(c.t, c.Read(manifestPath(controllerManager)), stock[controllerManager])
		wantSame(c.t, c.Read(manifestPath(scheduler)), withHandEdit(stock[scheduler]))
		wantSame(c.t, c.PID("rbacgate", "--preset="+scheduler), "")
		wantSame(c.t, c.Run("rbacgate", "install", "--check"), "etcd: ok\n")
	})
}

func (c *cluster) addHandEdit(component string) {
	c.t.Helper()
	c.edit(component, "    image:", handEdit+"    image:")
}

func (c *cluster) install(args ...string) string {
	c.t.Helper()
	output := c.Run(append([]string{"rbacgate", "install", image, "--timeout=" + node.Timeout.String()}, args...)...)
	c.t.Log(output)
	return output
}

// moveScheduler follows steps of docs/cluster-ca.md, with the changes that it gives for static pods.
func (c *cluster) moveScheduler(steps, authority, manifest, instead string) {
	c.t.Helper()
	c.Write("/run/deploy/"+instead, must.Read(c.t, chart.Path(c.t, instead)))
	c.follow("cluster-ca.md", steps, manifest, instead, "kubectl -n rbacgate-system rollout status daemonsets",
		fmt.Sprintf("rbacgate install %s --components=%s --authority=%s --timeout=%s", image, scheduler, authority, node.Timeout))
}

// upgrade runs the command that install printed. kubeadm replaces only a
// manifest that differs from its own, so edited must be one that has handEdit.
func (c *cluster) upgrade(printed, edited string) {
	c.t.Helper()
	wantText(c.t, c.Read(manifestPath(edited)), handEdit)
	// The preflight checks want systemd and a registry.
	c.Run("sh", "-c", regexp.MustCompile(`kubeadm upgrade node .*`).FindString(printed)+" --skip-phases=preflight")
	if strings.Contains(c.Read(manifestPath(edited)), handEdit) {
		c.t.Fatalf("kubeadm did not write the manifest of %s anew", edited)
	}
	c.Run("rbacgate", "install", "--check")
}

func (c *cluster) installFails(args ...string) string {
	c.t.Helper()
	output, err := c.Try(append([]string{"rbacgate", "install"}, args...)...)
	if err == nil {
		c.t.Fatalf("it succeeded:\n%s", output)
	}
	c.t.Log(err)
	return err.Error()
}

func (c *cluster) manifests() map[string]string {
	all := map[string]string{}
	for _, component := range []string{scheduler, controllerManager, etcd, apiServer} {
		all[component] = c.Read(manifestPath(component))
	}
	return all
}

// files lists each file that install could touch, with a hash of its content.
func (c *cluster) files() string {
	return c.Run("sh", "-c", `find /etc/kubernetes /var/lib/rbacgate -type f -exec sha256sum {} + 2>/dev/null | sort`)
}

// awaitCrashLoop waits until the kubelet has started a component's sidecar several times.
func (c *cluster) awaitCrashLoop(component string) {
	c.t.Helper()
	c.Await("sh", "-c", `[ "$(kubectl get pod --namespace=kube-system "$0" --output=jsonpath="$1")" -ge 3 ]`,
		component+"-"+node.Name, `{.status.containerStatuses[?(@.name=="rbacgate")].restartCount}`)
}

func (c *cluster) store(component string) *certdir.Store {
	return certdir.Open(c.Path("/var/lib/rbacgate/"+component), &certdir.Owner{UID: 65532, GID: 65532})
}

func (c *cluster) stored(component string, usage certdir.Usage) *tls.Certificate {
	c.t.Helper()
	pair, err := c.store(component).Load(usage, files.Read)
	must.Succeed(c.t, err)
	return pair
}

// age replaces a sidecar's certificate by one like it that is due for renewal.
func (c *cluster) age(component string, usage certdir.Usage) {
	c.t.Helper()
	template := *c.stored(component, usage).Leaf
	template.SerialNumber, template.PublicKey = nil, nil
	template.NotBefore, template.NotAfter = time.Now().AddDate(0, 0, -29), time.Now().AddDate(0, 0, 1)
	pair := c.ca().Issue(&template, pki.NewKey()).TLS()
	must.Succeed(c.t, c.store(component).Save(usage, &pair))
}

func (c *cluster) ca() *pki.CA {
	c.t.Helper()
	pair, err := tls.LoadX509KeyPair(c.Path(node.CAFile), c.Path("/etc/kubernetes/pki/ca.key"))
	must.Succeed(c.t, err)
	return &pki.CA{Cert: &pki.Cert{Leaf: pair.Leaf, Key: pair.PrivateKey.(crypto.Signer)}}
}

// awaitIssued waits until a sidecar's stored certificate is one from the CSR API.
func (c *cluster) awaitIssued(component string, usage certdir.Usage) {
	c.t.Helper()
	c.Eventually(func() error {
		leaf := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.stored(component, usage).Leaf.Raw})
		issued, err := c.Try("kubectl", "get", "csr", "--output=jsonpath={.items[*].status.certificate}")
		if err == nil && !strings.Contains(issued, base64.StdEncoding.EncodeToString(leaf)) {
			err = fmt.Errorf("no request has the %s certificate of the sidecar of %s", usage, component)
		}
		return err
	})
}

// awaitServed waits until the second host is shown the key that is in a sidecar's directory.
func (c *cluster) awaitServed(component string) {
	c.t.Helper()
	hash := sha256.Sum256(c.stored(component, certdir.Serving).Leaf.RawSubjectPublicKeyInfo)
	c.awaitStatus("401", "--pinnedpubkey", "sha256//"+base64.StdEncoding.EncodeToString(hash[:]), c.url(targets()[component].port, "/metrics"))
}
