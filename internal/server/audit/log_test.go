package audit

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

func eventOf(user string) *auditv1.Event {
	event := &auditv1.Event{UserAgent: strings.Repeat("a", 10_000)}
	event.User.Username = user
	return event
}

func TestStalledDestination(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		var log testkit.Log
		metrics := prometheus.NewRegistry()
		l := start(writer, slog.New(slog.NewTextHandler(&log, nil)), metrics)
		l.Record(eventOf("first"))
		synctest.Wait() // for its write to block
		const flood = 1000
		for range flood {
			refusal := eventOf("denied")
			refusal.ResponseStatus = &metav1.Status{Code: 403}
			l.Record(refusal)
		}
		l.Record(eventOf("after-the-flood"))
		for range flood {
			l.Record(eventOf("busy"))
		}
		l.Close()
		l.Record(eventOf("late"))
		testkit.Contains(t, log.String(), "the last audit events are lost")

		kept, err := io.ReadAll(reader)
		testkit.Check(t, err)
		if len(kept) > maxQueued+11_000 || !bytes.Contains(kept, []byte("after-the-flood")) {
			t.Errorf("%d bytes were kept, or a flood of refusals took all the room", len(kept))
		}
		written, dropped := testkit.Sum(t, metrics, "rbacgate_audit_events_total", "result=written"), testkit.Sum(t, metrics, "rbacgate_audit_events_total", "result=dropped")
		if lines := bytes.Count(kept, []byte("\n")); int(written) != lines || written+dropped != 2*flood+3 {
			t.Errorf("%d lines, and %v counted as written and %v as dropped", lines, written, dropped)
		}
		testkit.Contains(t, log.String(), "the destination is too slow")
	})
}

// disk takes as many bytes as it has room for.
type disk struct {
	bytes.Buffer
	room int
}

func (d *disk) Write(p []byte) (int, error) {
	n, _ := d.Buffer.Write(p[:min(len(p), d.room)])
	if d.room -= n; n < len(p) {
		return n, io.ErrShortWrite
	}
	return n, nil
}

func TestPartOfALineSpoilsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out disk
		metrics := prometheus.NewRegistry()
		l := start(unclosed{&out}, slog.New(slog.DiscardHandler), metrics)
		for _, out.room = range []int{3, 0, 1 << 20, 1 << 20} {
			l.Record(eventOf("a"))
			synctest.Wait()
		}
		l.Close()
		if lines := strings.Split(out.String(), "\n"); len(lines) != 4 || len(lines[0]) != 3 || lines[1] != lines[2] {
			t.Errorf("want a part and two events, got %.20q", lines)
		}
		if dropped := testkit.Sum(t, metrics, "rbacgate_audit_events_total", "result=dropped"); dropped != 2 {
			t.Errorf("%v were counted as dropped", dropped)
		}
	})
}

func TestFileFollowsRotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.log")
	f := &file{path: path}
	defer func() { testkit.Check(t, f.Close()) }()
	for i, step := range []struct {
		rotate func() error
		want   string
	}{
		{func() error { return nil }, "a\n"},
		{func() error { return nil }, "a\na\n"},
		{func() error { return os.Truncate(path, 0) }, "a\n"},
		{func() error { return os.Rename(path, path+".1") }, "a\n"},
		{func() error { return os.Rename(path+".1", path) }, "a\na\n"},
		{func() error { return os.Remove(path) }, "a\n"},
	} {
		testkit.Check(t, step.rotate())
		_, err := f.Write([]byte("a\n"))
		testkit.Check(t, err)
		if got, err := os.ReadFile(path); string(got) != step.want {
			t.Errorf("step %d: got %q, %v, want %q", i, got, err, step.want)
		}
		if mode := f.info.Mode(); mode != 0o600 {
			t.Errorf("step %d: mode %s", i, mode)
		}
	}
}

func TestBadPath(t *testing.T) {
	socket, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	testkit.Check(t, err)
	defer func() { testkit.Check(t, socket.Close()) }()
	for _, path := range []string{socket.Addr().String(), t.TempDir(), filepath.Join(t.TempDir(), "missing", "audit.log")} {
		_, err := Open(path, io.Discard, slog.New(slog.DiscardHandler), prometheus.NewRegistry())
		if err == nil {
			t.Fatalf("%s was opened", path)
		}
		testkit.Contains(t, err.Error(), "--audit-log-path", path, "name a file")
	}
}
