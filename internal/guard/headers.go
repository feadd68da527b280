package guard

import (
	"net/http"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/route"
)

// Strip removes the caller's credentials, and all that an upstream could take
// for an identity, or for another method or path than the one authorized. It also
// removes the reserved headers, spelt as by route.FoldName. Those in pass are exceptions
// to its own list.
func Strip(header http.Header, reserved, pass []string) {
	for name := range header {
		if route.IsOneOf(name, reserved) || isTrustedByUpstreams(name) && !slices.Contains(pass, name) {
			delete(header, name)
		}
	}
	stripWebSocketToken(header)
}

func isTrustedByUpstreams(header string) bool {
	name := strings.TrimPrefix(strings.TrimPrefix(route.FoldName(header), route.GatewayPrefix), "x")
	switch name {
	case "authorization", "proxyauthorization", "forwardedauthorization", "proxy", "http2settings",
		"user", "username", "userid", "useremail", "usergroups", "userroles", "groups", "email",
		"authuser", "authusername", "authuserid", "authemail", "authgroups", "authroles", "authsubject",
		"forwardedemail", "forwardedgroups", "forwardedroles", "forwardedpreferredusername", "forwardedaccesstoken",
		"remotename", "remoteemail", "remoteuid", "proxyuser", "proxyroles", "jwtassertion", "jwtpayload",
		"httpmethod", "httpmethodoverride", "methodoverride", "forwardedmethod", "originalmethod",
		"originalurl", "originaluri", "rewriteurl", "forwardeduri", "envoyoriginalpath", "scriptname", "pathinfo":
		return true
	case "forwardedfor":
		return header != "X-Forwarded-For"
	}
	for _, family := range [...]string{
		"remoteuser", "remotegroup", "remoteextra", "impersonate", "forwardeduser", "authenticated",
		"authrequest", "webauth", "sslclient", "clientcert", "clientdn", "clientverify", "forwardedclientcert",
		"forwardedtlsclientcert", "oidcclaim", "amznoidc", "googauthenticateduser", "msclientprincipal",
	} {
		if strings.HasPrefix(name, family) {
			return true
		}
	}
	return false
}

// stripWebSocketToken removes a token sent the way browsers send one to Kubernetes.
func stripWebSocketToken(header http.Header) {
	const name = "Sec-Websocket-Protocol"
	isToken := func(text string) bool { return strings.Contains(strings.ToLower(text), authn.WebSocketTokenPrefix) }
	if !slices.ContainsFunc(header[name], isToken) {
		return
	}
	protocols := slices.DeleteFunc(strings.Split(strings.Join(header[name], ","), ","), isToken)
	delete(header, name)
	if len(protocols) > 0 {
		header.Set(name, strings.TrimSpace(strings.Join(protocols, ",")))
	}
}
