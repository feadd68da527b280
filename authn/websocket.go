package authn

import (
	"encoding/base64"
	"net/http"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apiserver/pkg/authentication/authenticator"
)

// WebSocketTokenPrefix starts the subprotocol in which a browser, which can set no
// header on a WebSocket, sends its token to Kubernetes.
const WebSocketTokenPrefix = "base64url.bearer.authorization.k8s.io." //nolint:gosec // a prefix, not a token

// webSocketToken takes what the API server's does. That one's errors do not tell
// a malformed token from an outage.
func webSocketToken(tokens authenticator.Token) authenticator.Request {
	return authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") || !httpguts.HeaderValuesContainsToken(r.Header["Connection"], "upgrade") {
			return nil, false, nil
		}
		var encoded []string
		others := 0
		for protocol := range strings.SplitSeq(strings.Join(r.Header["Sec-Websocket-Protocol"], ","), ",") {
			if text, ok := strings.CutPrefix(strings.TrimSpace(protocol), WebSocketTokenPrefix); ok {
				encoded = append(encoded, text)
			} else {
				others++
			}
		}
		if len(encoded) == 0 {
			return nil, false, nil
		}
		if len(encoded) > 1 || others == 0 { // a browser fails unless the upstream picks one of its subprotocols
			return nil, false, rejected("a WebSocket needs one subprotocol with a token, and another beside it")
		}
		token, err := base64.RawURLEncoding.DecodeString(encoded[0])
		if err != nil || len(token) == 0 || !utf8.Valid(token) {
			return nil, false, rejected("the WebSocket's token is not text in unpadded base64url")
		}
		return tokens.AuthenticateToken(r.Context(), string(token))
	})
}
