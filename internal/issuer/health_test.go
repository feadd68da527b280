package issuer

import (
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

// Any pod can reach the health port.
func TestHealthPortKeepsFewConnectionsAndStillAnswers(t *testing.T) {
	t.Parallel()
	var log testkit.Log
	stop, err := serveHealth(t.Context(), "127.0.0.1:0", func() bool { return false }, prometheus.NewRegistry(), slog.New(slog.NewTextHandler(&log, nil)))
	testkit.Check(t, err)
	defer stop()
	_, address, _ := strings.Cut(strings.TrimSpace(log.String()), "address=")

	var silent []net.Conn
	for range 400 {
		conn, err := net.Dial("tcp", address)
		testkit.Check(t, err)
		defer func() { _ = conn.Close() }()
		silent = append(silent, conn)
	}
	response, err := http.Get("http://" + address + "/livez")
	testkit.Check(t, err)
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		t.Errorf("/livez answers %s", response.Status)
	}

	open := 0
	for _, conn := range silent {
		testkit.Check(t, conn.SetReadDeadline(time.Now().Add(5*time.Millisecond)))
		if _, err := conn.Read(make([]byte, 1)); os.IsTimeout(err) {
			open++
		}
	}
	if open > 300 {
		t.Errorf("%d of %d silent connections are kept", open, len(silent))
	}
}
