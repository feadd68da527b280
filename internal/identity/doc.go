// Package identity is who the gate itself is: the certificate it serves, the API
// server it trusts, and the credential it shows that server and upstreams. It
// touches the files that Options name and the certificate directory. Of the API it
// uses its own CertificateSigningRequests, its Node, the published client CA, and
// the signer's ConfigMap.
//
// A credential in files is reloaded by the poller. A certificate that the gate
// requests has one owner, its keeper: start at keeper.reconcile.
//
// With a client certificate of its own, the gate acts with that and nothing else.
// Whatever the files hold (a bootstrap token, the pod's service account) could obtain
// that identity anew, so it is sent only to the CSR API, and only while the certificate
// is missing, expired or refused. The one exception is the read of the Node at start.
//
// client-go's certificate manager is not used: it drops a request and its key after
// 15 minutes, which rules out manual approval; it answers a denial with a new request
// every 32 seconds for ever; and it links every API group.
package identity
