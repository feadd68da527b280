package gate_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// accepts reports whether the gate completes a handshake at one TLS version, with one of suites.
func accepts(t *testing.T, s sidecar, version uint16, suites ...uint16) bool {
	t.Helper()
	conn, err := tls.Dial("tcp", s.Address("default"), &tls.Config{RootCAs: shared.CA.Pool(), MinVersion: version, MaxVersion: version, CipherSuites: suites})
	if err == nil {
		_ = conn.Close()
		return true
	}
	if !strings.Contains(err.Error(), "remote error") {
		t.Fatalf("the handshake failed, but not by the gate's refusal: %v", err)
	}
	return false
}

func acceptedSuites(t *testing.T, s sidecar) (accepted []string) {
	t.Helper()
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		if slices.Contains(suite.SupportedVersions, tls.VersionTLS12) && accepts(t, s, tls.VersionTLS12, suite.ID) {
			accepted = append(accepted, suite.Name)
		}
	}
	return accepted
}

func TestTLSVersions(t *testing.T) {
	t.Parallel()
	byDefault, only13 := serve(t), serve(t, "--tls-min-version=VersionTLS13")
	for _, version := range []uint16{tls.VersionTLS10, tls.VersionTLS11, tls.VersionTLS12, tls.VersionTLS13} {
		if got := accepts(t, byDefault, version); got != (version >= tls.VersionTLS12) {
			t.Errorf("by default, %s accepted: %t", tls.VersionName(version), got)
		}
		if got := accepts(t, only13, version); got != (version == tls.VersionTLS13) {
			t.Errorf("with --tls-min-version, %s accepted: %t", tls.VersionName(version), got)
		}
	}
}

func TestCipherSuites(t *testing.T) {
	t.Parallel()
	// Only an RSA key makes the suites without forward secrecy possible.
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must.Succeed(t, err)
	certFile, keyFile := shared.CA.Issue(&x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}, key).Files(t)
	const chosen = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
	for name, test := range map[string]struct{ flags, want []string }{
		"ECDSA": {nil, []string{chosen, "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"}},
		"RSA": {
			[]string{"--tls-cert-file=" + certFile, "--tls-private-key-file=" + keyFile},
			[]string{"TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256"},
		},
		"by flag": {[]string{"--tls-cipher-suites=" + chosen}, []string{chosen}},
	} {
		if gate.FIPS() {
			test.want = slices.DeleteFunc(test.want, func(suite string) bool { return strings.Contains(suite, "CHACHA20") })
		}
		if got := acceptedSuites(t, serve(t, test.flags...)); !slices.Equal(got, test.want) {
			t.Errorf("%s: accepted %v, want %v", name, got, test.want)
		}
	}
}

func TestHTTPVersions(t *testing.T) {
	t.Parallel()
	s, token := serve(t), shared.T(t).Caller("/metrics").Token
	for proto, http2 := range map[string]bool{"HTTP/1.1": false, "HTTP/2.0": true} {
		got := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Token: token, HTTP2: http2}).Expect(s.url+"/metrics", 200)
		if got.Proto != proto || got.Body != gate.UpstreamBody {
			t.Errorf("got %s %q, want %s and the upstream's reply", got.Proto, got.Body, proto)
		}
	}

	either := withToken(t, token)
	either.Transport.Protocols.SetHTTP2(true)
	if got := either.Expect(serve(t, "--http2-disable").url+"/metrics", 200).Proto; got != "HTTP/1.1" {
		t.Errorf("with --http2-disable, a client that offers both got %s", got)
	}
}

func TestPlainHTTPIsNotServed(t *testing.T) {
	t.Parallel()
	s := serve(t)
	if got, err := reader(t, "/metrics").Try(http.MethodGet, "http://"+s.Address("default")+"/metrics"); err == nil && got.Status != 400 {
		t.Errorf("got status %d, want 400 or a closed connection", got.Status)
	}
	expectUntouched(t, s.upstream)
}

func TestIPv6(t *testing.T) {
	t.Parallel()
	s := serveWith(t, gate.UpstreamOptions{Address: "[::1]:0"}, "--secure-listen-address=[::1]:0")
	expect.Contains(t, s.url, "https://[::1]:")
	reader(t, "/metrics").Expect(s.url+"/metrics", 200)
	if got := s.upstream.Last().Header.Get("X-Forwarded-For"); got != "::1" {
		t.Errorf("X-Forwarded-For is %q, want ::1", got)
	}
}

func TestSeveralListeners(t *testing.T) {
	t.Parallel()
	first, second, port := gate.NewUpstream(t, gate.UpstreamOptions{}), gate.NewUpstream(t, gate.UpstreamOptions{}), proc.FreePort()
	g := gate.Serve(t, shared, "--node-ip="+nodeIP+",::1", configFile(t, `
- {name: first, address: ":%d", upstream: {url: %q}, routes: [{path: /first}]}
- {name: second, address: "127.0.0.1:0", upstream: {url: %q}, routes: [{path: /second}]}`, port, first.URL, second.URL))
	client := reader(t, "/first", "/second")

	addresses := g.Addresses("first", 2)
	slices.Sort(addresses)
	if want := []string{fmt.Sprint(nodeIP, ":", port), fmt.Sprint("[::1]:", port)}; !slices.Equal(addresses, want) {
		t.Fatalf("an address with no host was bound on %v, want %v", addresses, want)
	}
	for _, address := range addresses {
		client.Expect("https://"+address+"/first", 200)
		client.Expect("https://"+address+"/second", 404)
	}
	client.Expect(g.URL("second")+"/second", 200)
	client.Expect(g.URL("second")+"/first", 404)
	if a, b := len(first.Requests()), len(second.Requests()); a != 2 || b != 1 {
		t.Errorf("the upstreams got %d and %d requests, want 2 and 1", a, b)
	}
	must.Succeed(t, refused(proc.Loopback(port)))
}

// refused returns an error unless nothing listens at address.
func refused(address string) error {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		_ = conn.Close()
		return fmt.Errorf("%s accepts connections", address)
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil
	}
	return err
}

func TestTakenPortIsFatal(t *testing.T) {
	t.Parallel()
	taken := gate.NewUpstream(t, gate.UpstreamOptions{})
	g := gate.Serve(t, shared, "--secure-listen-address="+taken.Address, "--upstream="+gate.NewUpstream(t, gate.UpstreamOptions{}).URL)
	if code := g.Wait(); code == 0 {
		t.Error("exit code 0")
	}
	expect.Contains(t, g.Logs(), taken.Address, "address already in use")
}

func TestSelfSignedFallback(t *testing.T) {
	t.Parallel()
	user := cluster.UniqueName("gate")
	shared.T(t).Grant(cluster.User(user), cluster.CreateReviews())
	port := proc.FreePort()
	g := gate.Start(t, "--secure-listen-address=127.0.0.1:0", "--upstream="+gate.NewUpstream(t, gate.UpstreamOptions{}).URL,
		fmt.Sprint("--proxy-endpoints-port=", port), "--kubeconfig="+shared.T(t).Kubeconfig(cluster.Credential{Cert: shared.CA.Client(user)}))
	url := g.URL("default")
	g.WaitLog("WARN", "self-signed")

	_, err := anonymous(t).Try(http.MethodGet, url+"/healthz")
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
		t.Errorf("a verifying client got %v", err)
	}
	kubelet := likeKubelet(reader(t, "/metrics"))
	if got := kubelet.Expect(url+"/healthz", 200).TLS.PeerCertificates[0].PublicKeyAlgorithm; got != x509.ECDSA {
		t.Errorf("the key is %s, want ECDSA", got)
	}
	own := "https://" + proc.Loopback(port) + "/metrics"
	kubelet.Await(own, 200)
	if kubelet.Metrics(own).Sum("rbacgate_certificate_expiry_timestamp_seconds", "usage=serving", "source=self-signed") == 0 {
		t.Error("no metric says that the certificate is self-signed")
	}
}

// likeKubelet makes a client accept any certificate, as a kubelet's probes do.
func likeKubelet(client *gate.Client) *gate.Client {
	client.Transport.TLSClientConfig.InsecureSkipVerify = true
	return client
}

// slowReply sends "first ", and "second" once release is closed.
func slowReply(release <-chan struct{}) gate.UpstreamOptions {
	return gate.UpstreamOptions{Handler: func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "first ")
		w.(http.Flusher).Flush()
		select {
		case <-release:
			fmt.Fprint(w, "second")
		case <-r.Context().Done():
		}
	}}
}

// beginReply returns the rest of a slowReply, whose first part has streamed through the gate.
func beginReply(t *testing.T, s sidecar, http2 bool) io.Reader {
	t.Helper()
	request := newRequest(t, http.MethodGet, s.url+"/metrics", "")
	request.Header.Set("Authorization", "Bearer "+shared.T(t).Caller("/metrics").Token)
	response, err := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, HTTP2: http2}).HTTP.Do(request)
	must.Succeed(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	first := make([]byte, len("first "))
	if _, err := io.ReadFull(response.Body, first); err != nil || string(first) != "first " {
		t.Fatalf("the reply began %q, %v", first, err)
	}
	return response.Body
}

func TestShutdownFinishesRequests(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		release := make(chan struct{})
		s := serveWith(t, slowReply(release), "--shutdown-timeout=10m", fmt.Sprint("--secure-listen-address=", proc.Loopback(proc.FreePort())))
		replies := []io.Reader{beginReply(t, s, false), beginReply(t, s, true)}
		anonymous(t).Expect(s.url+"/metrics", 401) // an idle connection must not hold the gate up

		s.Signal(signal)
		gate.Eventually(t, func() error { return refused(s.Address("default")) })
		close(release)
		for _, reply := range replies {
			if rest, err := io.ReadAll(reply); err != nil || string(rest) != "second" {
				t.Errorf("after %s, the reply ended %q, %v", signal, rest, err)
			}
		}
		if code := s.Wait(); code != 0 {
			t.Errorf("after %s, exit code %d", signal, code)
		}
	}
}

func TestShutdownHasADeadline(t *testing.T) {
	t.Parallel()
	s := serveWith(t, slowReply(nil), "--shutdown-timeout=200ms")
	replies := []io.Reader{beginReply(t, s, false), beginReply(t, s, true)}
	s.Stop()
	for _, reply := range replies {
		if _, err := io.ReadAll(reply); err == nil {
			t.Error("a reply that was cut off looks whole")
		}
	}
}
