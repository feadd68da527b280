package proxy

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/route"
)

// headerFilter decides which of a caller's headers go on. The zero value has only the fixed list.
type headerFilter struct {
	// reserved are set by the gate alone, and spelt as by route.FoldName.
	reserved []string
	// pass are exceptions to the fixed list.
	pass []string
}

func newHeaderFilter(settings route.Settings, listener *route.Listener) headerFilter {
	reserved := []string{route.FoldName(settings.IdentityHeaders.User), route.FoldName(settings.IdentityHeaders.Groups)}
	for _, r := range listener.Routes {
		if r.Resource != nil && r.Resource.Header != "" {
			reserved = append(reserved, route.FoldName(r.Resource.Header))
		}
	}
	return headerFilter{reserved, settings.PassHeaders}
}

// strip removes the caller's credentials, and all that an upstream could take
// for an identity, or for another method or path than the one authorized.
func (f headerFilter) strip(header http.Header) {
	for name := range header {
		if route.IsOneOf(name, f.reserved) || isTrustedByUpstreams(name) && !slices.Contains(f.pass, name) {
			delete(header, name)
		}
	}
	stripWebSocketToken(header)
}

// setForwarded sets what every request to the upstream carries. It needs the scheme
// for redirects and secure cookies.
func (f headerFilter) setForwarded(header http.Header, from string, plaintext bool) {
	header["X-Forwarded-For"] = []string{from}
	if header.Get("X-Forwarded-Proto") != "" || route.IsOneOf("X-Forwarded-Proto", f.reserved) {
		return
	}
	scheme := "https"
	if plaintext {
		scheme = "http"
	}
	header["X-Forwarded-Proto"] = []string{scheme}
}

// probeHeader makes a probe look like any request, from the gate itself. Without
// it, an application that is down may redirect to https, which counts as healthy.
func (f headerFilter) probeHeader(listener *route.Listener) http.Header {
	header := http.Header{}
	f.setForwarded(header, "127.0.0.1", listener.Plaintext)
	return header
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

// checkIdentity fails if the upstream would read the headers as someone else.
func checkIdentity(headers route.IdentityHeaders, caller user.Info) error {
	if !headers.Enabled {
		return nil
	}
	unclear := func(text string) bool {
		return text == "" || text != strings.TrimSpace(text) || !httpguts.ValidHeaderFieldValue(text)
	}
	if unclear(caller.GetName()) {
		return errors.New("the user's name cannot be written into a header as it is")
	}
	groups := caller.GetGroups()
	if len(groups) > 0 && (slices.ContainsFunc(groups, unclear) ||
		!slices.Equal(groups, strings.Split(strings.Join(groups, headers.Separator), headers.Separator))) {
		return errors.New("one of the user's groups has the separator in it, or cannot be written into a header as it is")
	}
	return nil
}

// isAllowedUpgrade admits the upgrades that stay with the one handler that was
// authorized. After h2c or TLS, the caller could send any request unchecked.
func isAllowedUpgrade(protocol string) bool {
	return strings.EqualFold(protocol, "websocket") || strings.EqualFold(protocol, "SPDY/3.1")
}
