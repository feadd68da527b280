// Package audit writes the audit log: one audit.k8s.io/v1 Event a line.
//
// A request only adds its line to a queue of bounded size, and one goroutine
// writes that out. So a slow or full destination costs events, which are
// counted, and never a request.
package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

const (
	// maxQueued is how many bytes may wait, and again be in the write under way.
	// Refusals get half, so that a flood of them cannot hide who was let in.
	maxQueued = 4 << 20
	// flushTimeout fits between the default --shutdown-timeout and a pod's 30 seconds of grace.
	flushTimeout = 3 * time.Second
	// Anyone can cause events with no user, and would otherwise fill the disk with them.
	anonymousPerSecond, anonymousBurst = 10, 100
)

// Log is an audit log. A nil Log is one that is turned off, for Decision and Close.
type Log struct {
	out                       io.WriteCloser
	log                       *slog.Logger
	written, dropped, limited prometheus.Counter
	anonymous                 *rate.Limiter
	wake, done                chan struct{}
	// midLine says that the destination took only part of the last line.
	midLine bool

	mu     sync.Mutex
	queue  []byte
	closed bool
	// overflow counts the events that found no room since the queue was last taken.
	overflow int
}

// Open starts a log at path, where "-" is stdout. With no path it returns nil.
func Open(path string, stdout io.Writer, log *slog.Logger, metrics prometheus.Registerer) (*Log, error) {
	switch path {
	case "":
		return nil, nil
	case "-":
		// Or Go would end the process when the reader of its standard output goes away.
		signal.Ignore(syscall.SIGPIPE)
		return start(unclosed{stdout}, log, metrics), nil
	}
	out := &file{path: path}
	if err := out.follow(); out.mayPass(err) {
		log.Warn("cannot open the audit log yet", "error", err)
	} else if err != nil {
		return nil, fmt.Errorf("--audit-log-path=%q: %w; name a file in a directory that the gate can write to, or - for standard output", path, err)
	}
	return start(out, log, metrics), nil
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

func start(out io.WriteCloser, log *slog.Logger, metrics prometheus.Registerer) *Log {
	events := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "rbacgate_audit_events_total",
		Help: "Audit events by result: written; dropped because the destination was slow or failed; or limited, for unauthenticated callers past their rate.",
	}, []string{"result"})
	metrics.MustRegister(events)
	l := &Log{
		out: out, log: log, written: events.WithLabelValues("written"), dropped: events.WithLabelValues("dropped"),
		limited: events.WithLabelValues("limited"), anonymous: rate.NewLimiter(anonymousPerSecond, anonymousBurst),
		wake: make(chan struct{}, 1), done: make(chan struct{}),
	}
	go l.run()
	return l
}

// Record queues an event, or counts it as dropped. It never waits for the destination.
func (l *Log) Record(event *auditv1.Event) {
	line, err := json.Marshal(event) // which escapes line breaks
	room := maxQueued
	if event.ResponseStatus != nil {
		room /= 2
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil || l.closed || len(l.queue)+len(line) >= room {
		l.overflow++
		l.dropped.Inc()
		return
	}
	l.queue = append(append(l.queue, line...), '\n')
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Close writes out what is queued, unless the destination takes too long over it.
func (l *Log) Close() {
	if l == nil {
		return
	}
	l.mu.Lock()
	l.closed = true
	close(l.wake)
	l.mu.Unlock()
	select {
	case <-l.done:
	case <-time.After(flushTimeout):
		l.log.Warn("the last audit events are lost: their destination is not taking them")
	}
}

func (l *Log) take() (lines []byte, overflow int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines, overflow = l.queue, l.overflow
	l.queue, l.overflow = nil, 0
	return lines, overflow
}

func (l *Log) run() {
	defer close(l.done)
	var reported time.Time
	for range l.wake {
		lines, overflow := l.take()
		err := l.write(lines)
		if err == nil && overflow > 0 {
			err = errors.New("the destination is too slow")
		}
		if err != nil && time.Since(reported) > time.Minute {
			reported = time.Now()
			l.log.Warn("dropping audit events; rbacgate_audit_events_total counts them", "error", err)
		}
	}
	if err := l.out.Close(); err != nil {
		l.log.Warn("the last audit events may be lost", "error", err)
	}
}

func (l *Log) write(lines []byte) error {
	if len(lines) == 0 {
		return nil
	}
	if l.midLine { // or the part would spoil the next event too
		if _, err := l.out.Write([]byte("\n")); err != nil {
			l.dropped.Add(float64(bytes.Count(lines, []byte("\n"))))
			return err
		}
	}
	n, err := l.out.Write(lines)
	l.midLine = n > 0 && lines[n-1] != '\n'
	l.written.Add(float64(bytes.Count(lines[:n], []byte("\n"))))
	l.dropped.Add(float64(bytes.Count(lines[n:], []byte("\n"))))
	return err
}
