package oidc

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	gooidc "github.com/coreos/go-oidc/v3/oidc"
	jose "github.com/go-jose/go-jose/v4"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// Whatever callers send, the issuer is asked fetchBurst times and then once
	// in each fetchInterval.
	fetchBurst    = 5
	fetchInterval = 2 * time.Second
	// Requests wait for a fetch's first fetchWait. It then goes on without
	// them, so that a slow issuer still gets through.
	fetchWait    = 3 * time.Second
	fetchTimeout = 30 * time.Second

	// With no request to prompt it, the issuer is asked no more often than this.
	idleInterval = 30 * time.Second
	// maxKeyAge is how long keys outlast their issuer, as long as common ID tokens do.
	// With no limit, whoever cut the gate off could use a withdrawn key for good.
	maxKeyAge = 24 * time.Hour

	maxIssuerReply = 1 << 20
	// maxWaiting requests may await a fetch. Anyone can send a token with an unknown key.
	maxWaiting = 4096
)

// issuerKeys follows an issuer's signing keys. It stands in for
// go-oidc's RemoteKeySet, which fetches for every bad signature and otherwise never,
// so that anyone can flood the issuer and a withdrawn key works for good.
type issuerKeys struct {
	issuer  string
	cas     func() *x509.CertPool
	ttl     time.Duration
	log     *slog.Logger
	budget  *rate.Limiter
	waiting atomic.Int32

	mu   sync.Mutex
	held *keySet
	// fetching is set during a fetch, and closes when it is no longer worth waiting for.
	fetching <-chan struct{}
}

// keySet is the last keys that the issuer gave. It is never changed.
type keySet struct {
	jose.JSONWebKeySet
	// checked is when the issuer was last asked, whatever came of it, and fetched when it last answered.
	checked, fetched time.Time
	// err says why there may be newer ones.
	err error
}

func newIssuerKeys(options Options, log *slog.Logger) *issuerKeys {
	return &issuerKeys{
		issuer: options.Issuer, cas: options.CAs, ttl: options.KeyTTL, log: log,
		budget: rate.NewLimiter(rate.Every(fetchInterval), fetchBurst), held: &keySet{},
	}
}

// follow asks at once, so that a wrong URL or CA shows in the log, and then at each
// TTL, so that a gate with no callers does not keep a withdrawn key for the next one.
func (k *issuerKeys) follow(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) { k.refresh(k.get()) }, max(k.ttl, idleInterval))
}

func (k *issuerKeys) get() *keySet {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.held
}

// current never waits. Keys that are past their TTL are refreshed behind the request.
func (k *issuerKeys) current() *keySet {
	held := k.get()
	if held.err != nil || time.Since(held.checked) >= k.ttl {
		k.refresh(held)
	}
	return held
}

// after returns the set that follows old, or old if the budget allows no fetch.
// A caller who has left gets no keys, and does not wait.
func (k *issuerKeys) after(ctx context.Context, old *keySet) *keySet {
	if ctx.Err() != nil {
		return &keySet{err: ctx.Err()}
	}
	fetching := k.refresh(old)
	if fetching == nil {
		return k.get()
	}
	defer k.waiting.Add(-1)
	if k.waiting.Add(1) > maxWaiting {
		return &keySet{err: errors.New("too many requests await the OIDC issuer's keys")}
	}
	select {
	case <-fetching:
	case <-ctx.Done():
		return &keySet{err: ctx.Err()}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.held == old && old.err == nil {
		k.held = old.failed(errors.New("the OIDC issuer did not answer in time"))
	}
	return k.held
}

// refresh joins or starts a fetch, unless old has been replaced already.
func (k *issuerKeys) refresh(old *keySet) <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.held != old {
		return nil
	}
	if k.fetching == nil && k.budget.Allow() {
		waiting, release := context.WithTimeout(context.Background(), fetchWait)
		k.fetching = waiting.Done()
		go func() {
			defer release()
			k.replace(old)
		}()
	}
	return k.fetching
}

func (k *issuerKeys) replace(old *keySet) {
	keys, err := k.fetch()
	next := &keySet{JSONWebKeySet: keys, checked: time.Now(), fetched: time.Now()}
	switch {
	case err != nil:
		// go-oidc's errors quote the issuer's whole reply.
		next = old.failed(fmt.Errorf("cannot get the OIDC issuer's keys: %.300s", err.Error()))
		if old.err == nil {
			k.log.Warn("the OIDC issuer is unavailable", "issuer", k.issuer, "error", next.err)
		}
	case old.err != nil || old.checked.IsZero():
		k.log.Info("got the OIDC issuer's keys", "issuer", k.issuer, "keys", len(keys.Keys))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.held, k.fetching = next, nil
}

// fetch repeats discovery, so that neither a new CA nor a new jwks_uri needs a restart.
func (k *issuerKeys) fetch() (keys jose.JSONWebKeySet, err error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}}
	if k.cas != nil {
		transport.TLSClientConfig.RootCAs = k.cas()
	}
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: issuerTransport{transport}}
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()

	provider, err := gooidc.NewProvider(gooidc.ClientContext(ctx, client), k.issuer)
	if err != nil {
		return keys, err
	}
	var discovered struct {
		URL string `json:"jwks_uri"`
	}
	if err := provider.Claims(&discovered); err != nil {
		return keys, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, discovered.URL, http.NoBody)
	if err != nil {
		return keys, err
	}
	request.Header.Set("Cache-Control", "no-cache")
	response, err := client.Do(request)
	if err != nil {
		return keys, err
	}
	defer func() { _ = response.Body.Close() }()
	return readKeys(response)
}

// readKeys skips the keys that it cannot use, as RFC 7517 asks.
func readKeys(response *http.Response) (keys jose.JSONWebKeySet, err error) {
	var page struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if response.StatusCode != http.StatusOK || json.NewDecoder(response.Body).Decode(&page) != nil || page.Keys == nil {
		return keys, fmt.Errorf("jwks_uri answers %d, with no key set of at most %d MiB", response.StatusCode, maxIssuerReply>>20)
	}
	for _, encoded := range page.Keys {
		var key jose.JSONWebKey
		if json.Unmarshal(encoded, &key) == nil && key.IsPublic() && key.Use != "enc" {
			keys.Keys = append(keys.Keys, key)
		}
	}
	return keys, nil
}

// failed returns what follows s when the issuer gives no answer.
func (s *keySet) failed(err error) *keySet {
	if time.Since(s.fetched) >= maxKeyAge {
		return &keySet{checked: time.Now(), err: err}
	}
	return &keySet{s.JSONWebKeySet, time.Now(), s.fetched, err}
}

func (s *keySet) verify(signed *jose.JSONWebSignature) (payload []byte, ok bool) {
	candidates := s.Keys
	if id := signed.Signatures[0].Header.KeyID; id != "" {
		candidates = s.Key(id)
	}
	for _, key := range candidates {
		if payload, err := signed.Verify(key); err == nil {
			return payload, true
		}
	}
	return nil, false
}

// issuerTransport bounds replies, and keeps jwks_uri and redirects on https.
type issuerTransport struct{ next http.RoundTripper }

func (t issuerTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" {
		return nil, errors.New("not an https URL")
	}
	response, err := t.next.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxIssuerReply)
	}
	return response, err
}
