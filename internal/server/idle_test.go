package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/rbacgate/rbacgate/authz"
	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

// pipes is a listener in memory: a real socket would stop synctest's clock.
type pipes struct {
	accepted chan net.Conn
	dials    atomic.Int32
	closed   sync.Once
}

type pipe struct{ net.Conn }

func (pipe) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IP{127, 0, 0, 1}} }

func (p *pipes) Addr() net.Addr { return pipe{}.RemoteAddr() }
func (p *pipes) Close() error   { p.closed.Do(func() { close(p.accepted) }); return nil }

func (p *pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p.accepted; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p *pipes) dial(context.Context, string, string) (net.Conn, error) {
	p.dials.Add(1)
	client, server := net.Pipe()
	p.accepted <- pipe{server}
	return client, nil
}

type servingOnly struct{ *testkit.Cert }

func (s servingOnly) ServingCertificate() *tls.Certificate { return s.Certificate }
func (servingOnly) Ready() error                           { return nil }
func (servingOnly) UpstreamCredential() (*tls.Certificate, string, error) {
	return nil, "", errors.New("none")
}

// serverOf makes listener the only one of p.
func serverOf(t testing.TB, p *process, listener *route.Listener) *server {
	p.Files = files.NewPoller(time.Hour, p.Log, p.Metrics)
	testkit.Check(t, p.use(&route.Table{Listeners: []*route.Listener{listener}}))
	return newServer(p, listener)
}

func TestIdleConnectionOutlivesPrometheus(t *testing.T) {
	for _, proto := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(proto, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				serving := testkit.SelfSigned(t, "gate")
				p := newProcess(Options{
					Table:    testkit.MustCompile(t, "--secure-listen-address=:0", "--upstream=http://127.0.0.1:1").Table,
					Identity: servingOnly{serving}, Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry(),
					Authenticator: authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) {
						return &authenticator.Response{User: &user.DefaultInfo{Name: "prometheus"}}, true, nil
					}),
				})
				s := serverOf(t, p, &route.Listener{Routes: []*route.Route{
					{Path: route.Exact("/metrics"), AnyMethod: true, Target: route.ToMetrics, Rules: authz.Rules{{User: "prometheus"}}},
				}})
				listener := &pipes{accepted: make(chan net.Conn)}
				s.serve(listener)
				defer p.shutDown([]*server{s})

				client := &http.Client{Transport: &http.Transport{
					DialContext: listener.dial, TLSClientConfig: &tls.Config{RootCAs: serving.Pool()}, ForceAttemptHTTP2: proto == "HTTP/2.0",
				}}
				defer client.CloseIdleConnections()
				for _, step := range []struct {
					idle  time.Duration
					dials int32
				}{{0, 1}, {5*time.Minute + 30*time.Second, 1}, {5*time.Minute + 30*time.Second, 1}, {6*time.Minute + 10*time.Second, 2}} {
					time.Sleep(step.idle)
					response, err := client.Get("https://127.0.0.1/metrics")
					testkit.Check(t, err)
					_, err = io.Copy(io.Discard, response.Body)
					testkit.Check(t, errors.Join(err, response.Body.Close()))
					if response.StatusCode != http.StatusOK || response.Proto != proto || listener.dials.Load() != step.dials {
						t.Fatalf("after %v idle: %s %s on connection %d, want %d", step.idle, response.Proto, response.Status, listener.dials.Load(), step.dials)
					}
				}
			})
		})
	}
}
