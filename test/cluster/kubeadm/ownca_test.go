package kubeadm_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/node"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/prom"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const (
	namespace        = "--namespace=" + chart.Namespace
	controlPlaneRole = "node-role.kubernetes.io/control-plane"
)

func ownCA(c *cluster) {
	stillRunning := c.undisturbed(scheduler, controllerManager, etcd, apiServer, kubeProxy)
	defer c.remove("own-ca.yaml")
	c.step("the tutorial ends with four green targets", followTutorial)
	// The node has no Prometheus operator, so it gets the Services of monitors.yaml, and not the monitors.
	monitors := chart.Parse(c.t, gate.Result{Stdout: must.Read(c.t, chart.Path(c.t, "monitors.yaml"))})
	var objects []byte
	for _, name := range monitors.Names("Service") {
		var object json.RawMessage
		monitors.Decode(name, &object)
		objects = append(objects, object...)
	}
	c.applyText("monitors.json", string(objects))
	c.Run("kubectl", "create", "namespace", "monitoring")
	c.follow("monitoring.md", "kubectl -n monitoring create configmap")

	c.account = chart.Namespace + "/rbacgate-scraper"
	c.certFile = c.awaitFile(namespace, "secret/rbacgate-scraper-tls", `index .data "tls.crt" | base64decode`)
	c.keyFile = c.awaitFile(namespace, "secret/rbacgate-scraper-tls", `index .data "tls.key" | base64decode`)
	c.trustOwnCA("--namespace=monitoring")

	c.aside("four targets come up with no restart and no setting", func(c *cluster) {
		c.awaitScrapes(scheduler, controllerManager, etcd, kubeProxy)
		c.awaitStatus("401", c.url("2381", "/metrics"))
		for component, target := range targets() {
			c.Await("sh", "-c", `kubectl get endpointslices "$0" --selector="$1" --output=jsonpath="$2" | grep -Fx "$3"`,
				namespace, "kubernetes.io/service-name=rbacgate-"+component,
				"{.items[*].endpoints[*].addresses[*]}:{.items[*].ports[*].port}", net.JoinHostPort(node.IPv4, target.port))
		}
	})
	c.aside("the chain passes a strict verifier, and kubectl refuses it", func(c *cluster) {
		c.verifyStrictly(net.JoinHostPort(node.IPv4, "10259"), "-verify_ip", node.IPv6)
		if _, err := c.Try("kubectl", "--server="+c.url("10259", ""), "get", "--raw=/metrics"); !strings.Contains(fmt.Sprint(err), "unknown authority") {
			c.t.Errorf("kubectl gave %v", err)
		}
	})
	c.aside("a sidecar gets the name of its Service", sidecarInAnyPod)
	c.aside("a worker gets its certificate with no setting", func(c *cluster) {
		c.Run("kubectl", "label", "node", node.Name, controlPlaneRole+"-")
		defer c.Run("kubectl", "label", "node", node.Name, controlPlaneRole+"=")
		c.Await("kubectl", "wait", namespace, "--for=jsonpath={.status.numberReady}=1", "daemonset/rbacgate-workers")
		wantSame(c.t, c.PID("rbacgate", "--preset=etcd:2381"), "")
		c.awaitScrapes(kubeProxy)
	})
	stillRunning()
	c.aside("a static pod keeps its sidecar through a restart and an upgrade", staticPodWithOwnCA)
}

// sidecarInAnyPod runs examples/service-name, with the token that docs/monitoring.md makes.
func sidecarInAnyPod(c *cluster) {
	example := func(name string, replacements ...string) string {
		return strings.NewReplacer(replacements...).Replace(must.Read(c.t, must.Repo(c.t, "examples/service-name/"+name)))
	}
	c.Run("kubectl", "taint", "node", node.Name, controlPlaneRole+"-")
	defer c.Run("kubectl", "taint", "node", node.Name, controlPlaneRole+":NoSchedule")
	c.applyText("app.yaml", example("app.yaml", "localhost/app:dev", node.EtcdImage+"\n        args: [--listen-metrics-urls=http://127.0.0.1:8080]"))
	c.RouteServices()
	service := net.JoinHostPort(c.Run("kubectl", "get", "--namespace=shop", "service/web", "--output=jsonpath={.spec.clusterIP}"), "443")
	c.prometheus = prom.Start(c.t, example("prometheus.yml", "30s", "2s", "web.shop.svc:443", service, "/etc/prometheus/rbacgate-ca/ca.crt", c.caFile,
		"/etc/prometheus/metrics/token", c.awaitFile("--namespace=monitoring", "secret/metrics", ".data.token | base64decode")), c.Peer()...)

	// kube-proxy sends nothing to a pod until its probe, which goes through the gate, has passed.
	c.awaitQuery(`etcd_server_has_leader{job="web"}`)
	c.verifyStrictly(service, "-verify_hostname", "web.shop.svc.cluster.local")
	c.Run("kubectl", "delete", "--wait=false", "--filename=/run/app.yaml")
	c.Run("kubectl", "wait", "--namespace=shop", "--for=delete", "--timeout=2m", "pods", "--all") // or its etcd would be taken for the cluster's
}

func staticPodWithOwnCA(c *cluster) {
	const only = "--components=" + scheduler
	c.Run("kubectl", "delete", namespace, "daemonsets", "--all", "--cascade=foreground")
	c.apply("signer.yaml")
	stock := c.Read(manifestPath(scheduler))
	printed := c.install(only) // a first install gets the authority own
	defer func() {
		c.Run("rbacgate", "uninstall", only)
		wantSame(c.t, c.Read(manifestPath(scheduler)), stock)
	}()
	c.awaitScrapes(scheduler)
	c.awaitCheckSuccess(1)
	wantText(c.t, c.Await("rbacgate", "check", "--kubeconfig=/etc/kubernetes/admin.conf"), "the gate accepts the monitors' certificate")

	// With no signer, only the stored certificate can be verified after this.
	c.Run("kubectl", "delete", namespace, "deployment/rbacgate-signer", "--cascade=foreground")
	sidecar := c.PID("rbacgate", "--preset="+scheduler)
	c.edit(scheduler, "    image:", handEdit+"    image:")
	c.awaitScrapes(scheduler)
	if c.PID("rbacgate", "--preset="+scheduler) == sidecar {
		c.t.Fatal("the sidecar has not restarted")
	}

	c.awaitMirrorPod(scheduler)
	c.upgrade(printed, scheduler)
	c.awaitScrapes(scheduler)
}

func moveAndMoveBack(c *cluster) {
	defer c.undisturbed(scheduler, controllerManager, etcd, apiServer, kubeProxy)()
	all := []string{scheduler, controllerManager, etcd, kubeProxy}
	released := must.Read(c.t, filepath.Join(tools.ReleaseSource(c.t), "deploy", "daemonset.yaml"))
	c.applyText("released.yaml", strings.ReplaceAll(released, node.GateImage, c.LoadRelease()))
	defer c.remove("daemonset.yaml")
	c.awaitScrapes(all...)
	for _, name := range []string{"own-ca.yaml", "daemonset.yaml"} {
		c.Write("/run/deploy/"+name, must.Read(c.t, chart.Path(c.t, name)))
	}

	c.step("to own", func(c *cluster) {
		c.follow("cluster-ca.md", "# From cluster to own")
		// The scraper keeps its account, and changes only its CA.
		c.trustOwnCA(namespace)
		c.awaitScrapes(all...)
	})
	c.step("back", func(c *cluster) {
		c.follow("cluster-ca.md", "# From own to cluster")
		c.awaitScrapes(all...)
	})
}

// follow runs the block of a page under docs that starts with prefix. replacements are old and new texts in turn.
func (c *cluster) follow(page, prefix string, replacements ...string) {
	c.t.Helper()
	c.Run("sh", "-ec", "cd /run\n"+strings.NewReplacer(replacements...).Replace(chart.Documented(c.t, page, prefix)))
}

// remove deletes the objects of a file of deploy/, and waits until its namespace has gone.
func (c *cluster) remove(name string) {
	c.t.Helper()
	c.Write("/run/"+name, must.Read(c.t, chart.Path(c.t, name)))
	c.Run("kubectl", "delete", "--ignore-not-found", "--filename=/run/"+name)
}

// trustOwnCA starts another Prometheus, which trusts only what the signer publishes in a namespace.
func (c *cluster) trustOwnCA(namespace string) {
	c.t.Helper()
	c.caFile = c.awaitFile(namespace, "configmap/rbacgate-ca", `index .data "ca.crt"`)
	c.startPrometheus(scheduler, controllerManager, etcd, kubeProxy)
}

// awaitFile waits until an object has data, and saves the part that a template's pipeline gives.
func (c *cluster) awaitFile(namespace, object, pipeline string) (path string) {
	c.t.Helper()
	var content string
	c.Eventually(func() (err error) {
		content, err = c.Try("kubectl", "get", namespace, object, "--output=go-template={{if .data}}{{"+pipeline+"}}{{end}}")
		if content == "" {
			return errors.Join(fmt.Errorf("%s is empty", object), err)
		}
		return err
	})
	return pki.TempFile(c.t, "data", content)
}

// verifyStrictly has OpenSSL judge the certificate that the second host is shown, as Python 3.13 would.
func (c *cluster) verifyStrictly(address string, flags ...string) {
	c.t.Helper()
	output, err := c.TryOnPeer(append([]string{"sh", "-c", `openssl s_client -connect "$0" </dev/null | openssl verify "$@"`,
		address, "-x509_strict", "-purpose", "sslserver", "-trusted", c.caFile}, flags...)...)
	must.Succeed(c.t, err)
	wantSame(c.t, output, "stdin: OK\n")
}
