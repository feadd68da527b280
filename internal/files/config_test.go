package files_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestConfigCountsAfterTwoEqualPolls(t *testing.T) {
	path, inUse := testkit.File(t, "changed before the watch"), "first"
	poller, log, metrics := newPoller()
	caMissing := true
	poller.WatchConfig(path, []byte(inUse), metrics, func(data []byte) error {
		if len(data) == 0 || string(data) == "needs a CA" && caMissing {
			return errors.New("bad")
		}
		inUse = string(data)
		return nil
	})
	write := func(content string) func() { return func() { testkit.Write(t, path, content) } }
	for i, step := range []struct {
		change func()
		polls  int
		// want is what is in use, the versions loaded and rejected, and the gauge.
		want string
	}{
		{func() {}, 2, "changed before the watch 1 0 1"},
		{write("sec"), 1, "changed before the watch 1 0 1"},
		{write("second"), 1, "changed before the watch 1 0 1"},
		{func() {}, 1, "second 2 0 1"},
		{write(""), 1, "second 2 0 1"},
		{write("second"), 5, "second 2 0 1"},
		{write(""), 5, "second 2 1 0"},
		{func() { testkit.Check(t, os.Remove(path)) }, 5, "second 2 2 0"},
		{write("second"), 5, "second 3 2 1"},
		{write("needs a CA"), 5, "second 3 3 0"},
		{func() { caMissing = false }, 1, "needs a CA 4 3 1"},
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
