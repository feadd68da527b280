package conns

import "time"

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

// leastDeserving orders connections for closing when there are too many:
// strangers, from the address with the most; then idle callers of public
// routes; then idle authorized ones.
func leastDeserving(a, b *Conn) bool {
	aStanding, bStanding := a.standing(), b.standing()
	switch aBusy, bBusy := a.requests > 0, b.requests > 0; {
	case aStanding == Stranger && bStanding == Stranger:
		if a.source.strangers != b.source.strangers {
			return a.source.strangers > b.source.strangers
		}
	case aStanding != Stranger && bStanding != Stranger && aBusy != bBusy:
		return bBusy
	case aStanding != bStanding:
		return aStanding < bStanding
	}
	return a.protection().Before(b.protection())
}

// mostSessions orders strangers for closing when sessions run out.
func mostSessions(a, b *Conn) bool {
	if a.source.sessions != b.source.sessions {
		return a.source.sessions > b.source.sessions
	}
	return a.protection().Before(b.protection())
}

// protection is when c starts to count as stalled. Only a step forward renews
// it, and there are few of those, so trickling earns nothing.
func (c *Conn) protection() time.Time {
	if c.requests > 0 {
		return c.safeUntil.Add(decisionGrace)
	}
	return c.safeUntil
}
