package review_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

const aliceStatus = `{"authenticated": true, "user": {"username": "alice"}}`

func TestTokenReviewReplies(t *testing.T) {
	const alice = "alice [system:authenticated]"
	for name, test := range map[string]struct {
		audiences    []string
		status, want string
	}{
		"accepted":           {nil, aliceStatus, alice},
		"groups":             {nil, `{"authenticated": true, "user": {"username": "a", "groups": ["system:authenticated", "ops"]}}`, "a [system:authenticated ops]"},
		"empty":              {nil, `{}`, "rejected"},
		"a name, and a no":   {nil, `{"user": {"username": "alice"}}`, "rejected"},
		"a yes, and no name": {nil, `{"authenticated": true}`, "rejected"},
		"quoted token":       {nil, `{"error": "bad token s3cret"}`, "rejected"},
		"anonymous":          {nil, `{"authenticated": true, "user": {"username": "system:anonymous"}}`, "rejected"},
		"unauthenticated":    {nil, `{"authenticated": true, "user": {"username": "a", "groups": ["system:unauthenticated"]}}`, "rejected"},
		"one audience fits":  {[]string{"a", "b"}, `{"authenticated": true, "user": {"username": "alice"}, "audiences": ["b"]}`, alice},
		"another audience":   {[]string{"a"}, `{"authenticated": true, "user": {"username": "alice"}, "audiences": ["api"]}`, "rejected"},
		"audiences ignored":  {[]string{"a"}, aliceStatus, "rejected"},
		"unreadable":         {nil, `[]`, "unchecked"},
	} {
		api := &testkit.API{Status: func(in any) (string, error) {
			if spec := in.(*authenticationv1.TokenReview).Spec; spec.Token != "s3cret" || !slices.Equal(spec.Audiences, test.audiences) {
				t.Errorf("%s: sent %+v", name, spec)
			}
			return test.status, nil
		}}
		response, ok, err := api.Reviewer(review.Options{}).Tokens(test.audiences).AuthenticateToken(t.Context(), "s3cret")
		if got := testkit.Verdict(response, ok, err); got != test.want || strings.Contains(fmt.Sprint(err), "s3cret") {
			t.Errorf("%s: got %s (%v), want %s", name, got, err, test.want)
		}
	}
}

// A real API server trims "\t" to no token at all, and says yes to system:anonymous.
func TestBlankTokenIsNotReviewed(t *testing.T) {
	api := &testkit.API{Status: func(any) (string, error) { return aliceStatus, nil }}
	tokens := api.Reviewer(review.Options{}).Tokens(nil)
	for _, token := range []string{"\t", "\u00a0", "\u0085\t", "good\t"} {
		if got := testkit.Verdict(tokens.AuthenticateToken(t.Context(), token)); got != "rejected" || api.Calls.Load() != 0 {
			t.Errorf("%+q: %s after %d reviews", token, got, api.Calls.Load())
		}
	}
}

func TestTokenKeepsItsUIDAndExtra(t *testing.T) {
	api := &testkit.API{Status: func(any) (string, error) {
		return `{"authenticated": true, "user": {"username": "a", "uid": "7", "extra": {"scopes": ["read"]}}}`, nil
	}}
	response, _, err := api.Reviewer(review.Options{}).Tokens(nil).AuthenticateToken(t.Context(), "t")
	testkit.Check(t, err)
	if got := fmt.Sprintf("%s %v", response.User.GetUID(), response.User.GetExtra()); got != "7 map[scopes:[read]]" {
		t.Errorf("got %s", got)
	}
}

func TestTokensDoNotShareAnswers(t *testing.T) {
	api := &testkit.API{Status: func(in any) (string, error) {
		return fmt.Sprintf(`{"authenticated": true, "user": {"username": %q}}`, in.(*authenticationv1.TokenReview).Spec.Token), nil
	}}
	tokens := api.Reviewer(review.Options{TokenTTL: time.Hour}).Tokens(nil)
	long := strings.Repeat("a", 12<<10)
	distinct := []string{"a", "A", "a=", "h.p.s", "h.p.t", long + "1", long + "2", "1" + long}
	for _, token := range slices.Repeat(distinct, 2) {
		response, _, err := tokens.AuthenticateToken(t.Context(), token)
		if testkit.Check(t, err); response.User.GetName() != token {
			t.Errorf("%.20q got the answer for another token", token)
		}
	}
	if got := api.Calls.Load(); got != int64(len(distinct)) {
		t.Errorf("%d reviews of %d tokens", got, len(distinct))
	}
}

func TestJWTIsNeverCachedPastExpiry(t *testing.T) {
	outage := &url.Error{Op: "Post", Err: io.ErrUnexpectedEOF}
	for name, test := range map[string]struct {
		claims string
		ttl    time.Duration
		// later is how the API server fails after the first review; nil is a no.
		later error
		want  string
	}{
		"number":   {`{"exp": %d}`, time.Hour, nil, "rejected"},
		"fraction": {`{"exp": %d.9}`, time.Hour, nil, "rejected"},
		"quoted":   {`{"exp": "%d"}`, time.Hour, nil, "rejected"},
		"on grace": {`{"exp": %d}`, time.Second, outage, "unchecked"},
		// Expiry never lengthens the cache's own limit.
		"far off": {`{"exp": %de400}`, 30 * time.Second, nil, "rejected"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				claims := fmt.Sprintf(test.claims, time.Now().Add(30*time.Second).Unix())
				token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".c2ln"
				api := &testkit.API{}
				api.Status = func(any) (string, error) {
					if api.Calls.Load() == 1 {
						return aliceStatus, nil
					}
					return `{}`, test.later
				}
				tokens := api.Reviewer(review.Options{TokenTTL: test.ttl, Grace: time.Hour}).Tokens(nil)
				for _, step := range []struct {
					wait time.Duration
					want string
				}{{0, "alice"}, {30*time.Second - 1, "alice"}, {1, test.want}} {
					time.Sleep(step.wait)
					if got := testkit.Verdict(tokens.AuthenticateToken(t.Context(), token)); !strings.HasPrefix(got, step.want) {
						t.Fatalf("after another %v: got %s, want %s", step.wait, got, step.want)
					}
				}
			})
		})
	}
}
