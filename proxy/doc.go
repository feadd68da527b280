// Package proxy puts Kubernetes authentication and RBAC in front of an http.Handler.
//
//	guard, err := proxy.NewGuard(ctx, restConfig, proxy.GuardOptions{})
//	handler = guard.Wrap(handler)
//	user, ok := proxy.Caller(r.Context()) // inside the handler
//
// With no options, /healthz, /livez and /readyz tell anyone the handler's status and
// nothing more. Every other path needs a bearer token that TokenReview accepts,
// and a SubjectAccessReview that allows the method on that path. A caller gets 401
// for a bad credential, 403 for a missing permission, and 503 when the API server
// gave no decision. The Rbacgate-Reason header says the same to programs.
//
// The identity in restConfig must be allowed to create both kinds of review, as the
// ClusterRole system:auth-delegator does. TLS, timeouts and connection limits stay
// with your http.Server. The package changes no global state.
//
// [Serve] is the rbacgate binary's server: the same Guard on each listener, with a
// forwarder as its handler. Its options are internal types.
//
// # Why it is safe
//
//   - There is one request path, and gate.go has it from top to bottom. Every
//     option, flag, preset and file is a row of one route table.
//   - All that can fail happens before the handler, and every failure is a refusal.
//     A route's zero value is "authorized", with no methods and no local rules.
//   - What is authorized is what is handled. The path and query go on byte for
//     byte, and one that could be read as something else is refused.
//   - A request lasts only as long as its permission, which stream.go asks for again.
//     What Kubernetes grants to every account, for its own API, is no permission.
//   - The caller's token never reaches the handler. A forwarded request is edited
//     after hop-by-hop headers are dropped, so a caller can neither add an
//     identity nor take ours away.
//   - A probe passes on nothing of the caller's, and returns nothing of the
//     handler's but its status.
//   - The gate's own credential has upstream connections of its own, which only
//     authorized GET and HEAD requests use.
package proxy
