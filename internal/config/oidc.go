package config

import (
	"net/url"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/authn/oidc"
	"github.com/rbacgate/rbacgate/internal/problem"
)

// OIDC is the settings that make bearer tokens an issuer's ID tokens.
type OIDC struct {
	// Options lacks CAs and KeyTTL. With no Issuer, OIDC is off.
	oidc.Options
	CAFile string
}

// Validate also reads the CA file. serving is the rest of the settings.
func (o *OIDC) Validate(serving *Options, problems *problem.List) {
	if o.Issuer == "" {
		// Not an error: kube-rbac-proxy starts with these, as charts render them.
		if o.ClientID != "" || o.CAFile != "" {
			problems.Warn("--oidc-issuer", "", "is not set, so the other --oidc flags have no effect")
		}
		return
	}
	const fix = "write it as in the tokens' iss claim, like https://login.example.com"
	switch issuer, err := url.Parse(o.Issuer); {
	case err == nil && issuer.User != nil:
		problems.Add("--oidc-issuer", issuer.Redacted(), "has a user name", fix)
	case err != nil || issuer.Scheme != "https" || issuer.Hostname() == "" || strings.ContainsAny(o.Issuer, "?#"):
		problems.Add("--oidc-issuer", o.Issuer, "not an https URL with no query or fragment", fix)
	}
	if o.ClientID == "" {
		problems.AddAs(problem.Missing, "--oidc-clientID", "", "is missing", "give the client ID that the tokens have in their aud claim")
	}
	if o.UsernameClaim == "" {
		problems.Add("--oidc-username-claim", "", "is empty", "name a claim, such as email or sub")
	}
	known := []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512"}
	for _, algorithm := range o.Algorithms {
		if !slices.Contains(known, algorithm) {
			problems.Add("--oidc-sign-alg", algorithm, "unknown algorithm", "repeat the flag for each of "+strings.Join(known, ", ")+" that the issuer uses")
		}
	}
	c := &compiler{Options: serving, problems: problems}
	c.checkCAFile(c.flag("--oidc-ca-file"), o.CAFile)

	if len(serving.Audiences) > 0 {
		problems.Warn("--auth-token-audiences", strings.Join(serving.Audiences, ","), "has no effect with --oidc-issuer, where --oidc-clientID is the audience")
	}
	if o.GroupsClaim != "" && o.GroupsPrefix == "" {
		problems.Warn("--oidc-groups-prefix", "", "is not set, so the issuer can put a caller in any of your own groups")
	}
}
