package check

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
	"github.com/rbacgate/rbacgate/internal/config/preset"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

// target is one URL to scrape.
type target struct {
	url        *url.URL // nil while the gate's pod has no address to serve
	serverName string   // what the certificate must name
	gate       *gatePod // nil if no known pod serves the URL
	// preset is the name of the one that the URL belongs to, and metricsPath where that has its metrics.
	preset, metricsPath string
	identity            identity // the gate's own, if its pod is known
	service             service
	authority           authority
	credential          credential
	// own says that the gate's certificate is, or should be, the signer's.
	own, needsApprover bool
	internalOnly       bool // its gate has --internal-ips-only
	tooMany            bool // it stands for all of a gate that has over maxListeners
}

// dependsOn reports whether the gate is known to need that controller.
func (t target) dependsOn(r role) bool {
	return r == signer && t.own || r == approver && t.needsApprover
}

// isSidecar reports whether the target was found in a pod that may be anyone's.
func (t target) isSidecar() bool { return t.gate != nil && t.preset == "" }

// isOnNode reports whether it is a gate of a DaemonSet or a static pod.
func (t target) isOnNode() bool { return t.gate != nil && t.preset != "" }

// isLocal reports whether the target is a node's endpoint, and none of Kubernetes' components.
func (t target) isLocal() bool { return strings.HasPrefix(t.preset, preset.Local+"-") }

func (t target) String() string {
	switch {
	case t.gate == nil:
		return t.url.String()
	case t.isSidecar():
		return fmt.Sprintf("%s (sidecar of %s, pod %s)", t.url, t.serverName, t.gate)
	case t.url == nil:
		return fmt.Sprintf("%s (pod %s)", t.preset, t.gate)
	default:
		return fmt.Sprintf("%s (%s on %s, pod %s)", t.url, t.preset, t.gate.node, t.gate)
	}
}

func (t target) address() string {
	return net.JoinHostPort(t.url.Hostname(), cmp.Or(t.url.Port(), "443"))
}

func (t target) tlsConfig() *tls.Config {
	return &tls.Config{
		RootCAs: t.authority.pool, ServerName: t.serverName, MinVersion: tls.VersionTLS12,
		VerifyConnection: func(state tls.ConnectionState) error {
			// A pod with our labels could ask to be verified by the name of its own Service.
			if t.isOnNode() && names.IssuedToNamespace(state.PeerCertificates[0]) {
				return errors.New("the pod poses as a node's gate, with the certificate of a Service")
			}
			// Or show a public certificate, which it can get for a domain of its own, and for its node's address.
			if t.isOnNode() && t.authority.pool == nil {
				return errors.New("a public CA does not show that this is a node's gate; give --ca-file")
			}
			return nil
		},
	}
}

// gatePod is what is kept of a pod that has a gate. Anyone with a namespace can
// make pods that are listed here, of over a megabyte each.
type gatePod struct {
	namespace, name, uid, node, container string
	account                               kube.Account
	// notRunning says why the gate's container does not run, or "" if it does.
	notRunning string
	restarted  bool
	static     bool
	// follows says that it has --signer-namespace. signerNamespace is "" if the pod does not show the value.
	follows         bool
	signerNamespace string
	hasClientCA     bool
}

func gatePodOf(p *corev1.Pod, container string, flags pod.Flags) *gatePod {
	gate := &gatePod{
		namespace: p.Namespace, name: p.Name, uid: string(p.UID), node: p.Spec.NodeName, container: container,
		account:    kube.Account{Namespace: p.Namespace, Name: p.Spec.ServiceAccountName},
		notRunning: "the pod is " + string(p.Status.Phase),
		static:     p.Namespace == metav1.NamespaceSystem && p.Labels["tier"] == "control-plane",
		follows:    flags.Value("signer-namespace") != "", hasClientCA: flags.Value("client-ca-file") != "",
	}
	if namespace := flags.Value("signer-namespace"); isLabel(namespace) {
		gate.signerNamespace = clip(namespace)
	}
	for _, status := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if status.Name != container {
			continue
		}
		switch gate.restarted = status.RestartCount > 0; {
		case status.State.Running != nil:
			gate.notRunning = ""
		case status.State.Waiting != nil:
			gate.notRunning = cmp.Or(status.State.Waiting.Reason, gate.notRunning)
		case status.State.Terminated != nil:
			gate.notRunning = cmp.Or(status.State.Terminated.Reason, gate.notRunning)
		}
	}
	return gate
}

func (p *gatePod) String() string { return p.namespace + "/" + p.name }
