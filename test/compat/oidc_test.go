package compat

import (
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	jose "github.com/go-jose/go-jose/v4"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// admitAll leaves authentication as the only check on /x.
func admitAll(t *testing.T) string { return configFlag(t, "authorization: {static: [{path: /x}]}") }

// whoIs returns "user groups" as the upstream was told, or the status text.
func (r running) whoIs(t *testing.T, token string) string {
	t.Helper()
	if status := client(t, token).Get(r.url + "/x").Status; status != http.StatusOK {
		return http.StatusText(status)
	}
	seen := r.upstream.Last().Header
	return strings.TrimSpace(seen.Get("X-Remote-User") + " " + seen.Get("X-Remote-Groups"))
}

func (r running) eventually(t *testing.T, token string, status int) {
	t.Helper()
	c := client(t, token)
	c.Await(r.url+"/x", status)
}

// kube-rbac-proxy uses the API server's authenticator, so its column checks our reading of the rules.
func TestOIDCClaims(t *testing.T) {
	t.Parallel()
	const ada, refused = "ada@example.com", "Unauthorized"
	i, now := newIssuer(t), time.Now()
	for _, p := range programs() {
		byEmail := p.start(t, i.flags(admitAll(t), "--auth-header-fields-enabled")...)
		bySubject := p.start(t, i.flags(admitAll(t), "--auth-header-fields-enabled",
			"--oidc-username-claim=sub", "--oidc-username-prefix=sso:", "--oidc-groups-claim=roles", "--oidc-groups-prefix=role:")...)
		byEmail.eventually(t, i.token(nil), http.StatusOK)
		bySubject.eventually(t, i.token(nil), http.StatusOK)
		for name, c := range map[string]struct {
			proxy   running
			changes claims
			want    string
		}{
			"plain":                  {byEmail, nil, ada},
			"groups":                 {byEmail, claims{"groups": []string{"a", "b"}}, ada + " a|b"},
			"one group as text":      {byEmail, claims{"groups": "a"}, ada + " a"},
			"null groups":            {byEmail, claims{"groups": nil}, ada},
			"groups of a wrong type": {byEmail, claims{"groups": []any{"a", 1}}, refused},
			"groups in capitals":     {byEmail, claims{"Groups": "a"}, ada},
			"verified":               {byEmail, claims{"email_verified": true}, ada},
			"unverified":             {byEmail, claims{"email_verified": false}, refused},
			"verified as text":       {byEmail, claims{"email_verified": "true"}, refused},
			"verified as null":       {byEmail, claims{"email_verified": nil}, refused},
			"no name":                {byEmail, claims{"email": omitted{}}, refused},
			"a number as name":       {byEmail, claims{"email": 7}, refused},
			"among other audiences":  {byEmail, claims{"aud": []string{"other", clientID}}, ada},
			"another audience":       {byEmail, claims{"aud": "other"}, refused},
			"no audience":            {byEmail, claims{"aud": omitted{}}, refused},
			"another issuer":         {byEmail, claims{"iss": i.URL + "/"}, refused},
			"issuer with no scheme":  {byEmail, claims{"iss": i.Address}, refused},
			"expired":                {byEmail, claims{"exp": now.Add(-time.Second).Unix()}, refused},
			"no expiry":              {byEmail, claims{"exp": omitted{}}, refused},
			"a clock slightly ahead": {byEmail, claims{"nbf": now.Add(50 * time.Second).Unix()}, ada},
			"not valid yet":          {byEmail, claims{"nbf": now.Add(30 * time.Minute).Unix()}, refused},
			"prefixes":               {bySubject, claims{"roles": []string{"a", "b"}, "groups": "c"}, "sso:1815 role:a|role:b"},
			"email is not the name":  {bySubject, claims{"email_verified": false}, "sso:1815"},
		} {
			expect.Equal(t, string(p)+": "+name, c.proxy.whoIs(t, i.token(c.changes)), c.want)
		}
	}
}

func TestOIDCSignatures(t *testing.T) {
	t.Parallel()
	i, rsaKey, forEncryption := newIssuer(t), newRSAKey(t), newKey()
	secret := signingKey{"secret", jose.HS256, []byte(strings.Repeat("s", 32))}
	encrypting := forEncryption.public()
	encrypting.Use = "enc"
	i.publish(claims{"kty": "future"}, jose.JSONWebKey{KeyID: secret.id, Key: secret.private}, encrypting, i.key.public(), rsaKey.public())
	byDefault := ours.start(t, admitAll(t), "--oidc-issuer="+i.URL, "--oidc-clientID="+clientID, "--oidc-ca-file="+i.caFile)
	byFlag := ours.start(t, i.flags(admitAll(t), "--oidc-sign-alg=PS384", "-v=10")...)

	publicKey, err := x509.MarshalPKIXPublicKey(rsaKey.private.(crypto.Signer).Public())
	must.Succeed(t, err)
	good, other := strings.Split(i.token(nil), "."), strings.Split(i.token(claims{"email": "root"}), ".")
	for name, c := range map[string]struct {
		token             string
		byDefault, byFlag int
	}{
		"RS256":                 {i.sign(rsaKey, nil), 200, 401},
		"ES256":                 {i.token(nil), 401, 200},
		"PS384":                 {i.sign(signingKey{rsaKey.id, jose.PS384, rsaKey.private}, nil), 401, 200},
		"no key ID":             {i.sign(signingKey{"", jose.ES256, i.key.private}, nil), 401, 200},
		"12 KB":                 {i.token(claims{"padding": strings.Repeat("x", 9000)}), 401, 200},
		"an unknown key":        {i.sign(signingKey{i.key.id, jose.ES256, pki.NewKey()}, nil), 401, 401},
		"a key for encryption":  {i.sign(forEncryption, nil), 401, 401},
		"a published secret":    {i.sign(secret, nil), 401, 401},
		"public key as secret":  {i.sign(signingKey{rsaKey.id, jose.HS256, publicKey}, nil), 401, 401},
		"another payload":       {good[0] + "." + other[1] + "." + good[2], 401, 401},
		"unsigned":              {base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + good[1] + ".", 401, 401},
		"not a JWT":             {"opaque-and-secret", 401, 401},
		"the API server's own":  {shared.T(t).Caller().Token, 401, 401},
		"an empty name":         {i.token(claims{"email": ""}), 401, 401},
		"a signature cut short": {good[0] + "." + good[1] + "." + good[2][:40], 401, 401},
	} {
		expect.Equal(t, name+", by default", client(t, c.token).Get(byDefault.url+"/x").Status, c.byDefault)
		expect.Equal(t, name+", with --oidc-sign-alg", client(t, c.token).Get(byFlag.url+"/x").Status, c.byFlag)
		if strings.Contains(byFlag.Logs(), c.token) {
			t.Errorf("%s: the token is in the log", name)
		}
	}
	tokenReviews, _ := shared.T(t).Reviews(byFlag.User)
	expect.Equal(t, "TokenReviews", tokenReviews, 0)
}

func TestOIDCUsersAndGroupsAreAuthorizedByRBAC(t *testing.T) {
	t.Parallel()
	i, user, group := newIssuer(t), cluster.UniqueName("user"), cluster.UniqueName("group")
	shared.T(t).Grant(cluster.User("sso:"+user), cluster.GetPaths("/x"))
	shared.T(t).Grant(cluster.Group("sso:"+group), cluster.GetPaths("/x"))
	r := ours.start(t, i.flags("--oidc-username-prefix=sso:", "--oidc-groups-prefix=sso:")...)
	client(t, i.token(claims{"email": user, "jti": "1"})).Expect(r.url+"/x", http.StatusOK)
	client(t, i.token(claims{"groups": group})).Expect(r.url+"/x", http.StatusOK)
	client(t, i.token(claims{"groups": "system:masters"})).Expect(r.url+"/x", http.StatusForbidden)
	// The cluster grants this path to system:authenticated.
	client(t, i.token(nil)).Expect(r.url+"/version", http.StatusForbidden)
}

func TestOIDCCannotNameTheClustersOwnUsersOrGroups(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	bare, prefixed := ours.start(t, i.flags(admitAll(t))...), ours.start(t, i.flags(admitAll(t), "--oidc-username-prefix=sso:", "--oidc-groups-prefix=sso:")...)
	for _, name := range []string{"system:masters", "kubeadm:cluster-admins", "rbacgate:nodes"} {
		for _, changes := range []claims{{"email": name}, {"groups": name}, {"groups": []string{"a", name}}} {
			client(t, i.token(changes)).Expect(bare.url+"/x", http.StatusUnauthorized)
			client(t, i.token(changes)).Expect(prefixed.url+"/x", http.StatusOK)
		}
	}
	client(t, i.token(claims{"email": "system", "groups": "systems:admins"})).Expect(bare.url+"/x", http.StatusOK)
	completed := ours.start(t, i.flags(admitAll(t), "--oidc-groups-prefix=sys")...)
	client(t, i.token(claims{"groups": "tem:masters"})).Expect(completed.url+"/x", http.StatusUnauthorized)
}

func TestOIDCKeyRotation(t *testing.T) {
	t.Parallel()
	i, next := newIssuer(t), newKey()
	r := ours.start(t, i.flags(admitAll(t))...)
	client(t, i.token(nil)).Expect(r.url+"/x", http.StatusOK)
	i.publish(i.key.public(), next.public())
	client(t, i.sign(next, nil)).Expect(r.url+"/x", http.StatusOK)
	client(t, i.token(nil)).Expect(r.url+"/x", http.StatusOK)

	sameID := signingKey{next.id, jose.ES256, pki.NewKey()}
	i.publish(sameID.public())
	client(t, i.sign(sameID, nil)).Expect(r.url+"/x", http.StatusOK)
	client(t, i.sign(next, nil)).Expect(r.url+"/x", http.StatusUnauthorized)
}

func TestOIDCWithdrawnKeyStopsWorking(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	r := ours.start(t, i.flags(admitAll(t), "--token-cache-ttl=200ms")...)
	client(t, i.token(nil)).Expect(r.url+"/x", http.StatusOK)
	i.publish()
	r.eventually(t, i.token(nil), http.StatusUnauthorized)
}

func TestOIDCUnknownKeysCannotFloodTheIssuer(t *testing.T) {
	t.Parallel()
	i, started := newIssuer(t), time.Now()
	r := ours.start(t, i.flags(admitAll(t))...)
	c := client(t, "")
	for range 200 {
		c.Expect(r.url+"/x", http.StatusUnauthorized, "Authorization", "Bearer "+i.sign(newKey(), nil))
	}
	client(t, i.token(nil)).Expect(r.url+"/x", http.StatusOK)
	const requestsPerFetch = 2
	if got, most := len(i.Requests())/requestsPerFetch, 5+int(time.Since(started)/(2*time.Second)); got > most {
		t.Errorf("%d fetches, want at most %d", got, most)
	}
	next := newKey()
	i.publish(next.public())
	r.eventually(t, i.sign(next, nil), http.StatusOK)
}

func TestOIDCIssuerDownAtStart(t *testing.T) {
	t.Parallel()
	plain, late := gate.NewUpstream(t, gate.UpstreamOptions{}), make(chan struct{})
	discovery := func(w http.ResponseWriter, issuer, keys string) {
		_ = json.NewEncoder(w).Encode(claims{"issuer": issuer, "jwks_uri": keys})
	}
	for name, c := range map[string]struct {
		keysOnly bool
		fault    http.HandlerFunc
	}{
		"hangs up": {false, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
		"slow": {false, func(w http.ResponseWriter, _ *http.Request) {
			<-late
			w.WriteHeader(http.StatusGatewayTimeout)
		}},
		"is another":        {false, func(w http.ResponseWriter, r *http.Request) { discovery(w, plain.URL, "https://"+r.Host+keysPath) }},
		"keys without TLS":  {false, func(w http.ResponseWriter, r *http.Request) { discovery(w, "https://"+r.Host, plain.URL) }},
		"redirect from TLS": {true, http.RedirectHandler(plain.URL, http.StatusFound).ServeHTTP},
		"keys not found":    {true, http.NotFound},
		"not a key set":     {true, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") }},
		"keys too large": {true, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, strings.Repeat(" ", 1<<20)+`{"keys":[]}`)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			i := newIssuer(t)
			i.override.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
				faulty := !c.keysOnly || r.URL.Path == keysPath
				if faulty {
					c.fault(w, r)
				}
				return faulty
			}))
			r := ours.start(t, i.flags(admitAll(t), clientCA())...)
			client(t, i.token(nil)).Expect(r.url+"/x", http.StatusServiceUnavailable)
			client(t, "junk").Expect(r.url+"/x", http.StatusUnauthorized)
			certified(t, "ada").Expect(r.url+"/x", http.StatusOK)
			if name == "slow" {
				close(late)
			}
			r.WaitLog("the OIDC issuer is unavailable")
			expect.Equal(t, "requests without TLS", len(plain.Requests()), 0)
			i.override.Store(nil)
			r.eventually(t, i.token(nil), http.StatusOK)
		})
	}
}

func TestOIDCKeysSurviveAnOutage(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	r := ours.start(t, i.flags(admitAll(t), "--token-cache-ttl=0")...)
	client(t, i.token(nil)).Expect(r.url+"/x", http.StatusOK)
	i.Close()
	r.eventually(t, i.sign(newKey(), nil), http.StatusServiceUnavailable)
	client(t, i.token(nil)).Expect(r.url+"/x", http.StatusOK)
	client(t, i.sign(signingKey{i.key.id, jose.ES256, pki.NewKey()}, nil)).Expect(r.url+"/x", http.StatusUnauthorized)
}

func TestOIDCReloadsItsCA(t *testing.T) {
	t.Parallel()
	i, file := newIssuer(t), pki.TempFile(t, "ca.crt", shared.CA.CertPEM)
	r := ours.start(t, i.flags(admitAll(t), "--oidc-ca-file="+file, "--tls-reload-interval=50ms")...)
	client(t, i.token(nil)).Expect(r.url+"/x", http.StatusServiceUnavailable)
	r.WaitLog("unknown authority")
	must.Succeed(t, os.Rename(i.caFile, file))
	r.eventually(t, i.token(nil), http.StatusOK)
}

func TestOIDCFlagsAreChecked(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	for flag, want := range map[string]string{
		"--oidc-issuer=http://" + i.Address:           "not an https URL",
		"--oidc-issuer=" + i.URL + "?x":               "no query",
		"--oidc-issuer=https://u:secret@" + i.Address: "u:xxxxx@",
		"--oidc-clientID=":                            "is missing",
		"--oidc-username-claim=":                      "is empty",
		"--oidc-sign-alg=HS256":                       "unknown algorithm",
		"--oidc-sign-alg=none":                        "unknown algorithm",
		"--oidc-sign-alg=RS256,ES256":                 "repeat the flag",
		"--oidc-ca-file=" + i.caFile + ".missing":     "no such file",
	} {
		name, _, _ := strings.Cut(flag, "=")
		expectRefusal(t, validate(t, i.flags(flag)...), name, want)
	}
	expectWarning(t, validate(t, i.flags()...), "--oidc-groups-prefix")
	expectWarning(t, validate(t, i.flags("--auth-token-audiences=a")...), "has no effect with --oidc-issuer")
	expectWarning(t, validate(t, "--oidc-clientID=a"), "--oidc-issuer: is not set")
	expect.Equal(t, "requests by validate", len(i.Requests()), 0)
}
