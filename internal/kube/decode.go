package kube

import (
	"encoding/json"
	"errors"
	"regexp"
	"time"
)

// decode reads one object.
//
// Through protobuf, whoever may write an object can store a time whose year RFC 3339
// cannot hold, and one such object would make every list of its kind unreadable.
// That year is read as 9996, which has a February 29.
func decode(data []byte, object any) error {
	err := json.Unmarshal(data, object)
	if _, badTime := errors.AsType[*time.ParseError](err); badTime {
		year := regexp.MustCompile(`:"(?:-\d+|\d{5,})(-\d\d-\d\dT)`)
		return json.Unmarshal(year.ReplaceAll(data, []byte(`:"9996$1`)), object)
	}
	return err
}
