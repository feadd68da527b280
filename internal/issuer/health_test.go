package issuer

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

// Any pod can reach the health port.
func TestHealthPortKeepsFewConnectionsAndStillAnswers(t *testing.T) {
	t.Parallel()
	var log testkit.Log
	a := must(NewLoop(&rest.Config{Host: "http://127.0.0.1:1"}, must(parseSettings("--health-listen-address=127.0.0.1:0")),
		slog.New(slog.NewTextHandler(&log, nil))))
	defer a.queue.ShutDown()
	defer must(a.serveHealth(t.Context()))()
	_, address, _ := strings.Cut(strings.TrimSpace(log.String()), "address=")

	var silent []net.Conn
	for range 400 {
		conn := must(net.Dial("tcp", address))
		defer func() { _ = conn.Close() }()
		silent = append(silent, conn)
	}
	response, err := http.Get("http://" + address + "/livez")
	testkit.Check(t, err)
	defer func() { _ = response.Body.Close() }()
	testkit.Contains(t, string(must(io.ReadAll(response.Body))), "ok")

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
