package names

import (
	"crypto/x509"
	"strings"
)

// SidecarRole is the ClusterRole that a pod's account needs for --service-name.
const SidecarRole = "rbacgate-sidecar"

// IssuedByOwnSigner goes by the subjects that OwnSigner gives, and no gate asks
// for. It tells the two authorities apart, and proves nothing.
func IssuedByOwnSigner(leaf *x509.Certificate) bool {
	return strings.HasPrefix(leaf.Subject.CommonName, "rbacgate node ") || IssuedToNamespace(leaf)
}

// IssuedToNamespace reports whether a certificate of OwnSigner is a pod's, and not a node's.
func IssuedToNamespace(leaf *x509.Certificate) bool {
	return strings.HasPrefix(leaf.Subject.CommonName, "rbacgate namespace ")
}
