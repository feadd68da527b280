package kube

import (
	"cmp"
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API's objects, cut down to the fields that are used. Never write one back
// whole: what is left out would be lost. A time that an object's author can set
// stays a string, since one that does not parse would make a whole list unreadable.

// ObjectMeta is an object's metadata.
type ObjectMeta struct {
	Name              string            `json:"name"`
	Namespace         string            `json:"namespace,omitempty"`
	UID               string            `json:"uid,omitempty"`
	ResourceVersion   string            `json:"resourceVersion,omitempty"`
	CreationTimestamp metav1.Time       `json:"creationTimestamp,omitzero"`
	DeletionTimestamp string            `json:"deletionTimestamp,omitempty"`
	Labels            map[string]string `json:"labels,omitempty"`
}

// CSR is a CertificateSigningRequest.
type CSR struct {
	metav1.TypeMeta
	Metadata ObjectMeta `json:"metadata"`
	Spec     CSRSpec    `json:"spec"`
	Status   CSRStatus  `json:"status,omitzero"`
}

// NewCSR returns a request to fill in and create.
func NewCSR(name string) *CSR {
	return &CSR{
		TypeMeta: metav1.TypeMeta{APIVersion: "certificates.k8s.io/v1", Kind: "CertificateSigningRequest"},
		Metadata: ObjectMeta{Name: name},
	}
}

// Refusal returns the Denied or Failed condition, or nil.
func (c *CSR) Refusal() *CSRCondition {
	return cmp.Or(c.Status.Conditions.Find(Denied), c.Status.Conditions.Find(Failed))
}

// CSRSpec is what is asked for, and by whom.
type CSRSpec struct {
	Request           []byte   `json:"request"`
	SignerName        string   `json:"signerName"`
	ExpirationSeconds int64    `json:"expirationSeconds,omitempty"`
	Usages            []string `json:"usages"`

	// The API server sets these from the requester's credential.
	Username string              `json:"username,omitempty"`
	Groups   []string            `json:"groups,omitempty"`
	Extra    map[string][]string `json:"extra,omitempty"`
}

// CSRStatus is the answer to a request.
type CSRStatus struct {
	Certificate []byte        `json:"certificate,omitempty"`
	Conditions  CSRConditions `json:"conditions,omitempty"`
}

// The types of condition that decide a request. The API allows these no status
// but True. A signer adds Failed to a request that is Approved.
const (
	Approved = "Approved"
	Denied   = "Denied"
	Failed   = "Failed"
)

// CSRCondition has all its fields, because a patch replaces the whole list.
type CSRCondition struct {
	Type               string `json:"type"`
	Status             string `json:"status"`
	Reason             string `json:"reason"`
	Message            string `json:"message"`
	LastUpdateTime     string `json:"lastUpdateTime,omitempty"`
	LastTransitionTime string `json:"lastTransitionTime,omitempty"`
}

// CSRConditions are those in a request's status.
type CSRConditions []CSRCondition

// Find returns the condition of that type, or nil.
func (conditions CSRConditions) Find(kind string) *CSRCondition {
	for _, c := range conditions {
		if c.Type == kind {
			return &c
		}
	}
	return nil
}

// Node is a Node.
type Node struct {
	Metadata ObjectMeta `json:"metadata"`
	Status   struct {
		Addresses []NodeAddress `json:"addresses"`
	} `json:"status"`
}

// NodeAddress is an IP address or a host name that a kubelet lists for its Node.
type NodeAddress struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

// ControlPlane reports whether the Node has ControlPlaneLabel.
func (n *Node) ControlPlane() bool {
	_, ok := n.Metadata.Labels[ControlPlaneLabel]
	return ok
}

// InternalIPs returns the addresses of that type, unmapped and without zones.
func (n *Node) InternalIPs() []netip.Addr { return n.ips("InternalIP") }

// ExternalIPs is the same for that type.
func (n *Node) ExternalIPs() []netip.Addr { return n.ips("ExternalIP") }

func (n *Node) ips(kind string) (ips []netip.Addr) {
	for _, listed := range n.Status.Addresses {
		if ip, err := netip.ParseAddr(listed.Address); err == nil && listed.Type == kind {
			ips = append(ips, ip.Unmap().WithZone(""))
		}
	}
	return ips
}

// Event is an Event of the core API group.
type Event struct {
	Metadata       ObjectMeta      `json:"metadata"`
	InvolvedObject ObjectReference `json:"involvedObject"`
	Type           string          `json:"type"`
	Reason         string          `json:"reason"`
	Message        string          `json:"message"`
	Source         struct {
		Component string `json:"component"`
	} `json:"source"`
	Count int `json:"count"`
	// The API server writes these in RFC 3339 and UTC, so they sort as text.
	FirstTimestamp string `json:"firstTimestamp"`
	LastTimestamp  string `json:"lastTimestamp"`
}

// ObjectReference points at an object.
type ObjectReference struct {
	metav1.TypeMeta
	Name string `json:"name"`
	UID  string `json:"uid"`
}
