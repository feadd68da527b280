package log_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"k8s.io/klog/v2"

	"github.com/rbacgate/rbacgate/internal/log"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestFormatsAndVerbosity(t *testing.T) {
	t.Cleanup(klog.ClearLogger)
	for options, want := range map[log.Options]struct {
		record string
		debug  bool
	}{
		{Format: "text"}:                   {`user="a\nlevel=ERROR"`, false},
		{Format: "text", Verbosity: 3}:     {`user="a\nlevel=ERROR"`, false},
		{Format: "text", Verbosity: 4}:     {`user="a\nlevel=ERROR"`, true},
		{Format: "json", Verbosity: 10000}: {`"user":"a\nlevel=ERROR"`, true},
	} {
		var text testkit.Log
		logger := options.New(&text)
		logger.Info("refused", log.Text("user", "a\nlevel=ERROR"))
		logger.Debug("routine")
		klog.Info("from a library")
		klog.V(1).Info("a request body")
		klog.Background().V(1).Info("a request body")

		got := text.String()
		testkit.Contains(t, got, want.record, "from a library")
		if strings.Contains(got, "routine") != want.debug || strings.Contains(got, "request body") {
			t.Errorf("%+v logs:\n%s", options, got)
		}
	}
}

func TestLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var text testkit.Log
		dropped, made := prometheus.NewCounter(prometheus.CounterOpts{Name: "dropped"}), 0
		limit := log.NewLimit(slog.New(slog.NewTextHandler(&text, nil)), dropped)
		flood := func(level slog.Level, wantRecords int, wantDropped float64) {
			t.Helper()
			for range 100 {
				limit.Log(level, "refused", func() []slog.Attr { made++; return nil })
			}
			if records := strings.Count(text.String(), "\n"); records != wantRecords || made != records || testutil.ToFloat64(dropped) != wantDropped {
				t.Errorf("%d records, %d made, %v dropped", records, made, testutil.ToFloat64(dropped))
			}
		}
		flood(slog.LevelDebug, 0, 0)
		flood(slog.LevelInfo, 30, 70)
		time.Sleep(time.Second)
		flood(slog.LevelInfo, 32, 168)
		if got := text.String(); strings.Count(got, "suppressed=") != 1 || !strings.Contains(got, "suppressed=70\n") {
			t.Errorf("got:\n%s", got)
		}
	})
}

func TestTextIsCutBetweenCharacters(t *testing.T) {
	if got := log.Text("path", strings.Repeat("日", 1000)).Value.String(); len(got) > 515 || !utf8.ValidString(got) || !strings.HasSuffix(got, "日...") {
		t.Errorf("got %d bytes: %q", len(got), got)
	}
}
