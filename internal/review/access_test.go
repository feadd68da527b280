package review_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

type request = authorizer.AttributesRecord

func TestAccessReviewReplies(t *testing.T) {
	for status, want := range map[string]string{
		`{"allowed": true, "reason": "bound"}`:               "allow: bound",
		`{}`:                                                 "deny: ",
		`{"allowed": true, "denied": true}`:                  "deny: ",
		`{"reason": "no such role"}`:                         "deny: no such role",
		`{"evaluationError": "webhook down"}`:                "no answer",
		`{"denied": true, "evaluationError": "one failed"}`:  "deny: one failed",
		`{"allowed": true, "evaluationError": "one failed"}`: "allow: one failed",
		`{"allowed": true, "reason": 1}`:                     "no answer",
		"":                                                   "no answer",
	} {
		api := &testkit.API{Status: func(any) (string, error) {
			if status == "" {
				return "", errors.New("down")
			}
			return status, nil
		}}
		verdict, err := api.Reviewer(review.Options{}).Access().Authorize(t.Context(), request{User: &user.DefaultInfo{Name: "a"}})
		got := "deny: " + verdict.Reason
		if verdict.Allowed {
			got = "allow: " + verdict.Reason
		} else if err != nil {
			got = "no answer"
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", status, got, want)
		}
	}
}

func TestAccessReviewSendsTheWholeQuestion(t *testing.T) {
	const who = `"user":"a","groups":["g"],"extra":{"k":["v"]},"uid":"7"}`
	caller := &user.DefaultInfo{Name: "a", UID: "7", Groups: []string{"g"}, Extra: map[string][]string{"k": {"v"}}}
	for want, need := range map[string]request{
		`{"nonResourceAttributes":{"path":"/m","verb":"get"},` + who: {User: caller, Verb: "get", Path: "/m"},
		`{"resourceAttributes":{"namespace":"ns","verb":"get","group":"apps","version":"v1","resource":"r","subresource":"s","name":"n"},` + who: {
			User: caller, Verb: "get", ResourceRequest: true, Namespace: "ns", APIGroup: "apps", APIVersion: "v1", Resource: "r", Subresource: "s", Name: "n",
		},
	} {
		var got []byte
		api := &testkit.API{Status: func(in any) (status string, err error) {
			got, err = json.Marshal(in.(*authorizationv1.SubjectAccessReview).Spec)
			return `{}`, err
		}}
		_, err := api.Reviewer(review.Options{}).Access().Authorize(t.Context(), need)
		if err != nil || string(got) != want {
			t.Errorf("sent %s (%v)\nwant %s", got, err, want)
		}
	}
}

// questions moves texts between every two fields, with the separators and
// length bytes that a careless encoding would confuse.
func questions() []request {
	var all []request
	for _, pair := range [][2]string{{"", ""}, {"ab", ""}, {"a", "b"}, {"a,b", ""}, {"a/b", ""}, {"a\x00b", ""}, {"a\x01b", ""}, {"a\x01\x01b", "\x00"}} {
		const fields = 16
		for i := range fields * fields {
			for _, isResource := range []bool{false, true} {
				var f [fields]string
				f[i/fields], f[i%fields] = pair[0], pair[1]
				list := func(texts []string) (list []string) {
					for _, text := range texts {
						if text != "" {
							list = append(list, text)
						}
					}
					return list
				}
				caller := &user.DefaultInfo{Name: f[0], UID: f[1], Groups: list(f[2:4]), Extra: map[string][]string{f[4]: list(f[5:7]), f[7]: nil}}
				if isResource {
					all = append(all, request{User: caller, Verb: f[8], ResourceRequest: true, Namespace: f[9], APIGroup: f[10], APIVersion: f[11], Resource: f[12], Subresource: f[13], Name: f[14]})
				} else {
					all = append(all, request{User: caller, Verb: f[8], Path: f[15]})
				}
			}
		}
	}
	return all
}

func TestCacheKeysNeverCollide(t *testing.T) {
	api := &testkit.API{Status: func(any) (string, error) { return `{"allowed": true}`, nil }}
	cached := api.Reviewer(review.Options{AllowTTL: time.Hour}).Access()
	distinct := map[string]bool{}
	for _, need := range questions() {
		_, err := cached.Authorize(t.Context(), need)
		testkit.Check(t, err)
		caller := need.User
		need.User = nil
		question := fmt.Sprintf("%#v %#v", caller, need)
		if distinct[question] = true; api.Calls.Load() != int64(len(distinct)) {
			t.Fatalf("%d reviews for %d different questions, the last being %s", api.Calls.Load(), len(distinct), question)
		}
	}
}

func TestAStreamsReviewSkipsTheLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &testkit.API{Status: func(any) (string, error) { return `{}`, nil }}
		access := api.Reviewer(review.Options{DenyTTL: time.Minute}).Access()
		need := request{User: &user.DefaultInfo{Name: "a"}}
		var err error
		for i := 0; err == nil; i++ {
			need.Path = fmt.Sprint("/", i)
			_, err = access.Authorize(t.Context(), need)
		}
		before := api.Calls.Load()
		for range 2 {
			if verdict, err := access.Reauthorize(t.Context(), need); err != nil || verdict.Allowed || api.Calls.Load() != before+1 {
				t.Errorf("got %+v and %v after %d reviews, want one denial", verdict, err, api.Calls.Load()-before)
			}
		}
	})
}
