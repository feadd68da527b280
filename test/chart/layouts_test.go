package chart_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// startPod runs the gate of a DaemonSet on a node with those hostIPs, and does not
// wait for it. edit changes its kubeconfig.
func startPod(t *testing.T, c *cluster.Cluster, release *chart.Release, daemonSet, node string, edit *strings.Replacer, ips ...string) *gate.Gate {
	t.Helper()
	pod := release.Pod(daemonSet)
	release.Place(pod, node, ips[0])
	token := c.T(t).ServiceAccount(pod.Namespace, pod.Spec.ServiceAccountName, cluster.TokenOptions{Pod: pod.Name}).Token
	kubeconfig := pki.TempFile(t, "kubeconfig", edit.Replace(string(c.KubeconfigFor(cluster.Credential{Token: token}))))
	return gate.Start(t, append(chart.Args(pod, node, ips...), "--cert-dir="+t.TempDir(), "--kubeconfig="+kubeconfig)...)
}

// The control plane signs nothing, and its components have no pods. Under the name
// localhost, which the gates use, the API server has a CA that is not its client CA.
func TestLayouts(t *testing.T) {
	t.Parallel()
	serverCA := pki.NewCA("server-ca")
	certFile, keyFile := serverCA.Server("localhost").Files(t)
	c := cluster.New(t, cluster.Options{
		APIServerArgs: []string{"--tls-sni-cert-key=" + certFile + "," + keyFile + ":localhost"},
		Scheduler:     true, ControllerManager: true, ControllerManagerArgs: []string{"--controllers=serviceaccount"},
	})
	encode := base64.StdEncoding.EncodeToString
	twoCAs := strings.NewReplacer("127.0.0.1", "localhost", encode(c.CA.CertPEM), encode(serverCA.CertPEM))
	c.T(t).Grant(cluster.User("prometheus"), cluster.GetPaths("/metrics"))

	// They share the chart's cluster-wide objects, so they run in order.
	for i, layout := range []struct{ file, set, daemonSet, serves string }{
		{"k3s", "", controlPlane, "kube-proxy"},
		{"rke2", "", controlPlane, "etcd kube-controller-manager kube-proxy kube-scheduler"},
		{"talos", "", controlPlane, "kube-controller-manager kube-proxy kube-scheduler"},
		{"talos", "presets.kube-proxy.enabled=false", controlPlane, "kube-controller-manager kube-scheduler"},
		{"managed", "", workers, "kube-proxy"},
	} {
		t.Run(layout.file+" "+layout.set, func(t *testing.T) {
			node, ip := fmt.Sprint("node", i), fmt.Sprint("127.0.0.", 2+i)
			release := chart.Install(t, c, must.Read(t, chart.Path(t, "values/"+layout.file+".yaml")),
				"--set=signer.allowedCIDRs={127.0.0.0/8},monitoring.services.enabled=true,"+layout.set)
			release.AddNode(node, ip, layout.daemonSet == controlPlane)
			release.StartSigner()
			g := startPod(t, c, release, layout.daemonSet, node, twoCAs, ip)
			g.WaitLog("loaded the API server's client CA")

			var selecting []string
			for _, name := range release.Names("Service") {
				var service corev1.Service
				release.Decode(name, &service)
				if component, ok := strings.CutPrefix(service.Name, "rbacgate-"); ok &&
					labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(release.Pod(layout.daemonSet).Labels)) {
					selecting = append(selecting, component)
				}
			}
			if slices.Sort(selecting); strings.Join(selecting, " ") != layout.serves {
				t.Errorf("the gate is behind the Services of %q, want %q", selecting, layout.serves)
			}
			token := c.T(t).ServiceAccount(chart.Namespace, "rbacgate-scraper", cluster.TokenOptions{}).Token
			scraper := verifying(t, release.Bundle(), gate.ClientOptions{Token: token})
			for _, component := range selecting {
				url := g.URL(component) + "/metrics"
				scraper.Await(url, http.StatusOK)
				verifying(t, release.Bundle(), gate.ClientOptions{Cert: c.CA.Client("prometheus")}).Expect(url, http.StatusOK)
				verifying(t, release.Bundle(), gate.ClientOptions{Cert: serverCA.Client("prometheus")}).Expect(url, http.StatusUnauthorized)
			}
		})
	}
}

func TestExternalIPsAreOptIn(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{ControllerManager: true})
	for i, test := range []struct {
		authority string
		optIn     bool
	}{{"own", false}, {"own", true}, {"cluster", false}, {"cluster", true}} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			release := chart.Install(t, c, onLoopback+"approver: {allowedCIDRs: [127.0.0.0/8]}",
				fmt.Sprintf("--set=certificates.authority=%s,daemonSets.externalIPs=%t", test.authority, test.optIn))
			bundle := string(c.CA.CertPEM)
			if test.authority == "own" {
				release.StartSigner()
				bundle = release.Bundle()
			} else {
				release.StartApprover()
			}
			client := verifying(t, bundle, gate.ClientOptions{})
			ready := func(address string) {
				t.Helper()
				client.Await("https://"+address+"/readyz", http.StatusOK)
			}
			addNode := func(name string, addresses ...corev1.NodeAddress) {
				t.Helper()
				node := corev1.Node{Status: corev1.NodeStatus{Addresses: addresses}}
				node.Name = name
				must.Succeed(t, c.Client.Create(t.Context(), "/api/v1/nodes", node, nil))
			}
			address := func(kind corev1.NodeAddressType, n int) corev1.NodeAddress {
				return corev1.NodeAddress{Type: kind, Address: fmt.Sprintf("127.0.%d.%d", i+1, n)}
			}
			internal, external, lone := address(corev1.NodeInternalIP, 1), address(corev1.NodeExternalIP, 2), address(corev1.NodeExternalIP, 3)
			mixedNode, publicNode := fmt.Sprint("mixed", i), fmt.Sprint("public", i)
			addNode(mixedNode, internal, external)
			addNode(publicNode, lone)
			mixed := startPod(t, c, release, workers, mixedNode, strings.NewReplacer(), internal.Address, external.Address)
			public := startPod(t, c, release, workers, publicNode, strings.NewReplacer(), lone.Address)

			if test.optIn {
				for _, address := range append(mixed.Addresses("proxy-endpoints", 2), public.Address("proxy-endpoints")) {
					ready(address)
				}
				return
			}
			ready(mixed.Address("proxy-endpoints"))
			if leaf := client.Expect(mixed.URL("kube-proxy")+"/healthz", http.StatusOK).TLS.PeerCertificates[0]; fmt.Sprint(leaf.IPAddresses) != "["+internal.Address+"]" {
				t.Errorf("the certificate is for %v, want only %s", leaf.IPAddresses, internal.Address)
			}
			if public.Wait() == 0 || len(public.Lines("daemonSets.externalIPs")) == 0 {
				t.Error("the gate of a node with no InternalIP did not fail with the way to opt in")
			}
			if lines := append(mixed.Lines("listening", external.Address), public.Lines("listening")...); len(lines) > 0 {
				t.Errorf("an ExternalIP was served: %q", lines)
			}
		})
	}

	t.Run("only the probes are served until the Node is read", func(t *testing.T) {
		port := fmt.Sprint(proc.FreePort())
		g := gate.Start(t, "--preset=etcd:"+fmt.Sprint(c.Ports.EtcdMetrics), "--proxy-endpoints-port="+port,
			"--node-ip=127.0.9.1,127.0.9.2", "--node-name=late", "--internal-ips-only", "--kubeconfig="+c.Kubeconfig)
		g.WaitLog("cannot read the Node")
		kubelet, url := gate.NewClient(t, gate.ClientOptions{}), "https://127.0.9.1:"+port
		kubelet.Transport.TLSClientConfig.InsecureSkipVerify = true // as a kubelet probes
		kubelet.Await(url+"/livez", http.StatusOK)
		kubelet.Expect(url+"/readyz", http.StatusServiceUnavailable)
		kubelet.Expect(url+"/metrics", http.StatusNotFound)
		if _, err := kubelet.Try(http.MethodGet, "https://127.0.9.2:"+port+"/livez"); err == nil {
			t.Error("it serves an address that may be external")
		}
		if lines := g.Lines("listening"); len(lines) > 0 {
			t.Errorf("it serves: %q", lines)
		}
		must.Succeed(t, c.AddControlPlaneNode("late", "127.0.9.1"))
		g.Address("etcd")
		kubelet.Await(url+"/readyz", http.StatusOK)
	})
}
