// Package ca keeps rbacgate's own CA, signs gates' serving certificates with
// it, and publishes it to scrapers. The loop and the rules that decide who gets
// what are package approver's.
//
// # Why it is safe
//
// Only scrapers trust this CA, and it is good for server authentication alone. So
// neither its key nor a gate's is a credential for the cluster, and the worst that
// a wrong certificate can do is receive a scrape. The signer's account can act
// for one signer name, on one Secret and on ConfigMaps of one name, and can create
// nothing but Events.
//
// The adversaries are a worker that has been taken over, and a tenant with every
// right in its own namespace. Who asks is read only from what the API server
// recorded of their credential. A node's gate gets that Node's internal
// addresses, and a worker none that another Node lists. Any other pod gets names
// that end in its account's namespace, and only of Services whose EndpointSlices
// hold its UID. Nothing is copied from a request but its public key and the names
// that the rules checked (issue.go). An Approved condition is not believed: the
// rules run again before anything is signed.
//
// The Secret says which CA signs, and the ConfigMap beside it, the record, says
// which CAs are trusted. A CA signs nothing until the record holds it, so no
// certificate can outlive the knowledge of its CA, whenever the signer is killed
// (authority.go). Every other ConfigMap is a copy that is written and never
// believed (publish.go).
//
// Signers keep no state and elect no leader. Each write is conditional on the
// version that was read, and what is written is read after that version. So of two
// new CAs only one reaches the Secret, and a signer that lags cannot put back a CA
// that an administrator has taken out of the record.
//
// # What it cannot know
//
// A worker can list an address that no other Node does, such as a pod's, and get
// it; --allowed-cidrs and --denied-cidrs narrow that. Whoever can create pods or
// EndpointSlices in a namespace can get the names of its Services, and could take
// their traffic anyway. No certificate can be revoked, other than with its CA.
package ca
