package identity

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestLastStartSaysWhichAddressesAreInternalInAnOutage(t *testing.T) {
	t.Parallel()
	var node atomic.Value
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if node.Load() == "" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, node.Load().(string))
	}))
	defer api.Close()
	options := Options{InternalIPsOnly: true, CertDir: t.TempDir(), Kubeconfig: testkit.File(t, `{current-context: a,
contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: "`+api.URL+`"}}]}`)}

	const internal = `{"status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.1"}]}}`
	both := []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("2001:db8::1")}
	for _, start := range []struct {
		what, name, node string
		ips              []netip.Addr
		want             string
	}{
		{"a first start in an outage", "cp1", "", both, "[]"},
		{"a start that reads the Node", "cp1", internal, both, "[10.0.0.1]"},
		{"the next, in an outage", "cp1", "", both, "[10.0.0.1]"},
		{"with another name", "cp2", "", both, "[]"},
		{"with other addresses", "cp1", "", both[:1], "[]"},
		{"once none is internal", "cp1", "{}", both, "[]"},
		{"the next after that, in an outage", "cp1", "", both, "[]"},
	} {
		node.Store(start.node)
		options.Node = start.name
		ctx, giveUp := context.WithCancel(t.Context())
		served, err := options.ServedIPs(ctx, start.ips, slog.New(slog.DiscardHandler), func(context.Context) { giveUp() })
		if giveUp(); fmt.Sprint(served) != start.want || (err == nil) != (len(served) > 0) {
			t.Errorf("%s: got %v and %v, want %s", start.what, served, err, start.want)
		}
	}
}
