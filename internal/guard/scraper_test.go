package guard_test

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/guard"
	"github.com/rbacgate/rbacgate/internal/scraper"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestScrapersRequestEndsWhenItsCertificateExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cert := testkit.Issue(t, nil, x509.Certificate{NotAfter: time.Now().Add(time.Hour)})
		var list scraper.List
		list.Set([]*x509.Certificate{cert.Leaf})
		// It has no Access, so any review would fail.
		g := &guard.Gate{
			Listener:      testkit.MustCompile(t, "--preset=etcd", "--node-ip=192.0.2.1", "--signer-namespace=signer").Table.Listeners[0],
			Authenticator: list.Before(authn.Chain{}),
			Observer:      guard.NewObserver(slog.New(slog.DiscardHandler), prometheus.NewRegistry()),
			Audit:         func(*guard.Exchange, *guard.Refusal) {},
			Next:          func(x *guard.Exchange) { <-x.Request.Context().Done() },
		}
		request := httptest.NewRequest(http.MethodGet, "/metrics", http.NoBody)
		request.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{cert.Leaf}}
		for _, which := range []string{"the request under way", "the next"} {
			reply := httptest.NewRecorder()
			g.Serve(reply, request, nil)
			if late := time.Since(cert.Leaf.NotAfter); reply.Code != http.StatusUnauthorized || reply.Header().Get("Connection") != "close" || late.Abs() > time.Second {
				t.Errorf("%s got %d and %v, %s after the expiry", which, reply.Code, reply.Header(), late)
			}
			time.Sleep(time.Millisecond)
		}
	})
}
