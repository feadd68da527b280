package load

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/traffic"
)

// scrape keeps scrapers at work from each address, on a kept connection and on
// new ones. stop fails the test if any scrape was refused or a kept connection was lost.
//
// Until its first request is allowed, a new connection cannot be told from a
// flood's, so one that is closed with no reply is tried again.
func (g *target) scrape(addresses ...string) (stop func()) {
	g.t.Helper()
	ctx, cancel := context.WithCancel(g.t.Context())
	var running sync.WaitGroup
	var clients []*gate.Client
	large := g.largeToken()
	for _, from := range addresses {
		for name, options := range map[string]gate.ClientOptions{
			"a kept HTTP/2 connection":            {Token: g.caller.Token, HTTP2: true},
			"new HTTP/1 connections, 12 KB token": {Token: large, NewConnections: true},
			"new HTTP/2 connections, 12 KB token": {Token: large, NewConnections: true, HTTP2: true},
		} {
			client := g.client(from, options)
			clients = append(clients, client)
			var dials atomic.Int32
			connect := client.Transport.DialContext
			client.Transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
				dials.Add(1)
				return connect(ctx, network, address)
			}
			g.await(client, http.StatusOK)
			dials.Store(0)
			running.Go(func() {
				err := g.scrapeUntil(ctx, client, options.NewConnections)
				if err == nil && !options.NewConnections && dials.Load() > 0 {
					err = errors.New("it had to connect again")
				}
				if err != nil {
					g.t.Errorf("scraper at %s on %s: %v", from, name, err)
				}
			})
		}
	}
	stop = func() {
		cancel()
		running.Wait()
		for _, client := range clients {
			client.Transport.CloseIdleConnections()
		}
	}
	g.t.Cleanup(stop)
	return stop
}

func (g *target) scrapeUntil(ctx context.Context, client *gate.Client, retry bool) error {
	for count, last := 1, false; !last; count++ {
		select {
		case <-ctx.Done():
			last = true
		case <-time.After(100 * time.Millisecond):
		}
		var response gate.Response
		var err error
		_ = proc.Poll(proc.Timeout, func() error {
			if response, err = client.Try(http.MethodGet, g.url); retry {
				return err
			}
			return nil
		})
		if err == nil && response.Status != http.StatusOK {
			err = fmt.Errorf("status %d", response.Status)
		}
		if err != nil {
			return fmt.Errorf("scrape %d: %w", count, err)
		}
	}
	return nil
}

// flood is traffic.Flood from floodAddress.
func (g *target) flood(count int, open traffic.Opening) (hangUp func()) {
	g.t.Helper()
	accepted, hangUp := traffic.Flood(g.t.Context(), count, floodAddress, g.address, open)
	if accepted < count {
		g.t.Errorf("only %d of %d connections were made", accepted, count)
	}
	return hangUp
}

func (g *target) connect(from, protocol string) *tls.Conn {
	g.t.Helper()
	return traffic.Connect(g.t, from, g.address, traffic.TLSConfig(g.cluster.CA, protocol))
}

func (g *target) sendTLS(protocol, text string) traffic.Opening {
	return traffic.SendTLS(traffic.TLSConfig(g.cluster.CA, protocol), text)
}
