// Package policy decides who gets which certificate. It is a list of named rules
// (rules.go) over a request and facts that its caller has read. It does no I/O
// and reads no clock.
//
// # Why it is safe
//
// The adversaries are a worker that has been taken over, and a tenant with every
// right in its own namespace. The worker holds its kubelet's credential, writes
// its own Node's status, and has its gate's certificate and the tokens of the pods
// that run on it.
//
// Who asks is never read from the request. The API server records the
// requester's user, groups and extras in the CSR, where they cannot be changed,
// and only those tie it to a node or a pod (requester.go).
//
// What is asked for must be exactly a gate's certificate. Each check names what
// is allowed, and a request holding anything else is denied, so that it does not
// matter which parts of a request a signer copies (shape.go).
//
// A node's serving certificate names addresses, and a Node's addresses are its own
// claim. The claim is believed of a control-plane node, because the
// NodeRestriction admission plugin keeps a kubelet from setting that label. A
// worker's is never believed for an address that another Node or the API server's
// Service has (addresses.go). Any other pod gets names that end in its account's
// namespace, and only of Services whose EndpointSlices hold its UID. It gets a name
// of its own only if the endpoint with that UID has that hostname, which is when
// the cluster's DNS gives it that name (pods.go).
//
// The approver has more rules than the signer, because the whole cluster believes
// what it approves, and the client signer signs any subject. A client certificate
// is only the identity that the node's gate is entitled to already. A worker gets
// addresses only within the allowed ranges, and none of a Service or of the API
// server. A CSR that no gate made is never written to (policy.go); the admission
// policy in the chart enforces that again.
//
// # What it cannot know
//
// A worker can claim an allowed address that no Node lists yet, such as a pod's,
// and keeps that certificate when the owner joins: Kubernetes cannot revoke one.
// The longest lifetime bounds the harm, and the renewal is refused. A worker can
// also list another worker's address to keep it from renewing; the Event names it.
// Whoever can create pods or EndpointSlices in a namespace can get the names of
// its Services and of their pods, and could take their traffic anyway.
package policy
