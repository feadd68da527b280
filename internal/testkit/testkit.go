// Package testkit is what the unit tests share. Nothing else may import it.
package testkit

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/rbacgate/rbacgate/cmd/rbacgate/flags"
	"github.com/rbacgate/rbacgate/internal/config"
	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/review"
)

// Check ends the test at an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Contains fails the test for each of parts that text lacks.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// File writes a file that goes with the test, and returns its path.
func File(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	Write(t, path, content)
	return path
}

// Write replaces a file's content.
func Write(t testing.TB, path, content string) {
	t.Helper()
	Check(t, os.WriteFile(path, []byte(content), 0o600))
}

// Parse reads serving flags as the command does.
func Parse(args ...string) (*config.Options, *problem.List) {
	var options config.Options
	problems := &problem.List{}
	set := flags.Of(&cobra.Command{Use: "rbacgate"})
	flags.Gate(set, &options)
	set.Attach()
	_, _ = set.Parse(args, 0, problems) // fails only for --help
	return &options, problems
}

// Compile compiles what Parse reads.
func Compile(args ...string) (config.Result, *problem.List) {
	options, problems := Parse(args...)
	return options.Compile(problems), problems
}

// MustCompile is Compile for flags that are right.
func MustCompile(t testing.TB, args ...string) config.Result {
	t.Helper()
	result, problems := Compile(args...)
	Check(t, problems.Err())
	return result
}

// Log is a log that may be read while it is written.
type Log struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Sum adds up the counters or gauges of a name that have these "label=value" pairs.
func Sum(t testing.TB, metrics prometheus.Gatherer, name string, pairs ...string) float64 {
	t.Helper()
	families, err := metrics.Gather()
	Check(t, err)
	sum := 0.0
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			matching := 0
			for _, label := range metric.GetLabel() {
				for _, pair := range pairs {
					if pair == label.GetName()+"="+label.GetValue() {
						matching++
					}
				}
			}
			if family.GetName() == name && matching == len(pairs) {
				sum += metric.GetCounter().GetValue() + metric.GetGauge().GetValue()
			}
		}
	}
	return sum
}

// API is an API server whose reviews a test writes.
type API struct {
	// Status returns the JSON of a review's status.
	Status func(review any) (string, error)
	// Calls counts the reviews.
	Calls atomic.Int64
}

// Create implements review.API.
func (a *API) Create(_ context.Context, _ string, in, out any) error {
	a.Calls.Add(1)
	status, err := a.Status(in)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(`{"status":`+status+`}`), out)
}

// Get implements review.API, for an API server that is ready.
func (*API) Get(context.Context, string, any) error { return nil }

// Reviewer returns a reviewer that asks a.
func (a *API) Reviewer(options review.Options) *review.Reviewer {
	return review.New(a, options, slog.New(slog.DiscardHandler), prometheus.NewRegistry())
}
