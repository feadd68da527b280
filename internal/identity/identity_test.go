package identity

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

// The common names of pairA and pairB.
const (
	nameA = "rbacgate:node:cp1.example.com"
	nameB = "system:node:rbacgate:cp1.example.com"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testkit.Check(t, err)
	return string(data)
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	testkit.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func kubeconfig(server, cluster, user string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
clusters:
- {name: c, cluster: {server: %q, %s}}
contexts:
- {name: x, context: {cluster: c, user: u}}
current-context: x
users:
- {name: u, user: {%s}}
`, server, cluster, user)
}

func embedded(t *testing.T, pair string) string {
	data := base64.StdEncoding.EncodeToString([]byte(read(t, pair)))
	return "client-certificate-data: " + data + ", client-key-data: " + data
}

// mirror starts a server that replies with the credential it was shown, and
// returns a folder that holds its ca.crt.
func mirror(t *testing.T) (server *httptest.Server, dir string) {
	server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		shown := r.Header.Get("Authorization")
		if len(r.TLS.PeerCertificates) > 0 {
			shown += r.TLS.PeerCertificates[0].Subject.CommonName
		}
		_ = json.NewEncoder(w).Encode(shown)
	}))
	server.TLS, server.EnableHTTP2 = &tls.Config{ClientAuth: tls.RequestClientCert}, true
	server.StartTLS()
	t.Cleanup(server.Close)
	dir = t.TempDir()
	write(t, dir, "ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	return server, dir
}

type loaded struct {
	*Identity
	t       *testing.T
	poller  *files.Poller
	metrics *prometheus.Registry
	logged  *testkit.Log
}

func load(t *testing.T, options *Options, needs Needs) loaded {
	t.Helper()
	if problems := validate(options, needs); problems != "" {
		t.Fatal(problems)
	}
	logged := &testkit.Log{}
	log, metrics := slog.New(slog.NewTextHandler(io.MultiWriter(t.Output(), logged), nil)), prometheus.NewPedanticRegistry()
	poller := files.NewPoller(time.Hour, log, metrics)
	identity, err := Load(options, needs, poller, log, metrics)
	testkit.Check(t, err)
	return loaded{identity, t, poller, metrics, logged}
}

// expectShown polls the files, and checks what the API server and an upstream are then shown.
func (l loaded) expectShown(want string) {
	l.t.Helper()
	l.poller.Poll()
	for _, k := range l.keepers() {
		k.takeStock()
	}
	var toAPI string
	testkit.Check(l.t, l.Create(l.t.Context(), "/", nil, &toAPI))
	cert, token, err := l.UpstreamCredential()
	testkit.Check(l.t, err)
	toUpstream := "Bearer " + token
	if cert != nil {
		toUpstream = cert.Leaf.Subject.CommonName + token
	}
	if toAPI != want || toUpstream != want {
		l.t.Errorf("the API server is shown %q and an upstream %q, want %q", toAPI, toUpstream, want)
	}
}

// expectSources checks the expiry metric's series, each given as "source usage".
func (l loaded) expectSources(want ...string) {
	l.t.Helper()
	families, err := l.metrics.Gather()
	testkit.Check(l.t, err)
	var got []string
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == "rbacgate_certificate_expiry_timestamp_seconds" {
				got = append(got, series.GetLabel()[0].GetValue()+" "+series.GetLabel()[1].GetValue())
			}
		}
	}
	if !slices.Equal(got, want) {
		l.t.Errorf("series %q, want %q", got, want)
	}
}

func TestSelfSignedCertificateCanBePinned(t *testing.T) {
	t.Parallel()
	l := load(t, &Options{}, Needs{NodeIPs: []netip.Addr{netip.MustParseAddr("::ffff:192.0.2.1"), netip.MustParseAddr("fe80::1%eth0")}})
	leaf, pinned := l.ServingCertificate().Leaf, x509.NewCertPool()
	pinned.AddCert(leaf)
	hosts := []string{"192.0.2.1", "fe80::1", "localhost", "127.0.0.1", "::1"}
	if hostname, _ := os.Hostname(); isDNSName(strings.ToLower(hostname)) {
		hosts = append(hosts, hostname)
	}
	for _, host := range hosts {
		_, err := leaf.Verify(x509.VerifyOptions{Roots: pinned, DNSName: host})
		testkit.Check(t, err)
	}
	if leaf.IsCA || leaf.PublicKeyAlgorithm != x509.ECDSA || l.clusterCA() != nil {
		t.Errorf("CA: %v, key: %v, cluster CA: %v", leaf.IsCA, leaf.PublicKeyAlgorithm, l.clusterCA())
	}
	testkit.Check(t, l.Ready())
	l.expectSources("self-signed serving")
}

func TestCertificateWrittenBeforeItsKey(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	l := load(t, &Options{CertFile: write(t, dir, "crt", read(t, pairA)), KeyFile: write(t, dir, "key", read(t, pairA))}, Needs{})
	for _, step := range [][2]string{{"crt", nameA}, {"key", nameB}} {
		write(t, dir, step[0], read(t, pairB))
		l.poller.Poll()
		if got := l.ServingCertificate().Leaf.Subject.CommonName; got != step[1] {
			t.Errorf("after the new %s: serving %s, want %s", step[0], got, step[1])
		}
	}
	l.expectSources("file serving")
}

func TestKubeconfigIsReloaded(t *testing.T) {
	t.Parallel()
	server, dir := mirror(t)
	save := func(user string) string {
		return write(t, dir, "kubeconfig", kubeconfig(server.URL, "certificate-authority: ca.crt", user))
	}
	l := load(t, &Options{Kubeconfig: save(embedded(t, pairA))}, Needs{API: true})
	l.expectShown(nameA)
	l.expectSources("file client", "self-signed serving")
	ca := l.clusterCA()

	whole := read(t, save(embedded(t, pairB)))
	l.expectShown(nameB)
	cert, _, _ := l.UpstreamCredential()
	withoutUsers, _, _ := strings.Cut(whole, "users:")
	for _, bad := range []string{"", "{", whole[:len(whole)/2], withoutUsers} {
		write(t, dir, "kubeconfig", bad)
		l.expectShown(nameB)
	}
	write(t, dir, "kubeconfig", "\ufeff---\r\n# saved on Windows\r\n"+strings.ReplaceAll(whole, "\n", "\r\n"))
	l.expectShown(nameB)
	if again, _, _ := l.UpstreamCredential(); again != cert || l.clusterCA() != ca {
		t.Error("an unchanged certificate or CA has a new pointer")
	}

	write(t, dir, "pair.pem", read(t, pairA))
	save("client-certificate: pair.pem, client-key: pair.pem")
	l.expectShown(nameA)
	write(t, dir, "pair.pem", read(t, pairB))
	l.expectShown(nameB)

	save("tokenFile: token") // before the file exists
	l.expectShown(nameB)
	write(t, dir, "token", "\ufeffone\r\n")
	l.expectShown("Bearer one")
	write(t, dir, "token", "\n")
	l.expectShown("Bearer one")

	write(t, dir, "ca.crt", read(t, pairA)+read(t, filepath.Join(dir, "ca.crt")))
	write(t, dir, "token", "two")
	l.expectShown("Bearer two")
	if l.clusterCA().Equal(ca) {
		t.Error("the new CA bundle was not loaded")
	}
}

func TestServiceAccountIsReloaded(t *testing.T) {
	server, dir := mirror(t)
	host, port, _ := net.SplitHostPort(server.Listener.Addr().String())
	t.Setenv("KUBERNETES_SERVICE_HOST", host)
	t.Setenv("KUBERNETES_SERVICE_PORT", port)
	options := &Options{}
	options.ServiceAccountDir = dir
	if problems := validate(options, Needs{API: true}); !strings.Contains(problems, "service account is unusable") {
		t.Errorf("with no token: %q", problems)
	}
	write(t, dir, "token", "one")
	l := load(t, options, Needs{API: true})
	l.expectShown("Bearer one")
	write(t, dir, "token", "two")
	l.expectShown("Bearer two")

	// With rotation the same token may only bootstrap.
	options = asNode("", "")
	options.ServiceAccountDir = dir
	l = load(t, options, Needs{API: true})
	var shown string
	api, _, err := l.clientToRequest(certdir.Client)
	testkit.Check(t, err)
	testkit.Check(t, api.Get(t.Context(), "/", &shown))
	if _, token, _ := l.UpstreamCredential(); shown != "Bearer two" || token != "" {
		t.Errorf("bootstraps with %q, and shows an upstream %q", shown, token)
	}
}

func TestBootstrapCredentialOnlyBootstraps(t *testing.T) {
	t.Parallel()
	server, dir := mirror(t)
	certDir := t.TempDir()
	options := asNode(write(t, dir, "bootstrap", kubeconfig(server.URL, "certificate-authority: ca.crt", "token: SECRET")), certDir)
	options.ClientSigner = "example.com/clients"
	l := load(t, options, Needs{API: true})
	_, _, err := l.UpstreamCredential()
	if err == nil || l.Create(t.Context(), "/", nil, nil) == nil || l.Ready() == nil {
		t.Error("the gate acts before it has its certificate")
	}
	write(t, certDir, "client.pem", read(t, pairA))
	l.expectShown(nameA)
	testkit.Check(t, l.Ready())

	testkit.Check(t, os.RemoveAll(dir))
	l.expectShown(nameA)
	load(t, options, Needs{API: true}).expectShown(nameA)
	if strings.Contains(read(t, filepath.Join(certDir, "cluster.kubeconfig")), "SECRET") {
		t.Error("the token was copied into the certificate directory")
	}
}

func TestFormat1DirectoryIsEnough(t *testing.T) {
	t.Parallel()
	options := asNode("/missing", fixtureDir)
	options.RotateServing, options.SANs = true, []string{"192.0.2.1"}
	l := load(t, options, Needs{API: true})
	testkit.Check(t, l.Ready())
	l.expectSources("csr client", "csr serving")
}

func TestBootstrapTokenInAKubeconfigNeverGoesUpstream(t *testing.T) {
	t.Parallel()
	path := write(t, t.TempDir(), "kubeconfig", kubeconfig("https://127.0.0.1:1", "", "token: abcdef.0123456789abcdef"))
	if _, token, err := load(t, &Options{Kubeconfig: path}, Needs{API: true}).UpstreamCredential(); err == nil || token != "" {
		t.Errorf("got the token %q and the error %v", token, err)
	}
}

func TestPlainHTTPHasNoWordOfACertificate(t *testing.T) {
	t.Parallel()
	l := load(t, &Options{}, Needs{Plaintext: true})
	l.expectSources()
	if text := l.logged.String(); text != "" {
		t.Errorf("logged %s", text)
	}
	testkit.Contains(t, load(t, &Options{}, Needs{}).logged.String(), "serving a self-signed certificate")
}

func TestServiceNameNeedsOnlyThePodsAccount(t *testing.T) {
	_, dir := mirror(t)
	t.Setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
	t.Setenv("KUBERNETES_SERVICE_PORT", "1")
	write(t, dir, "token", accountToken("shop"))
	options := &Options{Service: "web", RotateServing: true, ServingSigner: names.OwnSigner, ClientSigner: names.ClientSigner, Lifetime: day, ServiceAccountDir: dir}
	request := load(t, options, Needs{NodeIPs: []netip.Addr{netip.MustParseAddr("192.0.2.1")}}).serving.request
	if got := fmt.Sprint(request.sans.list()); got != "[web.shop.svc web.shop.svc.cluster.local]" {
		t.Errorf("asks for %s", got)
	}
	options.Service = "db-0.db"
	if got := fmt.Sprint(load(t, options, Needs{}).serving.request.sans.list()); got != "[db-0.db.shop.svc db-0.db.shop.svc.cluster.local db.shop.svc db.shop.svc.cluster.local]" {
		t.Errorf("a StatefulSet's pod asks for %s", got)
	}
}

func TestDamagedDirectoryIsMendedOrNamed(t *testing.T) {
	t.Parallel()
	cluster := read(t, anonymousKubeconfig)
	for _, test := range []struct{ file, content, atStart string }{
		{"cluster.kubeconfig", "removed", "cluster.kubeconfig is missing"},
		{"cluster.kubeconfig", "", "cluster.kubeconfig is damaged"},
		{"cluster.kubeconfig", cluster[:len(cluster)/2], "cluster.kubeconfig is damaged"},
		{"cluster.kubeconfig", strings.Repeat("\x00", len(cluster)), "cluster.kubeconfig is damaged"},
		{"cluster.kubeconfig", strings.Replace(cluster, "data: LS0t", "data: AAAA", 1), "cluster.kubeconfig is damaged"},
		{"format", "\x00\x00", ""},
		{"format", "0\n", ""},
		{"format", "\xff\xfe", ""},
	} {
		dir := t.TempDir()
		testkit.Check(t, os.CopyFS(dir, os.DirFS(fixtureDir)))
		options := asNode("/missing", dir)
		running := load(t, options, Needs{API: true})
		if path := write(t, dir, test.file, test.content); test.content == "removed" {
			testkit.Check(t, os.Remove(path))
		}
		if problems := validate(options, Needs{API: true}); !strings.Contains(problems, test.atStart) || test.atStart == "" && problems != "" {
			t.Errorf("%s %.9q: a start gives %q, want %q", test.file, test.content, problems, test.atStart)
		}
		running.poller.Poll()
		testkit.Check(t, load(t, options, Needs{API: true}).Ready())
		if marker := read(t, filepath.Join(dir, "format")); marker != "1\n" {
			t.Errorf("the marker is %q", marker)
		}
	}
}

func TestExpiredFileCertificateIsLoggedOnceWithItsCure(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	expired := testkit.Issue(t, nil, x509.Certificate{NotAfter: time.Now().Add(-time.Second)})
	user := embedded(t, write(t, dir, "pair", expired.CertPEM+expired.KeyPEM))
	l := load(t, &Options{Kubeconfig: write(t, dir, "kubeconfig", kubeconfig("https://127.0.0.1:1", "", user))}, Needs{API: true})
	l.poller.Poll()
	l.poller.Poll()
	if text := l.logged.String(); strings.Count(text, "has expired") != 1 || !strings.Contains(text, "run rbacgate install again") {
		t.Errorf("logged %s", text)
	}
}
