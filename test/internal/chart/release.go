package chart

import (
	"cmp"
	"crypto"
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/internal/config/preset"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// Release is the chart, applied to a control plane that has no kubelet. Its
// methods do a kubelet's part, and run the containers as local processes.
type Release struct {
	Manifests
	// Flags are helm's for the ports of this control plane.
	Flags []string
	// Ports has those ports, by the value that each is the port of.
	Ports map[string]int
	// ApproverAddress and SignerAddress are where those have their health endpoints and metrics.
	ApproverAddress, SignerAddress string
	// Notes is what `helm install` printed.
	Notes string
	// Binary, if set, runs in place of this checkout's.
	Binary string
	c      *cluster.Cluster
}

// Install applies the chart, with more flags for helm and the presets on the ports of c's components.
func Install(t testing.TB, c *cluster.Cluster, values string, flags ...string) *Release {
	t.Helper()
	r := NewRelease(t, c, append([]string{"--set=createNamespace=true"}, flags...)...)
	r.Manifests = Render(t, values, r.Flags...)
	c.T(t).Apply(r.Text)
	c.T(t).AwaitRBAC()
	return r
}

// HelmInstall is Install by `helm install`, of the chart in dir.
func HelmInstall(t testing.TB, c *cluster.Cluster, dir string, flags ...string) *Release {
	t.Helper()
	r := NewRelease(t, c, flags...)
	result := r.Helm(append([]string{"install", "rbacgate", dir, "--create-namespace"}, r.Flags...)...)
	if result.ExitCode != 0 {
		t.Fatal(result.Stderr)
	}
	r.Notes = result.Stdout
	r.Refresh()
	return r
}

// Helm runs helm on the release's cluster and namespace.
func (r *Release) Helm(args ...string) gate.Result {
	r.t.Helper()
	return Helm(r.t, append(args, "--namespace="+Namespace, "--kubeconfig="+r.c.Kubeconfig)...)
}

// Refresh reads the manifests that Helm last installed, and waits until their rights are in force.
func (r *Release) Refresh() {
	r.t.Helper()
	r.Manifests = Parse(r.t, r.Helm("get", "manifest", "rbacgate"))
	r.c.T(r.t).AwaitRBAC()
}

// NewRelease applies nothing, and has no manifests yet. kube-proxy needs root, so an upstream stands in for it.
func NewRelease(t testing.TB, c *cluster.Cluster, flags ...string) *Release {
	t.Helper()
	proxyPort := proc.FreePort()
	gate.NewUpstream(t, gate.UpstreamOptions{Address: proc.Loopback(proxyPort)})
	r := &Release{
		Manifests: Manifests{t: t}, c: c, Flags: flags,
		ApproverAddress: proc.Loopback(proc.FreePort()), SignerAddress: proc.Loopback(proc.FreePort()),
	}
	r.Ports = map[string]int{
		"presets.kube-scheduler": c.Ports.Scheduler, "presets.kube-controller-manager": c.Ports.ControllerManager,
		"presets.etcd": c.Ports.EtcdMetrics, "presets.kube-proxy": proxyPort, "daemonSets": proc.FreePort(),
	}
	for key, port := range r.Ports {
		r.Flags = append(r.Flags, "--set="+key+".port="+strconv.Itoa(port))
	}
	return r
}

func (r *Release) run(args ...string) *gate.Gate {
	r.t.Helper()
	cmd := gate.Command(r.t, args...)
	cmd.Path = cmp.Or(r.Binary, cmd.Path)
	return gate.StartCommand(r.t, cmd)
}

// AddNode registers a node with one InternalIP.
func (r *Release) AddNode(name, ip string, controlPlane bool) {
	r.t.Helper()
	node := corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ip}}}}
	node.Name = name
	if controlPlane {
		node.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
	}
	must.Succeed(r.t, r.c.Client.Create(r.t.Context(), "/api/v1/nodes", node, nil))
}

// Place creates pod on a node, and reports its last container as running there.
func (r *Release) Place(pod *corev1.Pod, node, ip string) {
	r.t.Helper()
	pod.Name, pod.Spec.NodeName = pod.Name+"-"+node, node
	path := "/api/v1/namespaces/" + pod.Namespace + "/pods"
	gate.Eventually(r.t, func() error { return r.c.Client.Create(r.t.Context(), path, pod, nil) }) // admission must see the service account
	status := corev1.PodStatus{
		Phase: corev1.PodRunning, HostIP: ip, HostIPs: []corev1.HostIP{{IP: ip}},
		ContainerStatuses: []corev1.ContainerStatus{{
			Name:  pod.Spec.Containers[len(pod.Spec.Containers)-1].Name,
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
		}},
	}
	must.Succeed(r.t, r.c.Client.MergePatch(r.t.Context(), path+"/"+pod.Name+"/status", map[string]any{"status": status}, nil))
}

// StartGate places a pod of the DaemonSet and runs it, with a token bound to that pod.
func (r *Release) StartGate(daemonSet, node, ip string) *gate.Gate {
	r.t.Helper()
	pod := r.Pod(daemonSet)
	r.Place(pod, node, ip)
	h := r.c.T(r.t)
	account := h.ServiceAccount(pod.Namespace, pod.Spec.ServiceAccountName, cluster.TokenOptions{Pod: pod.Name})
	g := r.run(append(Args(pod, node, ip),
		"--cert-dir="+r.t.TempDir(), "--kubeconfig="+h.Kubeconfig(cluster.Credential{Token: account.Token}))...)
	for _, arg := range pod.Spec.Containers[0].Args {
		if text, ok := strings.CutPrefix(arg, "--preset="); ok {
			p, err := preset.Parse(text)
			must.Succeed(r.t, err)
			g.Address(p.Name)
		}
	}
	return g
}

// StartApprover runs the approver as its Deployment now stands in the cluster.
func (r *Release) StartApprover() *gate.Gate {
	r.t.Helper()
	return r.start("rbacgate-approver", r.ApproverAddress)
}

// StartSigner is StartApprover for the signer. It certifies a node on loopback only with signer.allowedCIDRs.
func (r *Release) StartSigner() *gate.Gate {
	r.t.Helper()
	return r.start("rbacgate-signer", r.SignerAddress)
}

// Bundle waits until the signer has published its CA, and returns the PEM.
func (r *Release) Bundle() string {
	r.t.Helper()
	var configMap corev1.ConfigMap
	gate.Eventually(r.t, func() error {
		err := r.c.Client.Get(r.t.Context(), "/api/v1/namespaces/"+Namespace+"/configmaps/rbacgate-ca", &configMap)
		if err == nil && configMap.Data["ca.crt"] == "" {
			return errors.New("the ConfigMap rbacgate-ca has no ca.crt")
		}
		return err
	})
	return configMap.Data["ca.crt"]
}

// ScraperCertificate waits until the signer has filled the scraper's Secret in namespace.
func (r *Release) ScraperCertificate(namespace string) *pki.Cert {
	r.t.Helper()
	var cert *pki.Cert
	gate.Eventually(r.t, func() error {
		var secret corev1.Secret
		if err := r.c.Client.Get(r.t.Context(), "/api/v1/namespaces/"+namespace+"/secrets/rbacgate-scraper-tls", &secret); err != nil {
			return err
		}
		cert = &pki.Cert{CertPEM: secret.Data["tls.crt"], KeyPEM: secret.Data["tls.key"]}
		pair, err := tls.X509KeyPair(cert.CertPEM, cert.KeyPEM)
		cert.Leaf = pair.Leaf
		cert.Key, _ = pair.PrivateKey.(crypto.Signer)
		return err
	})
	return cert
}

func (r *Release) start(name, healthAddress string) *gate.Gate {
	r.t.Helper()
	var deployment appsv1.Deployment
	must.Succeed(r.t, r.c.Client.Get(r.t.Context(), fmt.Sprintf("/apis/apps/v1/namespaces/%s/deployments/%s", Namespace, name), &deployment))
	h, spec := r.c.T(r.t), deployment.Spec.Template.Spec
	account := h.ServiceAccount(Namespace, spec.ServiceAccountName, cluster.TokenOptions{})
	return r.run(append(spec.Containers[0].Args,
		"--health-listen-address="+healthAddress, "--kubeconfig="+h.Kubeconfig(cluster.Credential{Token: account.Token}))...)
}
