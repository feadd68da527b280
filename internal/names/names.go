// Package names holds the identities that gates ask for, the approver checks
// and `install` signs. Issued certificates and RBAC bindings carry them, so
// they never change. It does no I/O.
package names

import "crypto/x509/pkix"

const (
	// GatesGroup is the group of every gate's client certificate.
	GatesGroup = "rbacgate:nodes"
	// GateUserPrefix and a node's name make the user of that node's gates.
	GateUserPrefix = "rbacgate:node:"

	// ServingPrefix and a node's name make the common name of a serving
	// certificate. The kubelet-serving signer demands "system:node:"; the colon
	// after it keeps this from being any kubelet's name.
	ServingPrefix = "system:node:rbacgate:"
	// ServingOrganization is the organization that the same signer demands.
	ServingOrganization = "system:nodes"

	// HealthUser is the user, in no group, that probes the API server.
	HealthUser = "rbacgate:apiserver-health"

	// ServingSigner is the built-in signer of serving certificates, and the default.
	ServingSigner = "kubernetes.io/kubelet-serving"
	// ClientSigner is the same for client certificates.
	ClientSigner = "kubernetes.io/kube-apiserver-client"

	// UsageLabel on a CSR says, for people and for `check`, that a gate made it.
	// Its value is UsageServing or UsageClient. Anyone can set a label, so it
	// proves nothing.
	UsageLabel = "rbacgate/usage"
	// UsageServing is a certificate that a gate serves.
	UsageServing = "serving"
	// UsageClient is the one it calls the API server with.
	UsageClient = "client"
)

// ClientSubject is the subject of the client certificate of node's gates.
func ClientSubject(node string) pkix.Name {
	return pkix.Name{CommonName: GateUserPrefix + node, Organization: []string{GatesGroup}}
}

// ServingSubject is the subject of the serving certificate of node's gates.
func ServingSubject(node string) pkix.Name {
	return pkix.Name{CommonName: ServingPrefix + node, Organization: []string{ServingOrganization}}
}
