package config_test

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/config"
	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestConfigCountsAfterTwoEqualPolls(t *testing.T) {
	// A version is known by its one route.
	file := func(route string) string { return strings.Replace(ourFile, "/metrics", route, 1) }
	path, inUse := testkit.File(t, file("/first")), "/first"
	options, problems := testkit.Parse("--config-file="+path, "--reload-config")
	started := options.Compile(problems)
	testkit.Check(t, problems.Err())
	write := func(route string) func() { return func() { testkit.Write(t, path, file(route)) } }
	write("/early")()

	log, metrics := &testkit.Log{}, prometheus.NewRegistry()
	logger := slog.New(slog.NewTextHandler(log, nil))
	poller, caMissing := files.NewPoller(time.Hour, logger, metrics), true
	(&config.Reloader{Options: options, Started: started, Files: poller, Log: logger, Metrics: metrics}).Watch(func(table *route.Table) error {
		next := table.Listeners[0].Routes[0].Path.String()
		if next == "/needs-ca" && caMissing {
			return errors.New("no CA")
		}
		inUse = next
		return nil
	})
	for i, step := range []struct {
		change func()
		polls  int
		// want is what is in use, the versions loaded and rejected, and the gauge.
		want string
	}{
		{func() {}, 2, "/early 1 0 1"},
		{write("/sec"), 1, "/early 1 0 1"},
		{write("/second"), 1, "/early 1 0 1"},
		{func() {}, 1, "/second 2 0 1"},
		{write("bad"), 1, "/second 2 0 1"},
		{write("/second"), 5, "/second 2 0 1"},
		{write("bad"), 5, "/second 2 1 0"},
		{func() { testkit.Check(t, os.Remove(path)) }, 5, "/second 2 2 0"},
		{write("/second"), 5, "/second 3 2 1"},
		{write("/needs-ca"), 5, "/second 3 3 0"},
		{func() { caMissing = false }, 1, "/needs-ca 4 3 1"},
	} {
		step.change()
		for range step.polls {
			poller.Poll()
		}
		rejected := testkit.Sum(t, metrics, "rbacgate_config_reloads_total", "result=rejected")
		got := fmt.Sprintf("%s %v %v %v", inUse, testkit.Sum(t, metrics, "rbacgate_config_reloads_total", "result=loaded"), rejected,
			testkit.Sum(t, metrics, "rbacgate_config_last_reload_successful"))
		if records := strings.Count(log.String(), "keeping the last good version"); got != step.want || records != int(rejected) {
			t.Fatalf("step %d: got %q and %d warnings, want %q", i, got, records, step.want)
		}
	}
}
