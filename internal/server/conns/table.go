// Package conns is a listener that holds a fixed number of connections, and
// closes those that make no request or take no reply. It touches only TCP: its
// user tells it when a request begins and ends, and that one was allowed.
//
// Past the limit it closes the oldest connection that was never allowed, else the
// one that has been idle longest, else one whose caller has left, else the new one.
// It never looks at memory and never makes a connection wait, so no load can leave it stuck.
package conns

import (
	"container/list"
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/rbacgate/rbacgate/internal/log"
)

// Why the gate closed a connection, as the metric's label has it.
const (
	reasonTimeout  = "timeout"
	reasonCapacity = "capacity"
	reasonStalled  = "stalled"
)

// Limits are a table's settings.
type Limits struct {
	// Connections is the most that are open at once.
	Connections int
	// WriteTimeout is how long a caller may take none of its reply, until a request
	// is allowed on its connection. From then on it is AllowedWriteTimeout. Zero is no limit.
	WriteTimeout, AllowedWriteTimeout time.Duration
}

// Table holds every connection of a process.
type Table struct {
	limits Limits

	log     *slog.Logger
	full    rate.Sometimes
	stalls  *log.Limit
	open    prometheus.Gauge
	dropped *prometheus.CounterVec

	mu sync.Mutex
	// Each open connection is in one queue, behind those that entered it earlier.
	neverAllowed, idle, busy list.List
}

// NewTable returns an empty table. unlogged counts the records that the log's limit leaves out.
func NewTable(limits Limits, logger *slog.Logger, unlogged prometheus.Counter, metrics prometheus.Registerer) *Table {
	t := &Table{
		limits: limits,
		log:    logger, full: rate.Sometimes{Interval: 10 * time.Second}, stalls: log.NewLimit(logger, unlogged),
		open: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "rbacgate_connections", Help: "Open connections from callers.",
		}),
		dropped: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "rbacgate_connections_dropped_total",
			Help: "Connections that the gate closed, by reason: timeout, capacity or stalled.",
		}, []string{"reason"}),
	}
	for _, reason := range []string{reasonTimeout, reasonCapacity, reasonStalled} {
		t.dropped.WithLabelValues(reason)
	}
	metrics.MustRegister(t.open, t.dropped)
	return t
}

// Listen returns a listener whose connections are each a *Conn in the table.
func (t *Table) Listen(tcp net.Listener) net.Listener { return listener{tcp, t} }

type listener struct {
	net.Listener
	table *Table
}

func (l listener) Accept() (net.Conn, error) {
	tcp, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.table.add(tcp), nil
}

// add returns a connection that is already closed if no other could make room for it.
func (t *Table) add(tcp net.Conn) *Conn {
	c := newConn(t, tcp)
	if surplus := t.admit(c); surplus != nil {
		t.full.Do(func() {
			t.log.Warn("closing connections to make room; unless this is a flood, raise --max-connections",
				"limit", t.limits.Connections, "from", surplus.from())
		})
		t.dropped.WithLabelValues(reasonCapacity).Inc()
		surplus.Reset()
	}
	return c
}

// admit enters c, and takes out the connection that has to go for it, if any.
func (t *Table) admit(c *Conn) (surplus *Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.neverAllowed.Len()+t.idle.Len()+t.busy.Len() >= t.limits.Connections {
		if surplus = first(&t.neverAllowed, &t.idle); surplus == nil {
			surplus = t.abandoned()
		}
		if surplus == nil {
			return c
		}
		surplus.leave()
	}
	c.queue, c.place = &t.neverAllowed, t.neverAllowed.PushBack(c)
	// net/http would let an HTTP/2 connection idle for minutes before its first request.
	c.firstRequest = time.AfterFunc(FirstRequestTimeout, func() { c.drop(reasonTimeout) })
	t.open.Inc()
	return surplus
}

// abandoned looks at the next few busy connections for one whose caller has left. net/http
// misses that while bytes from the caller are unread, so a request that the upstream
// never answers would keep its place for good. It needs t.mu.
func (t *Table) abandoned() *Conn {
	const tries = 16
	for range min(tries, t.busy.Len()) {
		c := first(&t.busy)
		if hungUp(c.Conn) {
			return c
		}
		t.busy.MoveToBack(c.place)
	}
	return nil
}

// Drain waits until every connection has ended, hijacked ones included, or else
// until ctx does. It resets those that are left, and reports whether any had a request.
func (t *Table) Drain(ctx context.Context) (cut bool) {
	for {
		t.mu.Lock()
		c := first(&t.busy, &t.idle, &t.neverAllowed)
		t.mu.Unlock()
		if c == nil {
			return cut
		}
		select {
		case <-c.ctx.Done():
		case <-ctx.Done():
			t.mu.Lock()
			cut = cut || c.requests > 0
			t.mu.Unlock()
			c.Reset()
		}
	}
}

// first returns the front of the first queue that has one.
func first(queues ...*list.List) *Conn {
	for _, queue := range queues {
		if front := queue.Front(); front != nil {
			return front.Value.(*Conn)
		}
	}
	return nil
}
