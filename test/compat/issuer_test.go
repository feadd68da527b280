package compat

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"encoding/json"
	"maps"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	jose "github.com/go-jose/go-jose/v4"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

const (
	clientID = "app"
	keysPath = "/keys"
)

type claims = map[string]any

// issuer is an OpenID Connect provider with its own CA.
type issuer struct {
	*gate.Upstream
	t      *testing.T
	caFile string
	// key is the one it starts with, for ES256.
	key signingKey

	published atomic.Pointer[[]any]
	// override, while set, answers the requests for which it returns true.
	override atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
}

type signingKey struct {
	id        string
	algorithm jose.SignatureAlgorithm
	private   any
}

func newKey() signingKey { return signingKey{rand.Text(), jose.ES256, pki.NewKey()} }

func newRSAKey(t *testing.T) signingKey {
	t.Helper()
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	must.Succeed(t, err)
	return signingKey{rand.Text(), jose.RS256, private}
}

func (k signingKey) public() jose.JSONWebKey {
	return jose.JSONWebKey{KeyID: k.id, Use: "sig", Key: k.private.(crypto.Signer).Public()}
}

func newIssuer(t *testing.T) *issuer {
	t.Helper()
	ca := pki.NewCA("issuer")
	i := &issuer{t: t, key: newKey(), caFile: pki.TempFile(t, "ca.crt", ca.CertPEM)}
	i.publish(i.key.public())
	i.Upstream = gate.NewUpstream(t, gate.UpstreamOptions{Handler: i.serve, TLS: &tls.Config{Certificates: []tls.Certificate{ca.Server().TLS()}}})
	return i
}

func (i *issuer) serve(w http.ResponseWriter, r *http.Request) {
	if override := i.override.Load(); override != nil && (*override)(w, r) {
		return
	}
	switch self := "https://" + r.Host; r.URL.Path {
	case "/.well-known/openid-configuration":
		_ = json.NewEncoder(w).Encode(claims{"issuer": self, "jwks_uri": self + keysPath})
	case keysPath:
		_ = json.NewEncoder(w).Encode(claims{"keys": *i.published.Load()})
	default:
		http.NotFound(w, r)
	}
}

func (i *issuer) publish(keys ...any) { i.published.Store(new(append([]any{}, keys...))) }

func (i *issuer) flags(more ...string) []string {
	return append([]string{
		"--oidc-issuer=" + i.URL, "--oidc-clientID=" + clientID, "--oidc-ca-file=" + i.caFile, "--oidc-sign-alg=ES256",
	}, more...)
}

// omitted, as a claim's value, leaves the claim out.
type omitted struct{}

// sign returns a good token for ada@example.com, but for changes.
func (i *issuer) sign(key signingKey, changes claims) string {
	i.t.Helper()
	all := claims{"iss": i.URL, "aud": clientID, "sub": "1815", "email": "ada@example.com", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == omitted{} })
	payload, err := json.Marshal(all)
	must.Succeed(i.t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: key.algorithm, Key: jose.JSONWebKey{Key: key.private, KeyID: key.id}}, nil)
	must.Succeed(i.t, err)
	signed, err := signer.Sign(payload)
	must.Succeed(i.t, err)
	token, err := signed.CompactSerialize()
	must.Succeed(i.t, err)
	return token
}

func (i *issuer) token(changes claims) string { return i.sign(i.key, changes) }
