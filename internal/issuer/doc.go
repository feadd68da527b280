// Package issuer approves the certificate requests of gates. Its loop (loop.go)
// and its list of rules (rules.go) also serve package signer, whose comment argues
// for what is different there.
//
// # Why it is safe
//
// The client signer signs any subject, so whatever is approved here is believed
// by the whole cluster. The adversary is a worker that has been taken over: it
// holds its kubelet's credential, writes its own Node's status, and has its
// gate's certificate and the tokens of the pods that run on it.
//
// Who asks is never read from the request. The API server records the
// requester's user, groups and extras in the CSR, where they cannot be changed,
// and only those tie it to a node (requester.go). A CSR that no gate made is
// never written to. The admission policy in the chart enforces that again.
//
// What is asked for must be exactly a gate's certificate for that node. Each
// check names what is allowed, and a request holding anything else is denied,
// so that it does not matter which parts of a request a signer copies
// (shape.go). A client certificate is then only the identity that the node's
// gate is entitled to already.
//
// A serving certificate names addresses, and a Node's addresses are its own
// claim. The claim is believed of a control-plane node, because the
// NodeRestriction admission plugin keeps a kubelet from setting that label. A
// worker's is believed only within --allowed-cidrs, and never for an address
// that another Node, a Service or the API server has (addresses.go).
//
// No approval rests on an old view (decide.go). The watches only say when to
// look: the CSR and the requester's Node are read afresh for a decision, and the
// API server's addresses after the request was made, and in the last second. Only
// the other Nodes come from the watch, and a worker waits until that has
// delivered its own Node as just read. Events come in order, so every address
// that a Node listed before the worker claimed it is known by then. The decision
// is written on condition that the CSR's resourceVersion is the one that was
// judged. It therefore cannot land on another request of the same name, and of
// two approvers only one succeeds.
//
// # What it cannot know
//
// A worker can claim an address inside --allowed-cidrs that no Node lists yet,
// and keeps that certificate when the owner joins: Kubernetes cannot revoke one.
// --max-lifetime bounds the harm, and the renewal is refused. A worker can also
// list another worker's address to keep it from renewing; the Event names it.
package issuer
