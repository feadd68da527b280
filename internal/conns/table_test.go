package conns

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const writeTimeout = 30 * time.Second

// pipe is one end of a net.Pipe, whose peer is at an IP address.
type pipe struct {
	net.Conn
	peer netip.Addr
}

func (p pipe) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(netip.AddrPortFrom(p.peer, 1)) }

// inTable runs test in a synctest bubble, and then checks that closing every
// connection gives everything back.
func inTable(t *testing.T, maxConnections int, test func(*testing.T, *Table)) {
	synctest.Test(t, func(t *testing.T) {
		table := NewTable(maxConnections, writeTimeout, prometheus.NewRegistry())
		defer func() {
			table.CloseAll()
			if len(table.all)+len(table.sessions)+len(table.sources) != 0 || table.memory != 0 || table.strangers != 0 {
				t.Errorf("left over: %d sessions, %d addresses, %d strangers, %d bytes", len(table.sessions), len(table.sources), table.strangers, table.memory)
			}
		}()
		test(t, table)
	})
}

// connect returns the table's connection, or nil, and the caller's end.
func connect(table *Table, host int) (*Conn, net.Conn) {
	server, client := net.Pipe()
	return table.add(pipe{server, netip.MustParseAddr(fmt.Sprintf("10.0.%d.%d", host/256, host%256))}), client
}

// withSession returns a connection that has a session, and a request under way
// that was granted standing.
func withSession(table *Table, host int, standing Standing) *Conn {
	c, _ := connect(table, host)
	table.startSession(c)
	if standing != Stranger {
		c.BeginRequest()
		c.Admit(standing)
	}
	return c
}

func isClosed(c *Conn) bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

func TestOrderOfClosing(t *testing.T) {
	inTable(t, 5, func(t *testing.T, table *Table) {
		busy, idle, public := withSession(table, 1, Authorized), withSession(table, 2, Authorized), withSession(table, 3, Public)
		idle.EndRequest()
		greeted := withSession(table, 4, Stranger)
		time.Sleep(decisionGrace + time.Second)
		silent, _ := connect(table, 5)
		for i, next := range []*Conn{silent, greeted, public, idle} {
			if isClosed(next) {
				t.Fatalf("connection %d went too early", i)
			}
			if withSession(table, 9, Authorized); !isClosed(next) {
				t.Fatalf("connection %d is still open", i)
			}
		}
		if c, _ := connect(table, 9); c != nil || isClosed(busy) {
			t.Error("a newcomer displaced an authorized request")
		}
	})
}

func TestFloodDisplacesItself(t *testing.T) {
	for _, addresses := range []int{1, 10} {
		inTable(t, 128, func(t *testing.T, table *Table) {
			elsewhere, _ := connect(table, 99)
			sameAddress := withSession(table, 0, Stranger)
			began := time.Now()
			for i := range 2000 {
				connect(table, i%addresses)
			}
			if isClosed(elsewhere) || isClosed(sameAddress) || len(table.all) != 128 {
				t.Errorf("%d addresses: a scraper was closed, or the table is not full", addresses)
			}
			if took := time.Since(began); took > 2*time.Second/time.Duration(addresses) {
				t.Errorf("%d addresses held accepting up for %s", addresses, took)
			}
		})
	}
}

func TestWaitingForASession(t *testing.T) {
	inTable(t, 64, func(t *testing.T, table *Table) {
		began := time.Now()
		for range minSessions {
			withSession(table, 1, Stranger)
		}
		scraper := withSession(table, 2, Stranger)
		if time.Since(began) != 0 {
			t.Error("another address had to wait")
		}
		withSession(table, 1, Stranger)
		if waited := time.Since(began); waited < stepGrace || waited > 2*stepGrace {
			t.Errorf("the flood's address waited %s", waited)
		}
		if isClosed(scraper) || len(table.sessions) != minSessions {
			t.Errorf("scraper closed: %t; %d sessions", isClosed(scraper), len(table.sessions))
		}
	})
}

func TestPublicRequestsDoNotOutrankAHandshake(t *testing.T) {
	inTable(t, 64, func(t *testing.T, table *Table) {
		for host := range minSessions {
			withSession(table, host, Public)
		}
		scraper := withSession(table, 99, Stranger)
		time.Sleep(2 * stepGrace)
		if withSession(table, 98, Public); isClosed(scraper) {
			t.Error("the handshake went before older public requests")
		}
	})
}

func TestFirstRequestTimeout(t *testing.T) {
	inTable(t, 8, func(t *testing.T, table *Table) {
		slow, deciding := withSession(table, 1, Stranger), withSession(table, 1, Stranger)
		time.Sleep(FirstRequestTimeout - 1)
		synctest.Wait()
		deciding.BeginRequest()
		early := isClosed(slow)
		time.Sleep(time.Nanosecond)
		synctest.Wait()
		if early || !isClosed(slow) || isClosed(deciding) {
			t.Errorf("closed early %t, on time %t, despite a request %t", early, isClosed(slow), isClosed(deciding))
		}
	})
}

func TestLargeTokenOutlivesSmallerStalledRequests(t *testing.T) {
	inTable(t, 1024, func(t *testing.T, table *Table) {
		fill := func(count int) {
			for range count {
				c, _ := connect(table, 1)
				_ = c.charge(32 << 10)
			}
		}
		fill(600)
		time.Sleep(time.Second)
		scraper := withSession(table, 1, Stranger)
		_ = scraper.charge(60 << 10)
		fill(300)
		if isClosed(scraper) || table.memory > minMemory {
			t.Errorf("scraper closed: %t; %d bytes", isClosed(scraper), table.memory)
		}
		if err := scraper.charge(minMemory); !errors.Is(err, net.ErrClosed) {
			t.Errorf("taking all the memory: %v", err)
		}
	})
}

func TestLargeConnectionWaitsToBeAdmitted(t *testing.T) {
	for _, admitted := range []bool{true, false} {
		inTable(t, 8, func(t *testing.T, table *Table) {
			c, other := withSession(table, 1, Stranger), withSession(table, 1, Stranger)
			c.BeginRequest()
			if err := other.charge(minMemory/4 - ownMemory); err != nil {
				t.Fatal(err)
			}
			if admitted {
				time.AfterFunc(decisionGrace, func() { c.Admit(Authorized) })
			}
			if err := c.charge(ownMemory); (err == nil) != admitted || isClosed(other) {
				t.Errorf("admitted %t: error %v; the other closed: %t", admitted, err, isClosed(other))
			}
		})
	}
}

func TestRefusedHTTP2ConnectionCannotLinger(t *testing.T) {
	inTable(t, 8, func(t *testing.T, table *Table) {
		refused, admitted := withSession(table, 1, Stranger), withSession(table, 1, Stranger)
		for _, c := range []*Conn{refused, admitted} {
			c.multiplexed = true
			c.BeginRequest()
			c.EndRequest()
		}
		admitted.Admit(Authorized)
		time.Sleep(FirstRequestTimeout + 1)
		if !isClosed(refused) || isClosed(admitted) {
			t.Errorf("closed: refused %t, admitted %t", isClosed(refused), isClosed(admitted))
		}
	})
}

func TestChargesEndWithTheRequestOrOnAdmission(t *testing.T) {
	inTable(t, 8, func(t *testing.T, table *Table) {
		c := withSession(table, 1, Stranger)
		for range 10_000 {
			c.BeginRequest()
			c.EndRequest()
		}
		if isClosed(c) || table.memory > bufferCost {
			t.Errorf("closed: %t; %d bytes", isClosed(c), table.memory)
		}
		c.Admit(Authorized)
		if err := c.charge(2 * minMemory); err != nil || table.memory != 0 || len(table.sessions) != 0 {
			t.Errorf("error %v, %d bytes, %d sessions", err, table.memory, len(table.sessions))
		}
	})
}

func TestSlowReaderStaysAndStalledOneGoes(t *testing.T) {
	inTable(t, 8, func(t *testing.T, table *Table) {
		c, client := connect(table, 1)
		c.BeginRequest()
		go func() {
			for range 5 {
				time.Sleep(writeTimeout - time.Second)
				_, _ = client.Read(make([]byte, 1))
			}
		}()
		if n, err := c.Write(make([]byte, 10)); n != 5 || !errors.Is(err, os.ErrDeadlineExceeded) || !isClosed(c) {
			t.Errorf("wrote %d bytes, error %v", n, err)
		}
	})
}

func TestBatchKeepsBytesInOrder(t *testing.T) {
	inTable(t, 8, func(t *testing.T, table *Table) {
		c, client := connect(table, 1)
		var want strings.Builder
		received := make(chan []byte)
		go func() {
			all, _ := io.ReadAll(client)
			received <- all
		}()
		c.Hold()
		for i, size := range []int{1, batchSize - 1, 1, batchSize + 1, 0, batchSize, 5} {
			_, _ = io.WriteString(io.MultiWriter(c, &want), strings.Repeat(fmt.Sprint(i), size))
		}
		c.Release()
		_ = c.Close()
		if got := <-received; string(got) != want.String() {
			t.Errorf("received %d bytes that differ from the %d written", len(got), want.Len())
		}

		c.Hold()
		_, _ = c.Write([]byte("lost"))
		c.Release()
		c.Hold()
		if _, err := c.Write([]byte("more")); err == nil {
			t.Error("a failed batch went unreported")
		}
	})
}

func TestSheddingLeavesDescriptorsFree(t *testing.T) {
	inTable(t, 1024, func(t *testing.T, table *Table) {
		idle := withSession(table, 1, Authorized)
		idle.EndRequest()
		table.shed()
		flood := func() int {
			for range 99 {
				connect(table, 2)
			}
			table.mu.Lock()
			defer table.mu.Unlock()
			return len(table.all)
		}
		if open := flood(); open != 2 || isClosed(idle) {
			t.Errorf("%d open; authorized one closed: %t", open, isClosed(idle))
		}
		time.Sleep(scarcity + time.Second)
		flood()
		table.shed()
		if open := flood(); open != 75 {
			t.Errorf("%d of 100 are open", open)
		}
	})
}
