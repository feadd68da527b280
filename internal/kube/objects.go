package kube

import (
	"cmp"
	"net/netip"
	"net/url"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
)

// Collections.
const (
	CSRsPath  = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	NodesPath = "/api/v1/nodes"
	// EventsPath holds the Events about objects in no namespace, such as CSRs.
	EventsPath = "/api/v1/namespaces/default/events"
)

// CSRPath is the path of one request.
func CSRPath(name string) string { return CSRsPath + "/" + url.PathEscape(name) }

// The keys of a request's spec.extra that come from a pod's token.
const (
	ExtraPodName  = "authentication.kubernetes.io/pod-name"
	ExtraPodUID   = "authentication.kubernetes.io/pod-uid"
	ExtraNodeName = "authentication.kubernetes.io/node-name"
	ExtraNodeUID  = "authentication.kubernetes.io/node-uid"
)

// Condition returns the request's condition of that type, or nil. The API allows
// Approved, Denied and Failed no status but True.
func Condition(csr *certificatesv1.CertificateSigningRequest, kind certificatesv1.RequestConditionType) *certificatesv1.CertificateSigningRequestCondition {
	for _, c := range csr.Status.Conditions {
		if c.Type == kind {
			return &c
		}
	}
	return nil
}

// Refusal returns the Denied condition, or the Failed that a signer adds after approval, or nil.
func Refusal(csr *certificatesv1.CertificateSigningRequest) *certificatesv1.CertificateSigningRequestCondition {
	return cmp.Or(Condition(csr, certificatesv1.CertificateDenied), Condition(csr, certificatesv1.CertificateFailed))
}

// ControlPlaneLabel marks a control-plane node. The NodeRestriction admission
// plugin keeps a kubelet from setting it.
const ControlPlaneLabel = "node-role.kubernetes.io/control-plane"

// IsControlPlane reports whether the Node has ControlPlaneLabel.
func IsControlPlane(node *corev1.Node) bool {
	_, ok := node.Labels[ControlPlaneLabel]
	return ok
}

// NodeIPs returns the Node's addresses of that type, unmapped and without zones.
func NodeIPs(node *corev1.Node, kind corev1.NodeAddressType) (ips []netip.Addr) {
	for _, listed := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(listed.Address); err == nil && listed.Type == kind {
			ips = append(ips, ip.Unmap().WithZone(""))
		}
	}
	return ips
}
