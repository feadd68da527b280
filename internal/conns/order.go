package conns

import "time"

// A scraper opens a few connections at once, so addresses that hold no more than
// this are all alike.
const (
	fewConns     = 4
	littleMemory = 256 << 10
)

// maxRealHello is a record with room for a post-quantum key share and a session ticket.
const maxRealHello = recordHeaderSize + 4<<10

type set map[*Conn]struct{}

func (s set) has(c *Conn) bool {
	_, ok := s[c]
	return ok
}

// first returns the connection that comes before all others, or nil.
func (s set) first(before func(a, b *Conn) bool) *Conn {
	var first *Conn
	for c := range s {
		if first == nil || before(c, first) {
			first = c
		}
	}
	return first
}

// leastDeserving orders connections for closing when there are too many. First
// come those never authorized, from the address with the most, and of those the
// ones that have not said hello. Then come idle authorized ones.
func leastDeserving(now time.Time) func(a, b *Conn) bool {
	return func(a, b *Conn) bool {
		aAuthorized, bAuthorized := a.standing() == Authorized, b.standing() == Authorized
		aHolds, bHolds := max(a.source.unauthorized, fewConns), max(b.source.unauthorized, fewConns)
		switch {
		case aAuthorized != bAuthorized:
			return bAuthorized
		case aAuthorized && a.isBusy() != b.isBusy():
			return b.isBusy()
		case aAuthorized:
		case aHolds != bHolds:
			return aHolds > bHolds
		case a.hasSession != b.hasSession:
			return b.hasSession
		}
		return mostIdle(a, b, now)
	}
}

// mostSessions orders connections for closing when sessions run out.
func mostSessions(now time.Time) func(a, b *Conn) bool {
	return func(a, b *Conn) bool {
		if aHolds, bHolds := max(a.source.sessions, fewConns), max(b.source.sessions, fewConns); aHolds != bHolds {
			return aHolds > bHolds
		}
		return mostIdle(a, b, now)
	}
}

// mostIdle goes by age. It spares a request under way only for a connection that
// is long idle, or endless public requests would displace every slow handshake.
func mostIdle(a, b *Conn, now time.Time) bool {
	longAgo := now.Add(-decisionGrace)
	if aIdle, bIdle := !a.isBusy() && a.safeUntil.Before(longAgo), !b.isBusy() && b.safeUntil.Before(longAgo); aIdle != bIdle {
		return aIdle
	}
	return a.protection().Before(b.protection())
}

// mostMemory orders connections for closing when memory runs out. A stalled one
// counts for more, or a flood of middling ones would displace every large token.
// So does an outsize hello: those can fill the memory before any has had time to stall.
func mostMemory(now time.Time) func(a, b *Conn) bool {
	const stalledFactor = 8
	blame := func(c *Conn) int {
		if now.After(c.protection()) || !c.hasSession && c.memory > maxRealHello*byteCost {
			return c.memory * stalledFactor
		}
		return c.memory
	}
	return func(a, b *Conn) bool {
		aHolds, bHolds := max(a.source.memory, littleMemory), max(b.source.memory, littleMemory)
		if aHolds != bHolds {
			return aHolds > bHolds
		}
		return blame(a) > blame(b)
	}
}

// protection is when c starts to count as stalled. Only a step forward renews
// it, and there are few of those, so trickling earns nothing.
func (c *Conn) protection() time.Time {
	if c.IsStranger() && c.isBusy() {
		return c.safeUntil.Add(decisionGrace)
	}
	return c.safeUntil
}
