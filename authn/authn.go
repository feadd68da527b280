// Package authn finds out who is calling: by client certificate, or by a token, which
// it hands to the authenticators that it is given. It reads only the request.
//
// Its authenticators keep three outcomes apart. With no credential they return
// false and no error. A credential that was checked and found bad is an error
// that wraps ErrRejected. Any other error means that it could not be checked.
package authn

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
)

// ErrRejected is wrapped by the error for a bad credential.
var ErrRejected = errors.New("credential rejected")

func rejected(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRejected, fmt.Sprintf(format, args...))
}

// New returns an authenticator that tries the client certificate and then the
// bearer token, in its header or a WebSocket's subprotocol, as the API server does.
//
// clientCAs returns the CAs of client certificates, the same pointer until they
// change; while it returns nil, certificates are ignored. tokens must report a
// bad token as ErrRejected.
func New(clientCAs func() *x509.CertPool, tokens authenticator.Token) authenticator.Request {
	return Chain{NewClientCertificate(clientCAs), bearertoken.New(tokens), webSocketToken(tokens)}
}

// Chain tries authenticators in order, and the first that accepts decides. An
// empty Chain accepts nobody.
type Chain []authenticator.Request

// AuthenticateRequest fails, if none accepts, with the error of one that could not
// check its credential, since that may be good, or else with the last rejection.
func (chain Chain) AuthenticateRequest(r *http.Request) (*authenticator.Response, bool, error) {
	var failure error
	for _, link := range chain {
		caller, ok, err := link.AuthenticateRequest(r)
		if ok && err == nil {
			return caller, true, nil
		}
		if err != nil && (failure == nil || errors.Is(failure, ErrRejected)) {
			failure = err
		}
	}
	return nil, false, failure
}
