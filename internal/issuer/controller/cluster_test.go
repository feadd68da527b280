package controller

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rbacgate/rbacgate/internal/issuer/policy"
)

func TestReadingIsSharedOnlyWhileRecentAndByEarlierRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reads := 0
		reader := sharedReading{read: func(context.Context) (*policy.ClusterAddresses, error) {
			reads++
			return &policy.ClusterAddresses{}, nil
		}}
		expect := func(seen time.Time, want int) {
			t.Helper()
			time.Sleep(time.Millisecond)
			if _, err := reader.since(t.Context(), seen); err != nil || reads != want {
				t.Errorf("%d readings, want %d", reads, want)
			}
		}
		early := time.Now()
		expect(early, 1)
		expect(early, 1)
		expect(time.Now(), 2)
		time.Sleep(maxReadingAge)
		expect(early, 3)
	})
}
