package gate_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

const reloadFast = "--tls-reload-interval=20ms"

// keepRequesting gets url until the test ends, on one HTTP/2 connection and on
// new HTTP/1.1 ones, and fails the test if any reply is not 200. The function
// that it returns waits for a few more rounds.
func keepRequesting(t *testing.T, url string, options gate.ClientOptions) (awaitMore func()) {
	t.Helper()
	options.CA = shared.CA
	kept, fresh := options, options
	kept.HTTP2, fresh.NewConnections = true, true
	clients := []*gate.Client{gate.NewClient(t, kept), gate.NewClient(t, fresh)}

	ctx, cancel := context.WithTimeout(t.Context(), 3*proc.Timeout)
	var rounds atomic.Int64
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			for _, client := range clients {
				if err := client.Check(url, 200); err != nil {
					t.Errorf("in round %d: %v", rounds.Load(), err)
					cancel()
				}
			}
			rounds.Add(1)
		}
	})
	t.Cleanup(func() { cancel(); running.Wait() })
	awaitMore = func() {
		t.Helper()
		target := rounds.Load() + 10
		gate.Eventually(t, func() error {
			if ctx.Err() == nil && rounds.Load() < target {
				return fmt.Errorf("stuck in round %d", rounds.Load())
			}
			return nil
		})
	}
	awaitMore()
	return awaitMore
}

func readerOptions(t *testing.T) gate.ClientOptions {
	return gate.ClientOptions{Token: shared.T(t).Caller("/metrics").Token}
}

// spoil replaces a file with one that cannot be used, and checks that the gate
// carries on and says so once.
func spoil(t *testing.T, s sidecar, awaitMore func(), path string, content []byte) {
	t.Helper()
	count := func() int { return len(s.Lines("keeping the last good version")) }
	before := count()
	must.Succeed(t, pki.WriteFile(path, content))
	gate.Eventually(t, func() error {
		if count() == before {
			return fmt.Errorf("no warning about %s", path)
		}
		return nil
	})
	awaitMore()
	if warnings := count() - before; warnings != 1 {
		t.Errorf("%d warnings about %s, want 1", warnings, path)
	}
}

func awaitServed(t *testing.T, s sidecar, want *pki.Cert) {
	t.Helper()
	client := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, NewConnections: true})
	gate.Eventually(t, func() error {
		if got := client.Expect(s.url+"/healthz", 200).TLS.PeerCertificates[0]; !got.Equal(want.Leaf) {
			return fmt.Errorf("serving serial %s, want %s", got.SerialNumber, want.Leaf.SerialNumber)
		}
		return nil
	})
}

func TestReloadServingCertificate(t *testing.T) {
	t.Parallel()
	first, second := shared.CA.Server(), shared.CA.Server()
	certFile, keyFile := first.Files(t)
	s := serve(t, reloadFast, "--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile)
	awaitMore := keepRequesting(t, s.url+"/metrics", readerOptions(t))

	spoil(t, s, awaitMore, certFile, second.CertPEM[:100])
	spoil(t, s, awaitMore, certFile, second.CertPEM) // written before its key
	awaitServed(t, s, first)
	must.Succeed(t, pki.WriteFile(keyFile, second.KeyPEM))
	awaitServed(t, s, second)
	awaitMore()
}

// The kubelet updates a Secret volume by swapping the link that its files go through.
func TestReloadSecretVolume(t *testing.T) {
	t.Parallel()
	volume := t.TempDir()
	update := func() *pki.Cert {
		cert, version := shared.CA.Server(), t.TempDir()
		must.Succeed(t, cert.Write(filepath.Join(version, "tls.crt"), filepath.Join(version, "tls.key")))
		must.Succeed(t, os.Symlink(version, filepath.Join(volume, "..data_tmp")))
		must.Succeed(t, os.Rename(filepath.Join(volume, "..data_tmp"), filepath.Join(volume, "..data")))
		return cert
	}
	update()
	for _, name := range []string{"tls.crt", "tls.key"} {
		must.Succeed(t, os.Symlink("..data/"+name, filepath.Join(volume, name)))
	}
	s := serve(t, reloadFast, "--tls-cert-file="+volume+"/tls.crt", "--tls-private-key-file="+volume+"/tls.key")
	awaitMore := keepRequesting(t, s.url+"/metrics", readerOptions(t))
	for range 3 {
		awaitServed(t, s, update())
	}
	awaitMore()
}

func TestReloadClientCA(t *testing.T) {
	t.Parallel()
	leaving, staying, coming := pki.NewCA("leaving"), pki.NewCA("staying"), pki.NewCA("coming")
	user, file := grantedUser(t, "/metrics"), pki.TempFile(t, "ca.crt", slices.Concat(leaving.CertPEM, staying.CertPEM))
	s := serve(t, reloadFast, "--client-ca-file="+file)
	url := s.url + "/metrics"
	awaitMore := keepRequesting(t, url, gate.ClientOptions{Cert: staying.Client(user)})
	old, next := withCert(t, leaving.Client(user)), withCert(t, coming.Client(user))

	spoil(t, s, awaitMore, file, nil)
	old.Expect(url, 200)
	next.Expect(url, 401)
	must.Succeed(t, pki.WriteFile(file, slices.Concat(staying.CertPEM, coming.CertPEM)))
	next.Await(url, 200)
	old.Expect(url, 401) // on the connection that was let in before
	awaitMore()
}

// awaitReviewsBy waits until the gate makes its reviews as user.
func awaitReviewsBy(t *testing.T, user string) {
	t.Helper()
	gate.Eventually(t, func() error {
		if _, access := shared.T(t).Reviews(user); access == 0 {
			return fmt.Errorf("no review by %s", user)
		}
		return nil
	})
}

func reviewer(t *testing.T) cluster.Account {
	account := shared.T(t).Caller()
	shared.T(t).Grant(cluster.User(account.User), cluster.CreateReviews())
	return account
}

func TestReloadOwnCredential(t *testing.T) {
	t.Parallel()
	// Each case gives the file that holds an account's credential, and the kubeconfig that leads to that file.
	embedded := func(path string) string { return path }
	for name, test := range map[string]struct {
		content    func(cluster.Account) []byte
		kubeconfig func(path string) string
	}{
		"embedded certificate": {func(a cluster.Account) []byte {
			return shared.KubeconfigFor(cluster.Credential{Cert: shared.CA.Client(a.User)})
		}, embedded},
		"embedded token": {func(a cluster.Account) []byte { return shared.KubeconfigFor(cluster.Credential{Token: a.Token}) }, embedded},
		"token file": {
			func(a cluster.Account) []byte { return []byte(a.Token + "\n") },
			func(path string) string { return shared.T(t).Kubeconfig(cluster.Credential{TokenFile: path}) },
		},
		"certificate file": {
			func(a cluster.Account) []byte { return shared.CA.Client(a.User).PEM() },
			func(path string) string {
				return pki.TempFile(t, "kubeconfig", fmt.Sprintf(`{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: %q, certificate-authority: %q}}],
  users: [{name: u, user: {client-certificate: %[3]q, client-key: %[3]q}}]}`, shared.URL, shared.CAFile, path))
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, second := reviewer(t), reviewer(t)
			file := pki.TempFile(t, "credential", test.content(first))
			s := serve(t, reloadFast, "--authorized-cache-ttl=20ms", "--kubeconfig="+test.kubeconfig(file))
			awaitMore := keepRequesting(t, s.url+"/metrics", readerOptions(t))
			awaitReviewsBy(t, first.User)
			spoil(t, s, awaitMore, file, nil)
			must.Succeed(t, pki.WriteFile(file, test.content(second)))
			awaitReviewsBy(t, second.User)
			awaitMore()
		})
	}
}

// `kubeadm certs renew` and a CA rotation both rewrite the data in a kubeconfig.
func TestReloadKubeconfigOfAPreset(t *testing.T) {
	t.Parallel()
	port, options := proc.FreePort(), servesTLS(pki.NewCA("throwaway").Server())
	options.Address = proc.Loopback(port)
	upstream, first, second := gate.NewUpstream(t, options), reviewer(t).User, reviewer(t).User
	file := shared.T(t).Kubeconfig(cluster.Credential{Cert: shared.CA.Client(first)})
	g, _ := servePresets(t, nil, reloadFast, preset("kube-scheduler", port), "--kubeconfig="+file)
	url := g.URL("kube-scheduler") + "/metrics"
	awaitMore := keepRequesting(t, url, readerOptions(t))
	coming := pki.NewCA("coming")
	next := withCert(t, coming.Client(grantedUser(t, "/metrics")))
	awaitUpstreamUser(t, upstream, first)

	encode := func(data []byte) []byte { return base64.StdEncoding.AppendEncode(nil, data) }
	must.Succeed(t, pki.WriteFile(file, bytes.Replace(shared.KubeconfigFor(cluster.Credential{Cert: shared.CA.Client(second)}),
		encode(shared.CA.CertPEM), encode(slices.Concat(shared.CA.CertPEM, coming.CertPEM)), 1)))
	awaitUpstreamUser(t, upstream, second)
	next.Expect(url, 401) // a CA that verifies the API server is not thereby a client CA
	awaitMore()
}

func awaitUpstreamUser(t *testing.T, upstream *gate.Upstream, want string) {
	t.Helper()
	gate.Eventually(t, func() error {
		if got := upstream.Last().User; got != want {
			return fmt.Errorf("the upstream sees user %q, want %q", got, want)
		}
		return nil
	})
}

func TestReloadUpstreamClientCertificate(t *testing.T) {
	t.Parallel()
	ca := pki.NewCA("upstream")
	certFile, keyFile := ca.Client("first").Files(t)
	s := serveWith(t, servesTLS(ca.Server()), reloadFast, upstreamCAFlag(t, ca), "--upstream-client-cert-file="+certFile, "--upstream-client-key-file="+keyFile)
	awaitMore := keepRequesting(t, s.url+"/metrics", readerOptions(t))
	second := ca.Client("second")
	spoil(t, s, awaitMore, certFile, second.CertPEM)
	awaitUpstreamUser(t, s.upstream, "first")
	must.Succeed(t, pki.WriteFile(keyFile, second.KeyPEM))
	awaitUpstreamUser(t, s.upstream, "second")
	awaitMore()
}

func TestReloadUpstreamCA(t *testing.T) {
	t.Parallel()
	old, next := pki.NewCA("old"), pki.NewCA("next")
	var current atomic.Pointer[tls.Certificate]
	current.Store(new(old.Server().TLS()))
	file := pki.TempFile(t, "ca.crt", old.CertPEM)
	s := serveWith(t, gate.UpstreamOptions{
		TLS: &tls.Config{
			SessionTicketsDisabled: true,
			GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return current.Load(), nil },
		},
		// So that every request verifies the certificate anew.
		Handler: func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") },
	}, reloadFast, "--upstream-ca-file="+file)
	options := readerOptions(t)

	t.Run("rotation", func(t *testing.T) {
		awaitMore := keepRequesting(t, s.url+"/metrics", options)
		spoil(t, s, awaitMore, file, []byte("not PEM"))
		must.Succeed(t, pki.WriteFile(file, slices.Concat(old.CertPEM, next.CertPEM)))
		s.WaitLog("reloaded")
		awaitMore() // a request that began before the reload trusts only the old CA
		current.Store(new(next.Server().TLS()))
		awaitMore()
	})
	must.Succeed(t, pki.WriteFile(file, old.CertPEM))
	withToken(t, options.Token).Await(s.url+"/metrics", 502)
}
