// Package ca keeps rbacgate's own CA, signs with it, and publishes it to scrapers.
// It calls only the API server, and touches one Secret and the ConfigMaps of one name.
//
// # Why it is safe
//
// Only scrapers trust this CA, and it is good for server authentication alone. So
// neither its key nor a gate's is a credential for the cluster, and the worst that
// a wrong certificate can do is receive a scrape. The signer's account can act
// for one signer name, on one Secret and on ConfigMaps of one name, and can create
// nothing but Events.
//
// No request gets here. A certificate is made from a policy.Grant, which has only
// the public key and the names that the rules checked (certificates.go).
//
// The Secret says which CA signs, and the ConfigMap beside it, the record, says
// which CAs are trusted. A CA signs nothing until the record holds it, so no
// certificate can outlive the knowledge of its CA, whenever the signer is killed
// (authority.go). Every other ConfigMap is a copy that is written and never
// believed (publish.go). Only ca.crt is ever written or copied, so the record's
// list of the scraper's certificates is neither lost nor spread.
//
// Signers keep no state and elect no leader. Each write is conditional on the
// version that was read, and what is written is read after that
// version. So of two new CAs only one reaches the Secret, and a signer that lags
// cannot put back a CA that an administrator has taken out of the record.
//
// No certificate can be revoked, other than with its CA.
package ca
