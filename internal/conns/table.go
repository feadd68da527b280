// Package conns decides which connections the gate keeps.
//
// Anyone on the network can connect, so a connection is a stranger until a
// request on it is authorized. Strangers share fixed amounts of everything that
// costs memory: connections, TLS sessions, bytes read and requests under way.
// When one runs out, a stranger from the address that holds the most is closed.
// So a flood displaces itself, and never an authorized caller.
package conns

import (
	"net/netip"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// What all strangers together may hold.
	maxSessions = 256
	maxBytes    = 8 << 20
	maxRequests = 1280

	// How long a stranger is safe from newcomers at its own address, or at one
	// that holds as much: to say hello, then for each step of the handshake, and
	// while the gate itself is deciding its first request.
	helloGrace    = 100 * time.Millisecond
	stepGrace     = 500 * time.Millisecond
	decisionGrace = 5 * time.Second

	retryInterval = 10 * time.Millisecond
)

// Table holds every connection of a process.
type Table struct {
	max          int
	writeTimeout time.Duration

	open            prometheus.Gauge
	dropped         *prometheus.CounterVec
	handshakeErrors prometheus.Counter

	mu       sync.Mutex
	all      set
	sessions set // the strangers that may use TLS and HTTP
	sources  map[netip.Addr]*source
	bytes    int
	requests int
}

// source is what one address holds as a stranger.
type source struct {
	conns, strangers, sessions int
	// turn makes the address's connections wait for a session in order.
	turn chan struct{}
}

// NewTable returns a table of at most maxConnections, which closes any whose
// reader takes nothing for writeTimeout.
func NewTable(maxConnections int, writeTimeout time.Duration, metrics prometheus.Registerer) *Table {
	t := &Table{
		max: maxConnections, writeTimeout: writeTimeout,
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

// CloseAll closes every connection, hijacked ones included.
func (t *Table) CloseAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for c := range t.all {
		t.remove(c)
	}
}

// add makes room for c and enters it. It fails if every connection is in use
// by an admitted caller.
func (t *Table) add(c *Conn) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.all) >= t.max {
		victim := t.all.first(leastDeserving)
		switch {
		case victim.standing() != Stranger && victim.requests > 0:
			t.dropped.WithLabelValues("capacity").Inc()
			return false
		case victim.address == c.address && time.Since(victim.accepted) < helloGrace:
			t.pause() // the kernel queues newcomers meanwhile
		default:
			t.drop(victim, "capacity")
		}
	}
	if c.source = t.sources[c.address]; c.source == nil {
		c.source = &source{turn: make(chan struct{}, 1)}
		t.sources[c.address] = c.source
	}
	c.source.conns++
	c.source.strangers++
	c.accepted = time.Now()
	c.safeUntil = c.accepted.Add(helloGrace)
	t.all[c] = struct{}{}
	t.open.Inc()
	return true
}

// startSession waits until c may have a session, or is closed.
func (t *Table) startSession(c *Conn) bool {
	select {
	case c.source.turn <- struct{}{}:
		defer func() { <-c.source.turn }()
	case <-c.closed:
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.all.has(c) && len(t.sessions) >= maxSessions {
		victim := t.sessions.first(mostSessions)
		if victim.source.sessions > c.source.sessions+1 || time.Now().After(victim.protection()) {
			t.drop(victim, "capacity")
		} else {
			t.pause()
		}
	}
	if !t.all.has(c) {
		return false
	}
	c.source.sessions++
	c.safeUntil = time.Now().Add(stepGrace)
	t.sessions[c] = struct{}{}
	return true
}

// charge counts bytes that a stranger made the gate hold.
func (t *Table) charge(c *Conn, bytes int) {
	if c.standing() != Stranger {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.all.has(c) || c.standing() != Stranger {
		return
	}
	c.bytes += bytes
	for t.bytes += bytes; t.bytes > maxBytes; {
		t.drop(t.all.first(func(a, b *Conn) bool { return a.bytes > b.bytes }), "memory")
	}
}

// shed closes one stranger, when the process is out of file descriptors.
func (t *Table) shed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if victim := t.all.first(leastDeserving); victim != nil && victim.standing() == Stranger && time.Now().After(victim.protection()) {
		t.drop(victim, "capacity")
	} else {
		t.pause()
	}
}

// The methods below need t.mu.

func (t *Table) pause() {
	t.mu.Unlock()
	time.Sleep(retryInterval)
	t.mu.Lock()
}

func (t *Table) drop(c *Conn, reason string) {
	if t.all.has(c) {
		t.dropped.WithLabelValues(reason).Inc()
		t.remove(c)
	}
}

func (t *Table) remove(c *Conn) {
	if !t.all.has(c) {
		return
	}
	if c.standing() == Stranger {
		t.release(c)
	}
	if c.source.conns--; c.source.conns == 0 {
		delete(t.sources, c.address)
	}
	delete(t.all, c)
	t.open.Dec()
	c.firstRequest.Stop()
	close(c.closed)
	// Close waits for the goroutines in Read and Write to leave, which they do
	// without taking t.mu.
	_ = c.Conn.Close()
}

// release gives back all that c holds as a stranger.
func (t *Table) release(c *Conn) {
	t.bytes -= c.bytes
	t.requests -= c.requests
	c.bytes = 0
	c.source.strangers--
	if t.sessions.has(c) {
		c.source.sessions--
		delete(t.sessions, c)
	}
}
