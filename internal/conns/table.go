// Package conns decides which connections the gate keeps.
//
// Anyone on the network can connect, so connections that were never authorized
// share fixed amounts of three things: places in the table, TLS sessions, and
// memory for what they send. When one runs out, a connection from the address
// that holds the most of it is closed. So a flood displaces itself.
package conns

import (
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// One in sessionShare connections may have a session and not be authorized.
	sessionShare = 4
	minSessions  = 16

	// How long a connection is safe from newcomers at its own address, or at one
	// that holds as much: to say hello, then for each step of the handshake, and
	// while the gate itself is deciding its first request.
	helloGrace    = 100 * time.Millisecond
	stepGrace     = 500 * time.Millisecond
	decisionGrace = 5 * time.Second

	// scarcity is how long the table stays smaller after descriptors ran out.
	scarcity = 10 * time.Second

	retryInterval = 10 * time.Millisecond
)

// Table holds every connection of a process.
type Table struct {
	maxConns, maxSessions, maxMemory int
	writeTimeout                     time.Duration

	open            prometheus.Gauge
	dropped         *prometheus.CounterVec
	handshakeErrors prometheus.Counter

	// queue makes addresses wait for a session in order.
	queue turn

	mu       sync.Mutex
	all      set
	sessions set // those not authorized that may use TLS and HTTP
	sources  map[netip.Addr]*source
	// strangers are charged memory, and their sockets last held queued.
	strangers, memory, queued int
	sweeping                  bool
	// Until scarceUntil, connections that were never authorized go from scarceAt on.
	scarceAt    int
	scarceUntil time.Time
}

// source is what one address holds. Only conns counts authorized connections.
type source struct {
	conns, unauthorized, sessions, memory int
	// queue makes the address's connections wait for a session in order.
	queue turn
}

// turn is a lock that is granted in order of arrival.
type turn chan struct{}

// take fails if c closes first.
func (t turn) take(c *Conn) bool {
	select {
	case t <- struct{}{}:
		return true
	case <-c.closed:
		return false
	}
}

func (t turn) done() { <-t }

// NewTable returns a table of at most maxConnections, which closes any whose
// reader takes nothing for writeTimeout.
func NewTable(maxConnections int, writeTimeout time.Duration, metrics prometheus.Registerer) *Table {
	t := &Table{
		maxConns: maxConnections, maxSessions: max(maxConnections/sessionShare, minSessions),
		maxMemory:    max(maxConnections*memoryPerConn, minMemory),
		writeTimeout: writeTimeout, queue: make(turn, 1),
		all: set{}, sessions: set{}, sources: map[netip.Addr]*source{},
		open: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "rbacgate_connections", Help: "Open connections from callers.",
		}),
		dropped: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "rbacgate_connections_dropped_total",
			Help: "Connections that the gate closed, by reason: timeout, capacity, memory or stalled.",
		}, []string{"reason"}),
		handshakeErrors: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "rbacgate_tls_handshake_errors_total",
			Help: "Connections that ended before a TLS handshake completed, silent ones included.",
		}),
	}
	for _, reason := range []string{"timeout", "capacity", "memory", "stalled"} {
		t.dropped.WithLabelValues(reason)
	}
	metrics.MustRegister(t.open, t.dropped, t.handshakeErrors)
	return t
}

// CloseAll closes every connection, hijacked ones included. A busy one is reset,
// since an orderly close would make a short HTTP/1.0 reply look whole.
func (t *Table) CloseAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for c := range t.all {
		if c.isBusy() {
			c.discardUnsent()
		}
		t.remove(c)
	}
}

// add makes room for a connection and enters it. It returns nil if every place
// is taken by an authorized request.
func (t *Table) add(tcp net.Conn) *Conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.all) >= t.maxConns || len(t.all) >= t.scarceAt && time.Now().Before(t.scarceUntil) {
		victim := t.all.first(leastDeserving(time.Now()))
		if victim.standing() == Authorized && len(t.all) < t.maxConns {
			break
		}
		if victim.standing() == Authorized && victim.isBusy() {
			t.dropped.WithLabelValues("capacity").Inc()
			return nil
		}
		// The kernel queues newcomers meanwhile. The grace shrinks with the
		// address's share, so that no mix of addresses can slow accepting down.
		grace := helloGrace * time.Duration(victim.source.unauthorized) / time.Duration(len(t.all))
		if wait := grace - time.Since(victim.accepted); wait > 0 {
			t.pause(min(wait, retryInterval))
		} else {
			t.drop(victim, "capacity")
		}
	}

	address := tcp.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	c := &Conn{
		Conn: tcp, table: t, address: address, host: address.String(), closed: make(chan struct{}),
		weight: byteCost, lasting: bufferCost, source: t.sources[address], accepted: time.Now(),
	}
	c.safeUntil = c.accepted.Add(helloGrace)
	c.expiry = time.AfterFunc(FirstRequestTimeout, func() { c.drop("timeout") })
	if c.source == nil {
		c.source = &source{queue: make(turn, 1)}
		t.sources[address] = c.source
	}
	c.source.conns++
	c.source.unauthorized++
	t.all[c] = struct{}{}
	t.open.Inc()
	t.strangers++
	t.watchKernel(c)
	return c
}

// startSession waits until c has a session, or is closed. Only the first of
// each address competes, and only the first of those polls.
func (t *Table) startSession(c *Conn) bool {
	if !c.source.queue.take(c) {
		return false
	}
	defer c.source.queue.done()
	if t.trySession(c, false) {
		return true
	}
	if !t.queue.take(c) {
		return false
	}
	defer t.queue.done()
	for !t.trySession(c, true) {
		select {
		case <-c.closed:
			return false
		case <-time.After(retryInterval):
		}
	}
	return true
}

// trySession takes a free session, or one of an address that has more than its
// share, or else, if it is c's turn, one that has stalled.
func (t *Table) trySession(c *Conn, itsTurn bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.all.has(c) {
		return false
	}
	if len(t.sessions) >= t.maxSessions {
		victim := t.sessions.first(mostSessions(time.Now()))
		mayGo := victim.source.sessions > c.source.sessions+1 || itsTurn && time.Now().After(victim.protection())
		if !mayGo {
			return false
		}
		t.drop(victim, "capacity")
	}
	c.source.sessions++
	c.hasSession, c.safeUntil = true, time.Now().Add(stepGrace)
	t.sessions[c] = struct{}{}
	return true
}

// shed closes one connection that was never authorized, when the process is out
// of file descriptors. A flood would take that one at once, so it also keeps
// some free for the upstream and the API server.
func (t *Table) shed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.scarceAt, t.scarceUntil = max(len(t.all)*3/4, 1), time.Now().Add(scarcity)
	if victim := t.all.first(leastDeserving(time.Now())); victim != nil && victim.standing() != Authorized && time.Now().After(victim.protection()) {
		t.drop(victim, "capacity")
	} else {
		t.pause(retryInterval)
	}
}

// The methods below need t.mu.

func (t *Table) pause(wait time.Duration) {
	t.mu.Unlock()
	time.Sleep(wait)
	t.mu.Lock()
}

func (t *Table) drop(c *Conn, reason string) {
	if t.all.has(c) {
		t.dropped.WithLabelValues(reason).Inc()
		c.discardUnsent()
		t.remove(c)
	}
}

func (t *Table) remove(c *Conn) {
	if !t.all.has(c) {
		return
	}
	t.forgive(c)
	t.release(c)
	if c.source.conns--; c.source.conns == 0 {
		delete(t.sources, c.address)
	}
	delete(t.all, c)
	t.open.Dec()
	close(c.closed)
	if c.cancel != nil {
		c.cancel()
	}
	// Close waits for the goroutines in Read and Write to leave, which they do
	// without taking t.mu.
	_ = c.Conn.Close()
}

// forgive ends what c is held to as a stranger.
func (t *Table) forgive(c *Conn) {
	if c.IsStranger() {
		t.strangers--
		t.setMemory(c, 0)
		c.expiry.Stop()
	}
}

// release gives back what c holds until it is authorized.
func (t *Table) release(c *Conn) {
	if c.standing() == Authorized {
		return
	}
	c.source.unauthorized--
	if c.hasSession {
		c.source.sessions--
		delete(t.sessions, c)
	}
}
