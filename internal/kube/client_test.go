package kube_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func connect(t *testing.T, handler http.HandlerFunc) (*kube.Client, *rest.Config) {
	server := httptest.NewUnstartedServer(handler)
	server.TLS, server.EnableHTTP2 = &tls.Config{ClientAuth: tls.RequestClientCert}, true
	server.StartTLS()
	t.Cleanup(server.Close)
	config := &rest.Config{Host: server.URL + "/prefix/", BearerToken: "token"}
	config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	client, err := kube.New(config)
	testkit.Check(t, err)
	t.Cleanup(client.Close)
	return client, config
}

func TestRequests(t *testing.T) {
	client, _ := connect(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_ = json.NewEncoder(w).Encode(fmt.Sprint(r.Method, " ", r.RequestURI, " ", r.Header["Authorization"], r.Header["Content-Type"], string(body)))
	})
	ctx, got := t.Context(), ""
	for want, call := range map[string]func() error{
		"GET /prefix/a%2Fb?limit=1 [Bearer token] []":                    func() error { return client.Get(ctx, "/a%2Fb?limit=1", &got) },
		"POST /prefix/a [Bearer token] [application/json]1":              func() error { return client.Create(ctx, "/a", 1, &got) },
		"PATCH /prefix/a [Bearer token] [application/merge-patch+json]3": func() error { return client.MergePatch(ctx, "/a", 3, &got) },
	} {
		if err := call(); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

// Package review tells an outage from a refusal by these types and codes.
func TestErrors(t *testing.T) {
	for _, test := range []struct {
		status     int
		body, want string
	}{
		{403, `{"kind": "Status", "code": 403, "message": "no role"}`, "status 403: no role"},
		{403, `{"kind": "Status", "code": 500}`, "status 403"},
		{429, "slow down", "status 429"},
		{502, "<html>", "status 502"},
		{307, "", "status 307"},
		{200, "<html>", "unreadable"},
		{200, "cut", "no reply"},
	} {
		var requests atomic.Int32
		client, _ := connect(t, func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.Header().Set("Location", "/elsewhere")
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(test.status)
			fmt.Fprint(w, test.body)
			if test.body == "cut" {
				_ = http.NewResponseController(w).Flush()
				panic(http.ErrAbortHandler)
			}
		})
		err, got := client.Create(t.Context(), "/a", 1, &struct{}{}), "unreadable"
		if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
			got = fmt.Sprintf("status %d: %v", status.ErrStatus.Code, err)
		} else if _, ok := errors.AsType[*url.Error](err); ok {
			got = "no reply"
		}
		if err == nil || !strings.HasPrefix(got, test.want) || requests.Load() != 1 {
			t.Errorf("%+v: got %s (%v) after %d requests", test, got, err, requests.Load())
		}
	}
}

func TestRetryAfterReachesTheError(t *testing.T) {
	for _, test := range []struct {
		header, body string
		want         int
	}{
		{"7", "Too many requests", 7},
		{"7", `{"code": 429}`, 7},
		{"7", `{"code": 429, "details": {"retryAfterSeconds": 3}}`, 3},
		{"-1", "", 0},
		{"99999999999", "", 0},
	} {
		client, _ := connect(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", test.header)
			http.Error(w, test.body, http.StatusTooManyRequests)
		})
		if got, _ := apierrors.SuggestsClientDelay(client.Get(t.Context(), "/", nil)); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}

func TestDialTransportAndWrapperAreHonoured(t *testing.T) {
	_, base := connect(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "%q", r.Header.Get("Authorization")) })
	inner, err := rest.TransportFor(&rest.Config{TLSClientConfig: base.TLSClientConfig})
	testkit.Check(t, err)
	var used atomic.Bool
	noted := func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) { used.Store(true); return next.RoundTrip(r) })
	}
	for name, change := range map[string]func(*rest.Config){
		"WrapTransport": func(c *rest.Config) { c.WrapTransport = noted },
		"Transport":     func(c *rest.Config) { c.Transport, c.CAData = noted(inner), nil },
		"Dial": func(c *rest.Config) {
			c.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				used.Store(true)
				return (&net.Dialer{}).DialContext(ctx, network, address)
			}
		},
	} {
		config, got := rest.CopyConfig(base), ""
		change(config)
		client, err := kube.New(config)
		testkit.Check(t, err)
		if err := client.Get(t.Context(), "/", &got); err != nil || got != "Bearer token" || !used.Swap(false) {
			t.Errorf("%s was not used, or gave %q, %v", name, got, err)
		}
		client.Close()
	}
	base.Transport = inner
	if _, err := kube.New(base); err == nil {
		t.Error("a CA that the given transport would ignore was accepted")
	}
}

func TestReplacedFilesAreFollowed(t *testing.T) {
	t.Parallel()
	begun, finish := make(chan struct{}), make(chan struct{})
	_, config := connect(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "slow" {
			close(begun)
			select {
			case <-finish:
			case <-r.Context().Done():
			}
		}
		fmt.Fprintf(w, "%q", r.TLS.PeerCertificates[0].Subject.CommonName)
	})
	dir, rightCA := t.TempDir(), string(config.CAData)
	write := func(name, content string) string {
		path := filepath.Join(dir, name)
		testkit.Check(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	first, renewed := testkit.SelfSigned(t, "first"), testkit.SelfSigned(t, "renewed")
	config.TLSClientConfig = rest.TLSClientConfig{
		CAFile: write("ca", first.CertPEM), CertFile: write("cert", first.CertPEM), KeyFile: write("key", first.KeyPEM),
	}
	client, err := kube.New(config)
	testkit.Check(t, err)
	defer client.Close()
	if client.Get(t.Context(), "/", nil) == nil {
		t.Fatal("a server of another CA was trusted")
	}
	await := func(want string) {
		t.Helper()
		var got string
		err := wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
			return client.Get(ctx, "/", &got) == nil && got == want, nil
		})
		if err != nil {
			t.Fatalf("the server saw %q, want %q", got, want)
		}
	}
	write("ca", rightCA)
	await("first")
	var slow string
	done := make(chan error, 1)
	go func() { done <- client.Get(t.Context(), "/?slow", &slow) }()
	<-begun
	write("cert", renewed.CertPEM)
	write("key", renewed.KeyPEM)
	await("renewed")
	close(finish)
	if err := <-done; err != nil || slow != "first" {
		t.Errorf("the request in flight gave %q, %v", slow, err)
	}

	config.TLSClientConfig = rest.TLSClientConfig{CertData: []byte(first.CertPEM), KeyData: []byte("junk")}
	if _, err := kube.New(config); err == nil {
		t.Error("a bad key was accepted")
	}
}
