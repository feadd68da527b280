package cgroup_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/pprof"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/tools"
	"github.com/rbacgate/rbacgate/test/internal/traffic"
)

// together makes count requests at once, and fails the test unless each passes.
func (c *container) together(count int, request func(i int) error) {
	c.t.Helper()
	var first sync.Once
	traffic.Each(count, count, func(i int) {
		if err := request(i); err != nil {
			first.Do(func() { c.t.Errorf("request %d: %v", i, err) })
		}
	})
}

// expectAlive wants an answer on a new connection, at the first try.
func (c *container) expectAlive() {
	c.t.Helper()
	err := c.scrape(c.client(gate.ClientOptions{NewConnections: true}))
	if c.t.Logf("peak memory %.0f MiB", c.PeakMiB()); err != nil || c.Killed() {
		c.t.Errorf("after the load: %v; killed for memory: %t", err, c.Killed())
	}
}

func TestSixHundredConnectionsAreServed(t *testing.T) {
	const people = 600
	upgrade := []string{"Connection: Upgrade", "Upgrade: websocket"}
	for name, load := range map[string]struct {
		path    string
		headers []string
		status  int
	}{
		"long polls on a public route": {"/open", nil, http.StatusOK},
		"WebSockets on a public route": {"/open", upgrade, http.StatusSwitchingProtocols},
		"one token":                    {"/poll", nil, http.StatusOK},
	} {
		t.Run(name, func(t *testing.T) {
			// Nobody is answered, and nobody leaves, until all are there.
			var arrived atomic.Int32
			allArrived := make(chan struct{})
			c := start(t, gate.Binary(t), shippedLimit, func(w http.ResponseWriter, r *http.Request) {
				if arrived.Add(1) == people {
					close(allArrived)
				}
				select {
				case <-allArrived:
				case <-r.Context().Done():
				}
				if load.status == http.StatusSwitchingProtocols {
					conn, _, _ := http.NewResponseController(w).Hijack()
					defer func() { _ = conn.Close() }()
					_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n"+strings.Join(upgrade, "\r\n")+"\r\n\r\n")
					_, _ = io.Copy(io.Discard, conn)
				}
			})
			c.together(people, func(int) error {
				conn := traffic.Connect(t, callerAddress, c.address, traffic.TLSConfig(shared.CA, "http/1.1"))
				_, _ = io.WriteString(conn, traffic.Get(load.path, c.caller.Token, load.headers...))
				if status, err := traffic.ReadStatus(bufio.NewReader(conn)); status != load.status {
					return fmt.Errorf("status %d, error %v", status, err) //nolint:errorlint // it may be nil
				}
				return nil
			})
			c.expectAlive()
		})
	}
}

// wantBody answers 200 only to a body of that size.
func wantBody(size int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if n, err := io.Copy(io.Discard, r.Body); n != int64(size) || err != nil {
			w.WriteHeader(http.StatusTeapot)
		}
	}
}

func TestUploadsThatWaitForTheirReviewAreServed(t *testing.T) {
	body := strings.Repeat("a", 1<<20)
	for name, h2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) {
			slowReviews := gate.Meddler(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				time.Sleep(500 * time.Millisecond) // twice
				next.ServeHTTP(w, r)
			}).Kubeconfig(t, shared, shared.Config)
			c := start(t, gate.Binary(t), shippedLimit, wantBody(len(body)), "--kubeconfig="+slowReviews)
			c.together(200, func(int) error {
				request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, c.url+"/upload", strings.NewReader(body))
				response, err := c.client(gate.ClientOptions{HTTP2: h2}).Send(request)
				if err == nil && response.Status != http.StatusOK {
					err = fmt.Errorf("status %d", response.Status)
				}
				return err
			})
			c.expectAlive()
		})
	}
}

func TestThreeHundredNewTokensAreServed(t *testing.T) {
	c := start(t, gate.Binary(t), shippedLimit, nil)
	tokens := make([]string, 300)
	traffic.Each(len(tokens), 16, func(i int) {
		account, err := shared.ServiceAccount(c.caller.Namespace, c.caller.Name, cluster.TokenOptions{})
		if tokens[i] = account.Token; err != nil {
			t.Error(err)
		}
	})
	c.together(len(tokens), func(i int) error { return c.scrape(c.client(gate.ClientOptions{Token: tokens[i]})) })
	if reviews, _ := shared.T(t).Reviews(c.User); reviews != len(tokens) {
		t.Errorf("%d TokenReviews, so the tokens were not all different", reviews)
	}
	c.expectAlive()
}

func TestThousandColdRequestsAreServed(t *testing.T) {
	c := start(t, gate.Binary(t), shippedLimit, nil)
	clients := make([]*gate.Client, 20)
	for i := range clients {
		clients[i] = c.client(gate.ClientOptions{HTTP2: true})
		clients[i].Transport.MaxConnsPerHost = 1
	}
	c.together(1000, func(i int) error { return c.scrape(clients[i%len(clients)]) })
	c.expectAlive()
}

func TestHundredLargeFormsAreServed(t *testing.T) {
	form := "namespace=default&query=" + strings.Repeat("a", 1_000_000)
	c := start(t, gate.Binary(t), shippedLimit, wantBody(len(form)), "--config-file="+pki.TempFile(t, "config.yaml", `
authorization:
  rewrites: {byQueryParameter: {name: namespace}}
  resourceAttributes: {resource: pods, namespace: "{{ .Value }}"}
`))
	report := gate.RunCommand(t, exec.Command(tools.Must(t, "h2load"), "-c1", "-n100", "-m100", "--data="+pki.TempFile(t, "form", form),
		"--header=Content-Type: application/x-www-form-urlencoded", "--header=Authorization: Bearer "+c.caller.Token,
		c.url+"/query?namespace=default"))
	if !strings.Contains(report.Stdout, "status codes: 100 2xx") {
		t.Error(report.Stdout, report.Stderr)
	}
	c.expectAlive()
}

// echo is a gRPC server's side of a stream, as far as a proxy can tell.
func echo(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/grpc")
	for message := make([]byte, 64); http.NewResponseController(w).Flush() == nil; {
		n, err := r.Body.Read(message)
		if _, _ = w.Write(message[:n]); err != nil {
			return
		}
	}
}

// openStream returns a function that sends a message on the stream and waits for its echo.
func (c *container) openStream(client *gate.Client, path string) (ping func() error, err error) {
	body, send := io.Pipe()
	request, _ := http.NewRequestWithContext(c.t.Context(), http.MethodPost, c.url+path, body)
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Authorization": {"Bearer " + c.caller.Token}}
	response, err := client.HTTP.Do(request) //nolint:bodyclose // it ends with the test
	if err != nil {
		return nil, err
	}
	return func() error {
		_, _ = io.WriteString(send, "ping") // a failure shows in the reply
		if reply, err := io.ReadAll(io.LimitReader(response.Body, 4)); string(reply) != "ping" {
			return fmt.Errorf("status %d, reply %q, error %v", response.StatusCode, reply, err) //nolint:errorlint // it may be nil
		}
		return nil
	}, nil
}

func TestIdleGRPCStreamsAreServed(t *testing.T) {
	for _, load := range []struct {
		mebibytes, connections, streams int
		path                            string
	}{
		{shippedLimit, 2, 160, "/watch"},
		{shippedLimit, 2, 160, "/open"},
		{smallLimit, 1, 50, "/watch"},
		{smallLimit, 50, 150, "/watch"},
	} {
		t.Run(fmt.Sprintf("%d on %d connections to %s in %d MiB", load.streams, load.connections, load.path[1:], load.mebibytes), func(t *testing.T) {
			c := start(t, gate.Binary(t), load.mebibytes, echo, "--upstream-force-h2c")
			clients := make([]*gate.Client, load.connections)
			for i := range clients {
				clients[i] = c.client(gate.ClientOptions{HTTP2: true})
				clients[i].Transport.MaxConnsPerHost = 1
			}
			pings := make([]func() error, load.streams)
			c.together(load.streams, func(i int) (err error) {
				pings[i], err = c.openStream(clients[i%len(clients)], load.path)
				return err
			})
			if t.Failed() {
				return
			}
			// The collector lets as much garbage build up as the streams hold, touched or not.
			c.together(4, func(int) (err error) {
				for i := 0; i < 1500 && err == nil; i++ {
					err = c.scrape(clients[0])
				}
				return err
			})
			c.together(load.streams, func(i int) error { return pings[i]() })
			c.expectAlive()
		})
	}
}

func TestReaderMayPauseForOverAMinute(t *testing.T) {
	t.Parallel()
	page := make([]byte, 32<<20) // more than every buffer on the way
	c := start(t, gate.Binary(t), smallLimit, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) })
	c.together(2, func(i int) error {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, c.url+"/page", nil)
		request.Header.Set("Authorization", "Bearer "+c.caller.Token)
		response, err := c.client(gate.ClientOptions{HTTP2: i == 1}).HTTP.Do(request)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		time.Sleep(75 * time.Second)
		_, err = io.CopyN(io.Discard, response.Body, int64(len(page)))
		return err
	})
	c.expectAlive()
}

func TestProfileOfOverAMinuteIsServed(t *testing.T) {
	t.Parallel()
	c := start(t, gate.Binary(t), smallLimit, pprof.Profile)
	c.client(gate.ClientOptions{}).Expect(c.url+"/debug/pprof/profile?seconds=61", http.StatusOK)
	c.expectAlive()
}

func TestLoadsHaveTheLimitThatWeShip(t *testing.T) {
	t.Parallel()
	limit := regexp.MustCompile(fmt.Sprintf(`limits:[\s{]+memory: %dMi`, shippedLimit))
	for _, name := range []string{"deploy/daemonset.yaml", "deploy/kubeadm-patches/kube-scheduler-rbacgate.yaml"} {
		if !limit.MatchString(must.Read(t, must.Repo(t, name))) {
			t.Errorf("%s has no memory limit of %d MiB", name, shippedLimit)
		}
	}
}
