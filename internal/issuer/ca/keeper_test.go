package ca

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

// stored is an API server that has a CA, and fails the paths that hold broken.
type stored struct {
	data   map[string][]byte
	broken string
}

func (s *stored) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	var object any = corev1.Secret{Data: s.data}
	if strings.Contains(r.URL.Path, "configmaps") {
		object = corev1.ConfigMap{Data: map[string]string{names.CABundleKey: string(s.data[names.CACertificateKey])}}
	}
	if s.broken != "" && strings.Contains(r.URL.Path, s.broken) {
		w.WriteHeader(http.StatusInternalServerError)
	}
	err := json.NewEncoder(w).Encode(object)
	return w.Result(), err
}

func TestUnreadableCAStaysInUseOnlyBrieflyAndWhileUnchanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &stored{}
		replaceCA := func() {
			var err error
			api.data, err = newCA(time.Now())
			testkit.Check(t, err)
		}
		client, err := kube.New(&rest.Config{Host: "http://api.test", Transport: api})
		testkit.Check(t, err)
		k := New(Config{
			Client: client, Namespace: "home", Log: slog.New(slog.DiscardHandler),
			Errors: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "errors"}, []string{"operation"}),
		})
		defer k.publisher.queue.ShutDown()
		expect := func(broken string, signs bool) {
			t.Helper()
			api.broken = broken
			if k.refresh(t.Context(), func() {}); (k.Err() == nil) != signs {
				t.Errorf("with %q unreadable: %v", broken, k.Err())
			}
		}
		replaceCA()
		expect("secrets", false)
		for _, broken := range []string{"secrets", "configmaps"} {
			expect("", true)
			expect(broken, true)
			time.Sleep(29 * time.Second)
			expect(broken, true)
			time.Sleep(time.Second)
			expect(broken, false)
		}
		expect("", true)
		replaceCA()
		expect("configmaps", false)
	})
}
