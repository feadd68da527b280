package guard

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
)

// slowAccess takes a second for each review, and allows each name for one minute.
type slowAccess map[string]time.Time

func (a slowAccess) Authorize(ctx context.Context, need authorizer.Attributes) (review.Verdict, error) {
	return a.Reauthorize(ctx, need)
}

func (a slowAccess) Reauthorize(_ context.Context, need authorizer.Attributes) (review.Verdict, error) {
	if _, asked := a[need.GetName()]; asked {
		return review.Verdict{}, nil
	}
	time.Sleep(time.Second)
	a[need.GetName()] = time.Now().Add(time.Minute)
	return review.Verdict{Allowed: true, Until: a[need.GetName()]}, nil
}

func TestSlowReviewsDoNotPutOffAStreamsNextOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var needs []*authorizer.AttributesRecord
		for _, name := range []string{"first", "second", "third"} {
			needs = append(needs, &authorizer.AttributesRecord{User: &user.DefaultInfo{Name: "alice"}, ResourceRequest: true, Name: name})
		}
		until := slowAccess{}
		(&Gate{Access: until}).keepAsking(t.Context(), &route.Route{}, needs, make(chan *Refusal, 1))
		if late := time.Since(until["first"]); late != 0 {
			t.Errorf("the denial came %s after the first answer ran out", late)
		}
	})
}
