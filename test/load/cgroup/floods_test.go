package cgroup_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/traffic"
)

const (
	// floodHold is how long a flood stays once all of it has connected.
	floodHold = 2 * time.Second
	// recovery is far more than an idle machine needs, and less than a hang.
	recovery = 30 * time.Second
)

type flood struct {
	name        string
	connections int
	open        traffic.Opening
}

// floods returns them all. token is a caller's with permission.
func floods(token string) []flood {
	h1 := func(text string) traffic.Opening {
		return traffic.SendTLS(traffic.TLSConfig(shared.CA, "http/1.1"), text)
	}
	h2 := func(count int, write func(*traffic.Framer)) traffic.Opening {
		return func(tcp net.Conn) (io.Writer, error) {
			_, err := traffic.SendTLS(traffic.TLSConfig(shared.CA, "h2"), traffic.Repeat(count, write))(tcp)
			return nil, err
		}
	}
	requests := func(path string, fields ...string) traffic.Opening {
		return h2(100, func(f *traffic.Framer) { f.Request(path, fields...) })
	}
	var fields strings.Builder
	for i := range 9000 {
		fmt.Fprintf(&fields, "%x:\r\n", i)
	}
	return []flood{
		{"silent connections", 10_000, traffic.Silent},
		{"trickled TLS hellos", 10_000, traffic.SlowHello},
		{"trickled headers", 4000, h1(traffic.UnfinishedRequest)},
		{"large headers", 600, h1(traffic.UnfinishedRequest + strings.Repeat("a", 63<<10))},
		{"many header fields", 600, h1(traffic.UnfinishedRequest + "\r\n" + fields.String() + "X-Slow: ")},
		{"certificates full of URIs", 600, presenting(&x509.Certificate{URIs: slices.Repeat([]*url.URL{{}}, 2500)})},
		{"certificates full of names", 600, presenting(&x509.Certificate{DNSNames: slices.Repeat([]string{"a"}, 10_000)})},
		{"long polls on a public route", 2000, h1(traffic.Get("/open", ""))},
		{"rapid reset", 400, h2(2000, traffic.RapidReset)},
		{"endless CONTINUATION", 400, h2(2000, traffic.Continuations(traffic.LiteralField()))},
		{"many streams", 400, requests("/metrics")},
		{"streams with junk tokens", 400, h2(100, func(f *traffic.Framer) { f.Request("/metrics", "authorization", "Bearer "+rand.Text()) })},
		// Each < is six bytes in a TokenReview.
		{"tokens that swell", 400, h2(10, func(f *traffic.Framer) {
			f.Request("/metrics", "authorization", "Bearer "+rand.Text()+strings.Repeat("<", 8000))
		})},
		// net/http answers these by itself, so no handler sees them.
		{"malformed streams", 400, requests("/metrics", "te", "gzip")},
		{"compressed headers", 400, requests("/metrics", slices.Repeat([]string{"cookie", strings.Repeat("a", 3900)}, 16)...)},
		{"unread bodies", 400, h2(10, func(f *traffic.Framer) {
			_ = f.WriteData(f.Headers(http2.HeadersFrameParam{EndHeaders: true}, ":path", "/metrics"), false, make([]byte, 16<<10))
		})},
		{"streams on a public route", 40, requests("/open")},
		{"long polls with permission", 2000, h1(traffic.Get("/poll", token))},
		{"streams with permission", 40, requests("/poll", "authorization", "Bearer "+token)},
	}
}

// presenting opens with a client certificate that nobody signed.
func presenting(template *x509.Certificate) traffic.Opening {
	config := traffic.TLSConfig(shared.CA, "http/1.1")
	config.Certificates = []tls.Certificate{pki.NewCA("other").Issue(template, pki.NewKey()).TLS()}
	return func(tcp net.Conn) (io.Writer, error) {
		_, _ = io.WriteString(tls.Client(tcp, config), traffic.Get("/metrics", "")) // the server may refuse the handshake
		return nil, nil
	}
}

// A flood may get the gate killed, which the kubelet mends. It may not leave it
// running and deaf. With -v, this prints the table of docs/security.md.
func TestNoFloodHangsTheGate(t *testing.T) {
	token := shared.T(t).Caller("/poll").Token
	for _, f := range floods(token) {
		t.Run(f.name, func(t *testing.T) {
			t.Run("rbacgate", func(t *testing.T) {
				if err := f.run(t, gate.Binary(t)); err != nil {
					t.Errorf("it does not answer %s after the flood: %v", recovery, err)
				}
			})
			if peer := os.Getenv("PEER_BIN"); peer != "" {
				t.Run("kube-rbac-proxy", func(t *testing.T) { _ = f.run(t, peer) })
			}
		})
	}
}

// run logs how binary fares, and returns an error if it then neither answers nor was killed.
func (f flood) run(t *testing.T, binary string) error {
	c := start(t, binary, shippedLimit, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/open" && r.URL.Path != "/poll" {
			t.Errorf("the upstream saw %s", r.URL)
		}
		<-r.Context().Done()
	})
	kept, fresh := c.client(gate.ClientOptions{HTTP2: true}), c.client(gate.ClientOptions{NewConnections: true})
	kept.Expect(c.url+"/metrics", http.StatusOK)

	ctx, stop := context.WithCancel(t.Context())
	var scraping sync.WaitGroup
	var scrapes, failed [2]atomic.Int32
	for i, client := range []*gate.Client{kept, fresh} {
		client.HTTP.Timeout = 10 * time.Second // as Prometheus
		scraping.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				if scrapes[i].Add(1); c.scrape(client) != nil {
					failed[i].Add(1)
				}
			}
		})
	}
	accepted, hangUp := traffic.Flood(ctx, f.connections, floodAddress, c.address, f.open)
	select {
	case <-c.Done():
	case <-time.After(floodHold):
	}
	stop()
	hangUp()
	scraping.Wait()

	left := time.Now()
	err := proc.Poll(recovery, func() error {
		if c.Killed() {
			return nil
		}
		return c.scrape(fresh)
	})
	if c.Killed() {
		t.Logf("%d connections: killed", f.connections)
		return nil
	}
	if accepted < f.connections {
		t.Errorf("only %d of %d connections were made", accepted, f.connections)
	}
	t.Logf("%d connections: peak %.0f MiB; failed scrapes: %d of %d on a kept connection, %d of %d on new ones; after %.1f s, error %v",
		f.connections, c.PeakMiB(), failed[0].Load(), scrapes[0].Load(), failed[1].Load(), scrapes[1].Load(), time.Since(left).Seconds(), err)
	return err
}
