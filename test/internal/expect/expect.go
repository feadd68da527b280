// Package expect has the checks that fail a test and let it go on.
package expect

import (
	"strings"
	"testing"
)

// Equal wants got to be want. what names it in the failure.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%.200s: got %v, want %v", what, got, want)
	}
}

// Contains wants each part in text.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.3000s", part, text)
		}
	}
}
