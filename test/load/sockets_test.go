package load

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/traffic"
)

// queuedInKernel adds up what is unsent to callers and unread from the upstream, in the gate's sockets.
func (g *target) queuedInKernel() (mebibytes float64) {
	table, err := os.ReadFile("/proc/net/tcp")
	must.Succeed(g.t, err)
	inTable := func(address string) string {
		return fmt.Sprintf("0100007F:%04X", netip.MustParseAddrPort(address).Port())
	}
	for line := range strings.Lines(string(table)) {
		var unsent, unread int
		if f := strings.Fields(line); f[1] == inTable(g.address) || f[2] == inTable(g.upstream.Address) {
			_, _ = fmt.Sscanf(f[4], "%x:%x", &unsent, &unread)
		}
		mebibytes += float64(unsent+unread) / (1 << 20)
	}
	return mebibytes
}

// A container's memory limit covers its sockets' buffers too.
func TestSlowReadersCannotFillSocketBuffers(t *testing.T) {
	t.Parallel()
	const readers = 24
	var stalled sync.WaitGroup
	stalled.Add(readers)
	g := start(t, shared, func(w http.ResponseWriter, _ *http.Request) {
		defer stalled.Done()
		controller := http.NewResponseController(w)
		for range 50 {
			_ = controller.SetWriteDeadline(time.Now().Add(2 * time.Second))
			if _, err := w.Write(make([]byte, 1<<20)); err != nil {
				return
			}
		}
	}, "--ignore-paths=/open")
	for range readers {
		_, _ = io.WriteString(g.connect(otherAddress, "http/1.1"), traffic.Get("/open", ""))
	}
	stalled.Wait()
	queued := g.queuedInKernel()
	if t.Logf("the gate's sockets hold %.1f MiB", queued); queued == 0 || queued > readers {
		t.Error("want some, and at most 1 MiB for each reader")
	}
}
