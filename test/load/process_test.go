package load

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"unsafe"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/traffic"
)

func TestSIGTERMFinishesWhatIsInFlight(t *testing.T) {
	t.Parallel()
	const inFlight = 64
	half, finish := strings.Repeat("a", 100<<10), make(chan struct{})
	g := start(t, shared, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, half)
		if r.URL.RawQuery == "slow" {
			select {
			case <-finish:
			case <-r.Context().Done():
			}
		}
		_, _ = io.WriteString(w, half)
	}, append(longCaches(), "--shutdown-timeout=1h")...)
	clients := []*gate.Client{g.knownCaller(gate.ClientOptions{}), g.knownCaller(gate.ClientOptions{HTTP2: true})}
	// Neither idle connections nor unauthenticated ones may hold the exit up.
	g.knownCaller(gate.ClientOptions{HTTP2: true})
	defer g.flood(100, traffic.Silent)()
	defer g.flood(20, g.sendTLS("h2", traffic.Frames(func(*traffic.Framer) {})))()

	before := len(g.upstream.Requests())
	var requests sync.WaitGroup
	for i := range inFlight {
		requests.Go(func() {
			if response, err := clients[i%2].Try(http.MethodGet, g.url+"?slow"); err != nil || response.Body != half+half {
				t.Errorf("status %d, %d bytes, error %v", response.Status, len(response.Body), err)
			}
		})
	}
	awaitRequests(t, g.upstream, before+inFlight)
	g.Signal(syscall.SIGTERM)
	gate.Eventually(t, func() error {
		conn, err := traffic.Dial(t.Context(), otherAddress, g.address)
		if err != nil {
			return nil
		}
		return errors.Join(errors.New("the port still accepts"), conn.Close())
	})
	close(finish)
	requests.Wait()
	if code := g.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestShutdownTimeoutEndsWhatHangs(t *testing.T) {
	t.Parallel()
	g := start(t, shared, hang, "--shutdown-timeout=1s", "--ignore-paths=/open")
	conn := g.connect(otherAddress, "http/1.1")
	_, _ = io.WriteString(conn, traffic.Get("/open", ""))
	awaitRequests(t, g.upstream, 1)
	if code := g.Stop(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	if reply, _ := io.ReadAll(conn); strings.HasPrefix(string(reply), "HTTP/1.1 200") {
		t.Errorf("the caller got %q", reply)
	}
}

func TestRunningOutOfDescriptors(t *testing.T) {
	t.Parallel()
	g := start(t, shared, nil, longCaches()...)
	kept := g.knownCaller(gate.ClientOptions{HTTP2: true})
	awaitBaseline := g.baseline()
	limit := syscall.Rlimit{Cur: 64, Max: 64}
	if _, _, errno := syscall.RawSyscall6(syscall.SYS_PRLIMIT64, uintptr(g.PID()), syscall.RLIMIT_NOFILE, uintptr(unsafe.Pointer(&limit)), 0, 0, 0); errno != 0 {
		t.Fatal(errno)
	}

	hangUp := g.flood(500, traffic.Silent)
	gate.Eventually(t, func() error {
		if open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", g.PID())); len(open) < int(limit.Cur) {
			return fmt.Errorf("only %d descriptors are in use", len(open))
		}
		return nil
	})
	hangUp()
	g.knownCaller(gate.ClientOptions{NewConnections: true})
	kept.Expect(g.url, http.StatusOK)
	awaitBaseline()
}
