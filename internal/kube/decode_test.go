package kube

import (
	"encoding/json"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTimeOutOfRangeLeavesTheObjectReadable(t *testing.T) {
	t.Parallel()
	for _, year := range []int{-4, 10000, 200_000_000_000} {
		when := time.Date(year, time.February, 29, 0, 0, 0, 0, time.UTC)
		const message = `{"at":"10000-01-01T"}`
		data, err := json.Marshal(corev1.Event{
			ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.NewTime(when))},
			EventTime:  metav1.NewMicroTime(when), Message: message, ReportingInstance: "last",
		})
		if err != nil {
			t.Fatal(err)
		}
		var got corev1.Event
		if json.Unmarshal(data, &got) == nil {
			t.Errorf("year %d is no fault: %s", year, data)
		}
		if err := decode(data, &got); err != nil || got.DeletionTimestamp == nil || got.Message != message || got.ReportingInstance != "last" {
			t.Errorf("year %d: %v, %+v", year, err, got)
		}
	}
}
