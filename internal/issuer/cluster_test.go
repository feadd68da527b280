package issuer

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestReadingIsSharedOnlyWhileRecentAndByEarlierRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reads := 0
		reader := clusterReader{read: func(context.Context) (*clusterAddresses, error) { reads++; return &clusterAddresses{}, nil }}
		expect := func(seen time.Time, want int) {
			t.Helper()
			time.Sleep(time.Millisecond)
			if must(reader.since(t.Context(), seen)); reads != want {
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
