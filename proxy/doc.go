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
// A Guard runs the same code as the rbacgate binary. That is internal/guard, whose
// comment argues why it is safe.
package proxy
