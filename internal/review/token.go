package review

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/rbacgate/rbacgate/authn"
)

// tokenAnswer is who a token belongs to, or why it is bad.
type tokenAnswer struct {
	caller *authenticator.Response
	err    error
}

// Tokens returns an authenticator, with a cache of its own, that asks by TokenReview.
// A token must be meant for one of audiences or, if there are none, for the API server.
func (r *Reviewer) Tokens(audiences []string) authenticator.Token {
	answers := newCache[tokenAnswer](r, kind{"token", "authentication.k8s.io", "tokenreviews"}, r.options.TokenTTL)
	return authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		// The API server trims a token, so it would review some other one, or none.
		if strings.TrimSpace(token) != token {
			return nil, false, fmt.Errorf("%w: the token starts or ends with white space", authn.ErrRejected)
		}
		a, err := answers.ask(ctx, digest(token), func() question[tokenAnswer] {
			var reply authenticationv1.TokenReview
			return question[tokenAnswer]{
				asker: requestOf(ctx).address, size: len(token),
				object: &authenticationv1.TokenReview{
					TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenReview"},
					Spec:     authenticationv1.TokenReviewSpec{Token: token, Audiences: audiences},
				},
				reply: &reply,
				read:  func() (*answer[tokenAnswer], error) { return readTokenReview(reply.Status, token, audiences), nil },
			}
		})
		if err != nil {
			return nil, false, err
		}
		return a.value.caller, a.allowed, a.value.err
	})
}

func readTokenReview(status authenticationv1.TokenReviewStatus, token string, audiences []string) *answer[tokenAnswer] {
	no := func(reason string) *answer[tokenAnswer] {
		return &answer[tokenAnswer]{value: tokenAnswer{err: fmt.Errorf("%w: %s", authn.ErrRejected, reason)}, size: len(reason)}
	}
	switch {
	case !status.Authenticated || status.User.Username == "":
		// A webhook behind the API server may quote the token in its error.
		return no("the API server does not accept the token: " + strings.ReplaceAll(status.Error, token, "[token]"))
	case status.User.Username == user.Anonymous || slices.Contains(status.User.Groups, user.AllUnauthenticated):
		// With anonymous access on, this is its answer to a token that it sees as absent.
		return no("the API server takes the token for no credential")
	case len(audiences) > 0 && !slices.ContainsFunc(status.Audiences, func(a string) bool { return slices.Contains(audiences, a) }):
		// An authenticator that knows nothing of audiences accepts the token and lists none.
		return no("the token is not meant for any of the accepted audiences (--auth-token-audiences)")
	}

	caller := &user.DefaultInfo{Name: status.User.Username, UID: status.User.UID, Groups: authn.WithAuthenticated(status.User.Username, status.User.Groups)}
	size := len(caller.Name) + len(caller.UID) + sizeOf(caller.Groups)
	if len(status.User.Extra) > 0 {
		caller.Extra = make(map[string][]string, len(status.User.Extra))
		for name, values := range status.User.Extra {
			caller.Extra[name] = values
			size += 64 + len(name) + sizeOf(values)
		}
	}
	return &answer[tokenAnswer]{
		allowed: true, size: size, expires: expiry(token),
		value: tokenAnswer{caller: &authenticator.Response{User: caller, Audiences: status.Audiences}},
	}
}

func sizeOf(texts []string) int {
	const stringHeader = 16
	size := 0
	for _, text := range texts {
		size += stringHeader + len(text)
	}
	return size
}

// expiry returns a JWT's exp, or zero for any other token. The claim is read
// unverified, which is safe because it only ever shortens the answer's life.
func expiry(token string) time.Time {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return time.Time{}
	}
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	var claims struct {
		Exp json.Number `json:"exp"` // some issuers quote it, and the API server accepts that
	}
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Exp == "" {
		return time.Time{}
	}
	seconds, _ := claims.Exp.Float64() // infinite if out of range
	const year9999 = 253402300799
	return time.Unix(int64(max(0, min(seconds, year9999))), 0)
}

// digest hashes a token of ordinary size without a copy on the heap.
func digest(token string) key { return sha256.Sum256(append(make([]byte, 0, 2048), token...)) }
