// Package controller answers certificate requests: it watches them and the Nodes,
// queues them fairly, reads the facts that a policy asks for, and writes the
// verdict. It calls only the API server, and writes only requests' status and Events.
//
// # Why it is safe
//
// No approval rests on an old view (decide.go). The watches only say when to
// look: the CSR, the requester's Node and its Services' endpoints are read afresh
// for a decision, and the API server's addresses after the request was made, and
// in the last second. Only the other Nodes come from the watch, and a worker waits
// until that has delivered its own Node as just read. Events come in order, so
// every address that a Node listed before the worker claimed it is known by then.
//
// The decision is written on condition that the CSR's resourceVersion is the one
// that was judged (answer.go). It therefore cannot land on another request of the
// same name, and of two replicas only one succeeds, so they elect no leader.
//
// A flood delays only its owner, and takes bounded memory (queue.go).
package controller
