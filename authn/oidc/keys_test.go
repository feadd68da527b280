package oidc

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	jose "github.com/go-jose/go-jose/v4"
)

// keyServer is an issuer with one key, whose ID it takes from published. It is down while that is empty.
type keyServer struct {
	published atomic.Value
	fetches   atomic.Int32
	// held stops its replies.
	held sync.RWMutex
}

// follow returns keys that have been fetched once. In a synctest bubble its
// server's socket stops the clock, so that no fetch takes longer than fetchWait.
func (s *keyServer) follow(t *testing.T) *issuerKeys {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.held.RLock()
		defer s.held.RUnlock()
		switch id, self := s.published.Load().(string), "https://"+r.Host; {
		case id == "":
			w.WriteHeader(http.StatusBadGateway)
		case r.URL.Path == "/keys":
			s.fetches.Add(1)
			_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{KeyID: id, Key: private.Public()}}})
		default:
			_ = json.NewEncoder(w).Encode(map[string]string{"issuer": self, "jwks_uri": self + "/keys"})
		}
	}))
	t.Cleanup(server.Close)
	cas := x509.NewCertPool()
	cas.AddCert(server.Certificate())
	s.published.Store("first")
	keys := newIssuerKeys(Options{Issuer: server.URL, CAs: func() *x509.CertPool { return cas }, KeyTTL: time.Hour}, slog.New(slog.DiscardHandler))
	expectKey(t, keys.after(t.Context(), keys.get()), "first")
	return keys
}

// age does what time would, which the server's socket keeps from passing.
func age(keys *issuerKeys, by time.Duration) *keySet {
	keys.mu.Lock()
	defer keys.mu.Unlock()
	aged := *keys.held
	aged.checked, aged.fetched = aged.checked.Add(-by), aged.fetched.Add(-by)
	keys.held = &aged
	return &aged
}

func expectKey(t *testing.T, set *keySet, id string) {
	t.Helper()
	if len(set.Keys) != 1 || set.Keys[0].KeyID != id {
		t.Errorf("want only the key %q, got %+v", id, set)
	}
}

func TestKeysAreRefreshedOnceAndBehindTheRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var issuer keyServer
		keys := issuer.follow(t)
		issuer.published.Store("second")
		old := age(keys, time.Hour)
		issuer.held.Lock()
		for range 100 {
			expectKey(t, keys.current(), "first")
		}
		fetching := keys.fetching
		issuer.held.Unlock()
		<-fetching
		expectKey(t, keys.after(t.Context(), old), "second")
		if got := issuer.fetches.Load(); got != 2 {
			t.Errorf("%d fetches, want 2", got)
		}
	})
}

func TestKeysOutlastTheIssuerByADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var issuer keyServer
		keys := issuer.follow(t)
		issuer.published.Store("")
		expectKey(t, keys.after(t.Context(), age(keys, 23*time.Hour)), "first")
		if set := keys.after(t.Context(), age(keys, time.Hour)); len(set.Keys) > 0 || set.err == nil {
			t.Errorf("after a day: %+v", set)
		}
		issuer.published.Store("second")
		expectKey(t, keys.after(t.Context(), keys.get()), "second")
	})
}

// A gate that asked only for its callers would accept a withdrawn key once more, however late.
func TestIssuerIsAskedWithNoCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Without https, a fetch fails before it opens a socket.
		keys := newIssuerKeys(Options{Issuer: "http://127.0.0.1:1", KeyTTL: time.Minute}, slog.New(slog.DiscardHandler))
		go keys.follow(t.Context())
		time.Sleep(time.Hour + time.Second)
		if since := time.Since(keys.get().checked); since > time.Minute {
			t.Errorf("last asked %s ago", since)
		}
	})
}

// A request that outlived its connection would hold memory that nothing counts.
func TestCallerWhoLeftDoesNotWaitForTheIssuer(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = silent.Close() }()
	issuer, encode := "https://"+silent.Addr().String(), base64.RawURLEncoding.EncodeToString
	tokens := New(t.Context(), Options{Issuer: issuer, ClientID: "gate", Algorithms: []string{"ES256"}, KeyTTL: time.Hour}, slog.New(slog.DiscardHandler))
	ctx, leave := context.WithCancel(t.Context())
	time.AfterFunc(10*time.Millisecond, leave)
	token := encode([]byte(`{"alg":"ES256"}`)) + "." + encode([]byte(`{"iss":"`+issuer+`"}`)) + ".AAAA"
	if _, ok, err := tokens.AuthenticateToken(ctx, token); ok || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, %v", ok, err)
	}
}
