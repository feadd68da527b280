// Package proxy serves a route table: it holds the listeners, takes each request
// through the gate, and forwards it. gate.go has that path from top to bottom.
//
// Why it is safe:
//
//   - There is one request path. Every flag, preset and file is a row of the table.
//   - All that can fail happens before forwarding, and every failure is a refusal.
//     A route's zero value is "authorized", with no methods and no local rules.
//   - What is authorized is what is forwarded. The path and query go up byte for
//     byte, and one that an upstream could read as something else is refused.
//   - The outgoing request is edited after hop-by-hop headers are dropped, so a
//     caller can neither add an identity nor take ours away.
//   - A probe forwards nothing of the caller's and returns nothing of the
//     upstream's but its status.
//   - The gate's own credential has connections of its own, which only
//     authorized GET and HEAD requests use.
//
// The package is exported to give the request path a stable home. Its options
// are made by cmd/rbacgate; it is not meant for embedding.
package proxy
