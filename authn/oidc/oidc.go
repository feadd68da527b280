// Package oidc authenticates the ID tokens of one OpenID Connect issuer. It calls
// only that issuer, and the https address where the issuer says its keys are.
//
// It is apart from package authn so that a program without OIDC does not link it.
package oidc

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	gooidc "github.com/coreos/go-oidc/v3/oidc"
	jose "github.com/go-jose/go-jose/v4"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/rbacgate/rbacgate/authn"
)

// Options say which ID tokens to accept, and whom they stand for.
type Options struct {
	// Issuer is an https URL, and ClientID the audience that a token must have.
	Issuer, ClientID string
	// Algorithms are the signatures to accept, by their JOSE names.
	Algorithms []string
	// CAs returns those that verify the issuer. Without it the system's do.
	CAs func() *x509.CertPool
	// KeyTTL is how long the issuer's keys are used without asking again, and so
	// how long a withdrawn one still works.
	KeyTTL time.Duration

	UsernameClaim, UsernamePrefix string
	// With no GroupsClaim, callers are in no group.
	GroupsClaim, GroupsPrefix string
}

// New returns an authenticator of ID tokens. It does not wait for the issuer,
// whose keys it follows until ctx ends.
//
// Unlike other callers, these are not put in system:authenticated: the cluster
// may never have heard of their issuer, so what it grants to all of its own
// users is not meant for them.
func New(ctx context.Context, options Options, log *slog.Logger) authenticator.Token {
	keys := newIssuerKeys(options, log)
	go keys.follow(ctx)
	config := &gooidc.Config{ClientID: options.ClientID, SupportedSigningAlgs: options.Algorithms}
	var algorithms []jose.SignatureAlgorithm
	for _, name := range options.Algorithms {
		algorithms = append(algorithms, jose.SignatureAlgorithm(name))
	}
	return authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		check := &signatureCheck{keys: keys, algorithms: algorithms}
		verified, err := gooidc.NewVerifier(options.Issuer, check, config).Verify(ctx, token)
		if check.unavailable != nil {
			return nil, false, check.unavailable
		}
		var c claims
		if err == nil {
			err = verified.Claims(&c)
		}
		if err != nil {
			return nil, false, rejected("%v", err)
		}
		caller, err := c.caller(options)
		if err != nil {
			return nil, false, err
		}
		return &authenticator.Response{User: caller}, true, nil
	})
}

// signatureCheck is the gooidc.KeySet for one token. The verifier keeps only the
// text of its error, so it remembers when the fault was not the token's.
type signatureCheck struct {
	keys        *issuerKeys
	algorithms  []jose.SignatureAlgorithm
	unavailable error
}

func (s *signatureCheck) VerifySignature(ctx context.Context, token string) ([]byte, error) {
	signed, err := jose.ParseSignedCompact(token, s.algorithms)
	if err != nil {
		return nil, err
	}
	// Another issuer's token is no reason to call ours. Google leaves the scheme
	// out; the verifier has the last word on that.
	var issuer string
	var unverified claims
	if json.Unmarshal(signed.UnsafePayloadWithoutVerification(), &unverified) != nil || !unverified.read("iss", &issuer) ||
		issuer != s.keys.issuer && "https://"+issuer != s.keys.issuer {
		return nil, errors.New("the token is not from --oidc-issuer")
	}

	held := s.keys.current()
	payload, ok := held.verify(signed)
	if !ok {
		// The issuer may have a new key.
		if newer := s.keys.after(ctx, held); newer != held {
			held = newer
			payload, ok = held.verify(signed)
		}
	}
	if ok {
		return payload, nil
	}
	if id := signed.Signatures[0].Header.KeyID; id == "" || len(held.Key(id)) == 0 {
		s.unavailable = held.err
	}
	return nil, errors.New("none of the issuer's keys signed the token")
}

// claims are a token's. Their names are case-sensitive, which a struct's are not.
type claims map[string]json.RawMessage

// read reports whether the claim is there, with a value that fits into.
func (c claims) read(name string, into any) bool { return json.Unmarshal(c[name], into) == nil }

// caller applies the rules of the API server's OIDC authenticator.
func (c claims) caller(options Options) (user.Info, error) {
	var name string
	if !c.read(options.UsernameClaim, &name) || name == "" {
		return nil, rejected("the token's %q claim is missing, empty or not text", options.UsernameClaim)
	}
	var verified bool
	if options.UsernameClaim == "email" && c["email_verified"] != nil && (!c.read("email_verified", &verified) || !verified) {
		return nil, rejected(`the token's "email_verified" claim is not true`)
	}
	groups, err := c.groups(options.GroupsClaim)
	if err != nil {
		return nil, err
	}
	caller := &user.DefaultInfo{Name: options.UsernamePrefix + name}
	for _, group := range groups {
		caller.Groups = append(caller.Groups, options.GroupsPrefix+group)
	}
	if slices.ContainsFunc(append([]string{caller.Name}, caller.Groups...), reserved) {
		return nil, rejected("the token names a user or group that is reserved for the cluster: system:, kubeadm: or rbacgate:")
	}
	var id string
	if c.read("jti", &id) && id != "" {
		caller.Extra = map[string][]string{user.CredentialIDKey: {"JTI=" + id}}
	}
	return caller, nil
}

// reserved is true of names to which the cluster has granted rights without asking the issuer.
func reserved(name string) bool {
	prefix, _, found := strings.Cut(name, ":")
	return found && (prefix == "system" || prefix == "kubeadm" || prefix == "rbacgate")
}

func (c claims) groups(claim string) ([]string, error) {
	var list []string
	var single string
	var elsewhere claims
	switch {
	case claim == "":
		return nil, nil
	case c.read(claim, &list):
		return list, nil
	case c.read(claim, &single):
		return []string{single}, nil
	case c[claim] != nil:
		return nil, rejected("the token's %q claim is neither text nor a list of texts", claim)
	case c.read("_claim_names", &elsewhere) && elsewhere[claim] != nil:
		// Going on without them could dodge an authorizer that denies by group.
		return nil, rejected("the token's %q claim is distributed, and the gate calls no address that a token names", claim)
	default:
		return nil, nil
	}
}

func rejected(format string, args ...any) error {
	return fmt.Errorf("%w: %s", authn.ErrRejected, fmt.Sprintf(format, args...))
}
