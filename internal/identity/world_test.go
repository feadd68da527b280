package identity

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/kube"
)

type conditions = []certificatesv1.CertificateSigningRequestCondition

const day = 24 * time.Hour

// world is a keeper and a fake CSR API on synctest's clock. It is for what
// takes days, and for answers that no real signer gives. test/certificates has
// the real API server.
type world struct {
	t       *testing.T
	request request
	dir     string
	ca      *x509.CertPool

	gate   *Identity
	keeper *keeper
	stop   func()

	mu     sync.Mutex
	signer tls.Certificate
	// decide answers each new request. It signs, unless a test replaces it.
	decide func(*csr)
	// intercept, if it returns a reply, answers in the API's place.
	intercept func(*http.Request) *http.Response
	requests  []*csr
	calls     int
	log       bytes.Buffer
}

func simulate(t *testing.T, usage certdir.Usage, test func(*testing.T, *world)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, dir: t.TempDir(), stop: func() {}}
		w.request = request{usage: usage, node: "cp1.example.com", signer: "kubernetes.io/kube-apiserver-client", lifetime: 30 * day}
		if usage == certdir.Serving {
			w.request.signer, w.request.sans.ips = "kubernetes.io/kubelet-serving", []net.IP{net.IPv4(192, 0, 2, 1)}
		}
		w.ca = w.newSigner()
		w.decide = w.signing(nil)
		defer func() { w.stop() }()
		test(t, w)
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

// newSigner replaces the signing CA, and returns a pool that trusts it.
func (w *world) newSigner() *x509.CertPool {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := newKey()
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "ca"}, NotAfter: time.Now().Add(3650 * day), IsCA: true, BasicConstraintsValid: true}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	w.signer = tls.Certificate{Leaf: must(x509.ParseCertificate(der)), PrivateKey: key}
	pool := x509.NewCertPool()
	pool.AddCert(w.signer.Leaf)
	return pool
}

// signing signs as the built-in signers do, after edit if there is one.
func (w *world) signing(edit func(*x509.Certificate)) func(*csr) {
	return func(s *csr) {
		block, _ := pem.Decode(s.Spec.Request)
		asked := must(x509.ParseCertificateRequest(block.Bytes))
		leaf, _ := w.request.leaf()
		template := &x509.Certificate{
			Subject: asked.Subject, IPAddresses: asked.IPAddresses, DNSNames: asked.DNSNames, PublicKey: asked.PublicKey,
			ExtKeyUsage: []x509.ExtKeyUsage{leaf.Usage},
			NotBefore:   time.Now().Add(-5 * time.Minute),
			NotAfter:    time.Now().Add(time.Duration(*s.Spec.ExpirationSeconds) * time.Second),
		}
		if edit != nil {
			edit(template)
		}
		der := must(x509.CreateCertificate(rand.Reader, template, w.signer.Leaf, template.PublicKey, w.signer.PrivateKey))
		s.Status.Conditions = conditions{{Type: "Approved"}}
		s.Status.Certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
}

func leavePending(*csr) {}

// store writes a certificate into the directory, as `install` does.
func (w *world) store(edit func(*x509.Certificate)) *x509.Certificate {
	key := newKey()
	request := must(w.request.withKey(key)).object
	w.locked(func() { w.signing(edit)(request) })
	block, _ := pem.Decode(request.Status.Certificate)
	if err := certdir.Open(w.dir, nil).Save(w.request.usage, &tls.Certificate{Certificate: [][]byte{block.Bytes}, PrivateKey: key}); err != nil {
		w.t.Fatal(err)
	}
	return must(x509.ParseCertificate(block.Bytes))
}

func (w *world) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// start starts a keeper on the directory, after stopping the last one.
func (w *world) start() {
	w.stop()
	w.gate = &Identity{options: &Options{CertDir: w.dir}, log: slog.New(slog.NewTextHandler(w, nil)), connect: w.connect}
	w.keeper = newKeeper(w.gate, w.request, newRequestCounter())
	if w.request.usage == certdir.Client {
		w.gate.client = w.keeper
	} else {
		w.gate.serving = w.keeper
	}
	w.trust(w.ca)
	w.keeper.takeStock()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { w.gate.Run(ctx) })
	w.stop = func() { cancel(); running.Wait() }
	synctest.Wait()
}

func (w *world) connect(credentials) (*kube.Client, error) {
	return kube.New(&rest.Config{Host: "http://fake.invalid", WrapTransport: func(http.RoundTripper) http.RoundTripper { return w }})
}

// trust does what a new kubeconfig with that CA would.
func (w *world) trust(ca *x509.CertPool) {
	w.ca = ca
	w.gate.access.Store(&access{credentials: credentials{user: &user{}}, ca: ca, api: must(w.connect(credentials{}))})
	w.gate.wake()
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) poll() {
	w.gate.wake()
	synctest.Wait()
}

func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func reply(status int, body any) *http.Response {
	return &http.Response{StatusCode: status, Body: io.NopCloser(bytes.NewReader(must(json.Marshal(body))))}
}

func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls++
	if w.intercept != nil {
		if response := w.intercept(r); response != nil {
			return response, nil
		}
	}
	if r.Method == http.MethodPost {
		created := &csr{}
		err := json.NewDecoder(r.Body).Decode(created)
		w.requests = append(w.requests, created)
		defer w.decide(created)
		return reply(http.StatusCreated, created), err
	}
	for _, request := range w.requests {
		switch {
		case request.Name == path.Base(r.URL.Path):
			return reply(http.StatusOK, request), nil
		case "metadata.name="+request.Name == r.FormValue("fieldSelector"):
			events, writer := io.Pipe()
			timeout := time.Duration(must(strconv.Atoi(r.FormValue("timeoutSeconds")))) * time.Second
			go w.watch(r.Context(), writer, request, timeout)
			return &http.Response{StatusCode: http.StatusOK, Body: events}, nil
		}
	}
	return reply(http.StatusNotFound, nil), nil
}

func (w *world) watch(ctx context.Context, events io.WriteCloser, request *csr, timeout time.Duration) {
	defer func() { _ = events.Close() }()
	for end := time.Now().Add(timeout); time.Now().Before(end); {
		var event []byte
		w.locked(func() { event = must(json.Marshal(map[string]any{"type": "MODIFIED", "object": request})) })
		_, _ = events.Write(event)
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(time.Minute, time.Until(end))):
		}
	}
}

func (w *world) expectRequests(least, most int) {
	w.t.Helper()
	w.locked(func() {
		if got := len(w.requests); got < least || got > most {
			w.t.Errorf("%d requests, want %d to %d\n%.3000s", got, least, most, &w.log)
		}
	})
}

func (w *world) expectCalls(least, most int) {
	w.t.Helper()
	w.locked(func() {
		if w.calls < least || w.calls > most {
			w.t.Errorf("%d API calls, want %d to %d", w.calls, least, most)
		}
	})
}

func (w *world) expectLog(text string) {
	w.t.Helper()
	w.locked(func() {
		if !strings.Contains(w.log.String(), text) {
			w.t.Errorf("the log lacks %q:\n%.3000s", text, &w.log)
		}
	})
}

// expectGood returns the certificate in use.
func (w *world) expectGood() *x509.Certificate {
	w.t.Helper()
	if err := w.keeper.certificate().problem(); err != nil {
		w.t.Fatal(err)
	}
	return w.keeper.certificate().pair.Leaf
}

func (w *world) expectInUse(want *x509.Certificate) {
	w.t.Helper()
	if current := w.keeper.certificate(); current == nil || !current.pair.Leaf.Equal(want) {
		w.t.Error("another certificate is in use")
	}
}
