package config

import (
	"net/url"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/authn/oidc"
	"github.com/rbacgate/rbacgate/internal/cli"
)

// OIDC is the flags that make bearer tokens an issuer's ID tokens.
type OIDC struct {
	// Options lacks CAs and KeyTTL. With no Issuer, OIDC is off.
	oidc.Options
	CAFile string
}

// AddFlags registers the options.
func (o *OIDC) AddFlags(flags *cli.Flags) {
	fs := flags.Group("OIDC")
	fs.StringVar(&o.Issuer, "oidc-issuer", "", "The https URL of an OpenID Connect issuer. Its ID tokens are then the only bearer tokens accepted.")
	fs.StringVar(&o.ClientID, "oidc-clientID", "", "Audience that an ID token must have.")
	fs.StringVar(&o.CAFile, "oidc-ca-file", "", "CAs that verify the issuer. Default: the system's.")
	fs.StringVar(&o.UsernameClaim, "oidc-username-claim", "email", "Claim with the user's name.")
	fs.StringVar(&o.UsernamePrefix, "oidc-username-prefix", "", "Text put before that name, such as \"oidc:\", so that the issuer cannot name the cluster's own users.")
	fs.StringVar(&o.GroupsClaim, "oidc-groups-claim", "groups", "Claim with the user's groups.")
	fs.StringVar(&o.GroupsPrefix, "oidc-groups-prefix", "", "Text put before each group, so that the issuer cannot name system:masters.")
	fs.StringArrayVar(&o.Algorithms, "oidc-sign-alg", []string{"RS256"}, "Signature algorithm to accept; repeatable: RS, PS or ES with 256, 384 or 512.")
}

// Validate also reads the CA file. serving is the rest of the command line.
func (o *OIDC) Validate(serving *Options, problems *cli.Problems) {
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
		problems.Add("--oidc-clientID", "", "is missing", "give the client ID that the tokens have in their aud claim")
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
	(&compiler{Options: serving, problems: problems}).checkCAFile("--oidc-ca-file", o.CAFile)

	if len(serving.Audiences) > 0 {
		problems.Warn("--auth-token-audiences", strings.Join(serving.Audiences, ","), "has no effect with --oidc-issuer, where --oidc-clientID is the audience")
	}
	if o.GroupsClaim != "" && o.GroupsPrefix == "" {
		problems.Warn("--oidc-groups-prefix", "", "is not set, so the issuer can put a caller in any of your own groups")
	}
}
