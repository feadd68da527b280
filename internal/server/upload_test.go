package server

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

// preempted is a connection whose writer loses the CPU after each write.
type preempted struct{ net.Conn }

func (c preempted) Write(p []byte) (int, error) {
	defer time.Sleep(time.Millisecond)
	return c.Conn.Write(p)
}

func TestReplyToAnUploadSurvivesALateWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := testkit.MustCompile(t, "--insecure-listen-address=127.0.0.1:0", "--upstream=http://127.0.0.1:1", "--ignore-paths=/query").Table
		p := newProcess(Options{Table: table, Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry()})
		s := serverOf(t, p, table.Listeners[0])
		listener := &pipes{accepted: make(chan net.Conn)}
		s.serve(listener)
		defer p.shutDown([]*server{s})

		near, far := net.Pipe()
		s.frontend().upstream.transport(credential{}, &http.Request{}).DialContext = func(context.Context, string, string) (net.Conn, error) {
			return preempted{near}, nil
		}
		go func() {
			defer func() { _ = far.Close() }()
			if request, err := http.ReadRequest(bufio.NewReader(far)); err == nil {
				_, _ = io.Copy(io.Discard, request.Body)
				_, _ = io.WriteString(far, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nwho")
				time.Sleep(time.Second)
				_, _ = io.WriteString(far, "le")
			}
		}()
		defer time.Sleep(time.Second) // for the upstream to finish, whatever came of it

		client := &http.Client{Transport: &http.Transport{DialContext: listener.dial}}
		defer client.CloseIdleConnections()
		response, err := client.Post("http://127.0.0.1/query", "text/plain", strings.NewReader("upload"))
		testkit.Check(t, err)
		defer func() { _ = response.Body.Close() }()
		if body, err := io.ReadAll(response.Body); string(body) != "whole" || err != nil {
			t.Errorf("got %q, %v", body, err)
		}
	})
}
