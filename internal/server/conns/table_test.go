package conns

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

const writeTimeout = 30 * time.Second

// world is a table of connections in memory. It needs a synctest bubble.
type world struct {
	*Table
	t       *testing.T
	log     testkit.Log
	metrics *prometheus.Registry
}

type pipe struct{ net.Conn }

func (pipe) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(10, 0, 0, 1)} }

func newWorld(t *testing.T, limits Limits) *world {
	w := &world{t: t, metrics: prometheus.NewRegistry()}
	w.Table = NewTable(limits, slog.New(slog.NewTextHandler(&w.log, nil)), prometheus.NewCounter(prometheus.CounterOpts{}), w.metrics)
	return w
}

// connect returns both ends of a new connection.
func (w *world) connect() (*Conn, net.Conn) {
	near, far := net.Pipe()
	return w.add(pipe{near}), far
}

// request returns a connection with a request under way, which was allowed unless user is "".
func (w *world) request(user string) *Conn {
	c, _ := w.connect()
	c.BeginRequest()
	if user != "" {
		c.Allowed(user)
	}
	return c
}

func (w *world) expectOpen(want bool, conns ...*Conn) {
	w.t.Helper()
	for i, c := range conns {
		if open := c.ctx.Err() == nil; open != want {
			w.t.Errorf("connection %d: open is %t", i, open)
		}
	}
}

func (w *world) dropped(reason string) float64 {
	return testkit.Sum(w.t, w.metrics, "rbacgate_connections_dropped_total", "reason="+reason)
}

func TestOrderOfClosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, Limits{Connections: 6})
		busy, lastIdle, firstIdle := w.request("a"), w.request("a"), w.request("b")
		busy.BeginRequest() // HTTP/2
		busy.EndRequest()
		firstIdle.EndRequest()
		lastIdle.EndRequest()
		public, refused := w.request(""), w.request("")
		silent, _ := w.connect()
		refused.EndRequest()
		public.BeginRequest()

		kept, order := []*Conn{busy}, []*Conn{public, refused, silent, firstIdle, lastIdle}
		for i := range order {
			kept = append(kept, w.request("c"))
			w.expectOpen(false, order[i])
			w.expectOpen(true, order[i+1:]...)
		}
		w.expectOpen(false, w.request("d"))
		w.expectOpen(true, kept...)

		_ = busy.Close()
		w.expectOpen(true, w.request("d"))
		if open := testkit.Sum(t, w.metrics, "rbacgate_connections"); open != 6 || w.dropped(reasonCapacity) != 6 {
			t.Errorf("%v are open, and %v were dropped", open, w.dropped(reasonCapacity))
		}
		testkit.Contains(t, w.log.String(), "level=WARN", "--max-connections")
	})
}

func TestFloodDisplacesItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, Limits{Connections: 64})
		idle, busy := w.request("scraper"), w.request("scraper")
		idle.EndRequest()
		for range 1000 {
			w.request("")
		}
		if w.expectOpen(true, idle, busy); w.dropped(reasonCapacity) != 1002-64 {
			t.Errorf("%v were dropped", w.dropped(reasonCapacity))
		}
	})
}

func TestNothingIsClosedBelowTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, Limits{Connections: 1024})
		var all []*Conn
		for range 1024 {
			all = append(all, w.request(""))
		}
		time.Sleep(time.Hour)
		w.expectOpen(true, all...)
	})
}

func TestFirstRequestTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, Limits{Connections: 8})
		silent, _ := w.connect()
		ctx := silent.Context(t.Context())
		time.Sleep(FirstRequestTimeout - 1)
		w.expectOpen(true, silent)
		time.Sleep(time.Nanosecond)
		synctest.Wait()
		if w.expectOpen(false, silent); ctx.Err() == nil || w.dropped(reasonTimeout) != 1 {
			t.Error("its context goes on, or it was not counted")
		}
	})
}

func TestSlowReaderStaysAndStalledOneGoes(t *testing.T) {
	for user, limits := range map[string]Limits{
		"":      {Connections: 1, WriteTimeout: writeTimeout},
		"alice": {Connections: 1, AllowedWriteTimeout: writeTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, limits)
			c, far := w.connect()
			if c.BeginRequest(); user != "" {
				c.Allowed(user)
			}
			go func() {
				for range 10 {
					time.Sleep(writeTimeout - time.Second)
					_, _ = io.CopyN(io.Discard, far, 1)
				}
			}()
			if n, err := c.Write(make([]byte, 11)); n != 10 || !errors.Is(err, os.ErrDeadlineExceeded) || w.dropped(reasonStalled) != 1 {
				t.Errorf("wrote %d bytes, and then %v", n, err)
			}
			testkit.Contains(t, w.log.String(), "--write-timeout", "from=10.0.0.1", "user="+user)
		})
	}
}

func TestAllowedReaderMayPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, Limits{Connections: 1, WriteTimeout: writeTimeout})
		c, far := w.connect()
		c.BeginRequest()
		go func() {
			time.Sleep(time.Second) // on HTTP/2, a write can be under way by then
			c.Allowed("alice")
			time.Sleep(time.Hour)
			_, _ = io.CopyN(io.Discard, far, 10)
		}()
		if _, err := c.Write(make([]byte, 10)); err != nil {
			t.Error(err)
		}
	})
}
