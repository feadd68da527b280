package compat

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/authz"
	"github.com/rbacgate/rbacgate/test/internal/gate"
)

// outcome is what is compared: the status, and what the upstream saw.
type outcome struct {
	Status int
	// Reply is the body, if the upstream wrote it.
	Reply string
	Seen  *gate.Request
}

// configFile is read as kube-rbac-proxy reads it, with keys in any letter case.
type configFile struct {
	Authorization struct {
		ResourceAttributes *right
		Rewrites           *struct{ ByQueryParameter, ByHTTPHeader struct{ Name string } }
		Static             []struct {
			User struct {
				Name   string
				Groups []string
			}
			right
		}
	}
}

// model says what both proxies do with a request. It is one description, in
// which they part only at a call of differs. So if each matches it, every
// difference between them has a name, and rbacgate is checked even alone.
type model struct {
	setup
	configFile
	// differs is true for rbacgate and false for kube-rbac-proxy.
	differs func(name string) bool
	allowed func(identity, right) bool
}

func (m model) predict(r request) outcome {
	matches := func(flag string) bool {
		return slices.ContainsFunc(strings.Split(m.flag(flag, ""), ","), func(pattern string) bool {
			matched, _ := path.Match(pattern, r.target.Path)
			return matched
		})
	}
	narrowed := m.flag("--allow-paths", "") != ""
	// One permission for the whole upstream makes the path's reading irrelevant.
	pathMatters := narrowed || m.Authorization.ResourceAttributes == nil || strings.Trim(m.upstreamPath, "/") != ""
	unclean := strings.Contains(r.target.Path, "..") || strings.Contains(r.target.Path, "//")
	ambiguous := strings.ContainsAny(r.target.Path, ";%") || strings.Contains(r.target.RawPath, "%")
	isProbe := slices.Contains([]string{"/healthz", "/livez", "/readyz"}, r.target.Path) && (r.method == "GET" || r.method == "HEAD")
	switch {
	case strings.Contains(r.target.Path, "..") && m.differs("ambiguous-path"), (unclean || ambiguous) && pathMatters && m.differs("ambiguous-path"):
		return outcome{Status: http.StatusBadRequest}
	case unclean && !m.differs("ambiguous-path"):
		return outcome{Status: http.StatusTemporaryRedirect}
	case narrowed && !matches("--allow-paths"):
		return outcome{Status: http.StatusNotFound}
	case matches("--ignore-paths") && (!ambiguous || !m.differs("ambiguous-path")):
		return m.forward(r, nil)
	case isProbe && m.differs("open-probes"):
		return outcome{Status: http.StatusOK}
	}
	who := m.authenticate(r.caller)
	if who == nil {
		return outcome{Status: http.StatusUnauthorized}
	}
	if status := m.authorize(r, *who); status != http.StatusOK {
		return outcome{Status: status}
	}
	return m.forward(r, who)
}

func (m model) authenticate(c caller) *identity {
	if c.byCert != nil && m.clientCA && !m.plaintext && (!m.oidc || m.differs("certificates-beside-oidc")) {
		return c.byCert
	}
	accepted := strings.Split(m.flag("--auth-token-audiences", ""), ",")
	if m.oidc {
		accepted = []string{"oidc"}
	}
	if slices.Contains(accepted, c.tokenFor) {
		return c.byToken
	}
	return nil
}

func (m model) authorize(r request, who identity) int {
	verb := cmp.Or(map[string]string{"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}[r.method], "*")
	if r.method == "HEAD" && m.differs("head-is-get") {
		verb = "get"
	}
	need, values, inForm := right{Path: r.target.Path}, []string{""}, []string(nil)
	if attributes := m.Authorization.ResourceAttributes; attributes != nil {
		need = *attributes
	}
	if rewrites := m.Authorization.Rewrites; rewrites != nil {
		parameter := rewrites.ByQueryParameter.Name
		values = slices.Concat(r.target.Query()[parameter], r.header.Values(rewrites.ByHTTPHeader.Name))
		unclear := slices.Contains(values, "") || slices.Contains(values, "a,b") || parameter != "" && strings.ContainsAny(r.target.RawQuery, ";N")
		if len(values) == 0 || unclear && m.differs("ambiguous-rewrite") {
			return http.StatusBadRequest
		}
		if form, _ := url.ParseQuery(r.body); r.header.Get("Content-Type") != "text/plain" {
			inForm = form[parameter]
		}
	}
	for _, value := range values {
		filled := need
		filled.Verb, filled.Namespace = verb, strings.ReplaceAll(need.Namespace, "{{ .Value }}", value)
		if !m.permits(who, filled) {
			return http.StatusForbidden
		}
		if filled.Verb = need.Verb; need.Verb != "" && !m.permits(who, filled) && m.differs("attribute-verb") {
			return http.StatusForbidden
		}
	}
	if len(inForm) > 0 && !slices.Contains(values, inForm[0]) && m.differs("rewrite-in-form") {
		return http.StatusBadRequest
	}
	return http.StatusOK
}

func (m model) permits(who identity, need right) bool {
	if m.staticAllows(who, need) {
		return true
	}
	if need.Verb == "get" && authz.GrantedToAll(need.Path) && m.differs("granted-to-all") {
		who.groups = slices.DeleteFunc(slices.Clone(who.groups), func(group string) bool {
			return group == "system:authenticated" || group == "system:serviceaccounts"
		})
	}
	return m.allowed(who, need)
}

func (m model) staticAllows(who identity, need right) bool {
	fits := func(rule, value string) bool { return rule == "" || rule == value }
	for _, rule := range m.Authorization.Static {
		outsider := len(rule.User.Groups) > 0 && !slices.Contains(who.groups, rule.User.Groups[0])
		if fits(rule.User.Name, who.name) && fits(rule.Verb, need.Verb) && fits(rule.Path, need.Path) && fits(rule.Namespace, need.Namespace) &&
			(!outsider || !m.differs("static-groups")) {
			return true
		}
	}
	return false
}

// forward is for a request that passed; who is nil on an open path.
func (m model) forward(r request, who *identity) outcome {
	seen := &gate.Request{Method: r.method, URI: strings.TrimSuffix(m.upstreamPath, "/") + r.target.RequestURI(), Host: requestHost, Proto: "HTTP/1.1", Header: r.header.Clone(), Body: r.body}
	if strings.Contains(m.flags, "--upstream-force-h2c") {
		seen.Proto = "HTTP/2.0"
	}
	if m.tlsUpstream {
		seen.User = upstreamUser
	}
	header := seen.Header
	header.Set("X-Forwarded-For", strings.Join(append(header.Values("X-Forwarded-For"), "127.0.0.1"), ", "))
	if header.Get("X-Forwarded-Proto") == "" && m.differs("forwarded-proto") {
		header.Set("X-Forwarded-Proto", map[bool]string{false: "https", true: "http"}[m.plaintext])
	}
	if header.Get("Accept-Encoding") == "" && r.method != "HEAD" && !m.differs("no-added-gzip") {
		header.Set("Accept-Encoding", "gzip")
	}
	if header.Get("Authorization") != "" && (who != nil && who == r.caller.byToken || m.differs("token-removed")) {
		header.Del("Authorization")
	}
	for _, name := range []string{"X-Remote-User", "Impersonate-User", "X-Http-Method-Override"} {
		if header.Get(name) != "" && m.differs("trusted-headers-removed") {
			header.Del(name)
		}
	}
	if who != nil && strings.Contains(m.flags, "--auth-header-fields-enabled") {
		separator := m.flag("--auth-header-groups-field-separator", "|")
		if strings.Contains(strings.Join(who.groups, ""), separator) && m.differs("ambiguous-identity") {
			return outcome{Status: http.StatusBadRequest}
		}
		header.Set(m.flag("--auth-header-user-field-name", "X-Remote-User"), who.name)
		header.Set(m.flag("--auth-header-groups-field-name", "X-Remote-Groups"), strings.Join(who.groups, separator))
	}
	result := outcome{Status: upstreamStatus(r.target.Path), Seen: seen}
	if r.method != "HEAD" {
		result.Reply = gate.UpstreamBody
	}
	return result
}
