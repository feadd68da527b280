package server

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/rbacgate/rbacgate/internal/route"
)

// headerFilter says which headers of a listener's requests are the gate's.
type headerFilter struct {
	// reserved are set by the gate alone, and spelt as by route.FoldName.
	reserved []string
	// pass go on, although an upstream might trust them.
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
