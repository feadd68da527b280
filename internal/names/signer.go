package names

const (
	// OwnSigner is the one signer name that `rbacgate signer` answers to.
	OwnSigner = "rbacgate.internal/serving"

	// CA is the name of the Secret that holds the signer's CA, and of every
	// ConfigMap that the signer publishes it in.
	CA = "rbacgate-ca"
	// CACertificateKey is the Secret's key for the certificate, as cert-manager has it.
	CACertificateKey = "tls.crt"
	// CAPrivateKey is the same for the private key.
	CAPrivateKey = "tls.key"
	// CABundleKey is the ConfigMaps' key for the CAs to trust.
	CABundleKey = "ca.crt"

	// Scrapers is the key, in the signer's own ConfigMap and never in a copy, that
	// lists the scraper's good certificates: PEM, one after another.
	Scrapers = "scrapers.crt"
	// ScraperUser is the user, in no group, of whoever shows one of them to a gate.
	ScraperUser = "rbacgate:scraper"
	// ScraperSecret is the chart's name for the Secret that holds the one in use,
	// under tls.crt and tls.key.
	ScraperSecret = "rbacgate-scraper-tls" //nolint:gosec // a name, not a credential

	// Approver names the approver's Deployment and roles, and is the source of its Events.
	Approver = "rbacgate-approver"
	// Signer is the same for the signer.
	Signer = "rbacgate-signer"
)

// RulesPassed is the reason of an Approved condition.
const RulesPassed = "RbacgateApproved"

// The rule that a certificate request failed, as the reason of its Denied or
// Failed condition, or of the Event about a request that waits. These are for
// programs; docs/issuer.md explains each.
const (
	RuleRequester        = "Requester"
	RuleTrustedAccount   = "TrustedAccount"
	RuleNodeBinding      = "NodeBinding"
	RulePodBinding       = "PodBinding"
	RuleServingRequester = "ServingRequester"

	RuleEncoding   = "Encoding"
	RuleKey        = "Key"
	RuleSignature  = "Signature"
	RuleSubject    = "Subject"
	RuleUsages     = "Usages"
	RuleExtensions = "Extensions"
	RuleSANKinds   = "SANKinds"
	RuleSANValues  = "SANValues"
	RuleExpiry     = "Expiry"

	RuleNodeExists   = "NodeExists"
	RuleNodeUID      = "NodeUID"
	RuleMaxLifetime  = "MaxLifetime"
	RuleWorkers      = "Workers"
	RuleNodeAddress  = "NodeAddress"
	RuleAllowedCIDRs = "AllowedCIDRs"
	RuleDeniedCIDRs  = "DeniedCIDRs"
	RuleLoopback     = "Loopback"
	RuleDNSNames     = "DNSNames"
	RuleOtherNodes   = "OtherNodes"
	RuleAPIServer    = "APIServer"
	RuleServices     = "Services"

	RuleNoAddresses      = "NoAddresses"
	RuleServiceNames     = "ServiceNames"
	RuleServiceEndpoints = "ServiceEndpoints"
	RuleCA               = "CA"
)
