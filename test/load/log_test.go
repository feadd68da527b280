package load

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/traffic"
)

// sendRaw sends text on a new connection, and waits for whatever comes of it.
func (g *target) sendRaw(protocol, text string) {
	conn := g.connect(floodAddress, protocol)
	_, _ = io.WriteString(conn, text)
	_ = conn.CloseWrite()
	_, _ = io.Copy(io.Discard, conn)
}

func TestNoSecretIsLogged(t *testing.T) {
	t.Parallel()
	h := shared.T(t)
	self, denied, junk := h.Caller(), h.Caller(), rand.Text()
	revoke := h.Grant(cluster.User(self.User), cluster.CreateReviews())
	kubeconfig := h.Kubeconfig(cluster.Credential{Token: self.Token})
	serving := shared.CA.Server()
	certFile, keyFile := serving.Files(t)
	g := start(t, shared, nil, shortCaches("-v=100", "--kubeconfig="+kubeconfig, "--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile,
		"--tls-reload-interval=50ms", "--upstream-credential=self", "--allow-paths=/metrics")...)
	allowed := g.knownCaller(gate.ClientOptions{})

	tokens := []string{g.caller.Token, denied.Token, junk}
	for _, token := range tokens {
		client := g.client(otherAddress, gate.ClientOptions{Token: token})
		client.Get(g.url+"?access_token="+token, "Cookie", "token="+token)
		client.Get(g.url, "Connection", "Upgrade", "Upgrade", "websocket",
			"Sec-Websocket-Protocol", "base64url.bearer.authorization.k8s.io."+base64.RawURLEncoding.EncodeToString([]byte(token)))
		// Go's own complaints about these quote them.
		g.sendRaw("http/1.1", traffic.Get("/metrics", token+"\x01"))
		g.sendRaw("http/1.1", "GET /metrics HTTP/1.1\r\nAuthorization Bearer "+token+"\r\n\r\n")
		g.sendRaw("http/1.1", traffic.Get("https://user:"+token+"@gate/missing", token))
		g.sendRaw("h2", traffic.Frames(func(f *traffic.Framer) { f.Request("/metrics", "authorization", "Bearer "+token+"\n") }))
	}
	g.upstream.Close()
	allowed.Await(g.url+"?token="+g.caller.Token, http.StatusBadGateway)
	revoke()
	g.await(allowed, http.StatusServiceUnavailable)

	// A parser may quote the file that it fails on.
	for file, content := range map[string]string{
		kubeconfig: "users: [{user: {token: [" + self.Token + "]}}]",
		certFile:   string(serving.KeyPEM),
	} {
		must.Succeed(t, pki.WriteFile(file, []byte(content)))
		g.WaitLog("level=WARN", file)
	}
	g.Stop()

	secrets := append(slices.Clone(tokens), self.Token, strings.Split(string(serving.KeyPEM), "\n")[1])
	for i, secret := range secrets {
		for _, form := range []string{secret, base64.RawURLEncoding.EncodeToString([]byte(secret))} {
			if lines := g.Lines(form[len(form)-20:]); len(lines) > 0 {
				t.Errorf("secret %d is in the log: %s", i, lines[0])
			}
		}
	}
	for _, status := range []int{200, 401, 403, 404, 502, 503} {
		if len(g.Lines(fmt.Sprint("status=", status))) == 0 {
			t.Errorf("no record of a %d", status)
		}
	}
}

func TestCallersTextStaysText(t *testing.T) {
	t.Parallel()
	const forgery = "x\"}\r\nforged: 1\n\x1b[2J\u2028{\"level\":\"forged\"}"
	for _, format := range []string{"text", "json"} {
		g := start(t, shared, nil, "-v=10", "--log-format="+format, "--auth-header-fields-enabled")
		shared.T(t).Grant(cluster.Group(g.User), cluster.GetPaths("/metrics"))
		g.knownCaller(gate.ClientOptions{})
		for _, cert := range []*pki.Cert{
			shared.CA.Client(forgery, g.User), shared.CA.Client(forgery), shared.CA.Client("user", g.User, forgery), pki.NewCA(forgery).Client(forgery),
		} {
			client := g.client(floodAddress, gate.ClientOptions{Cert: cert})
			for _, path := range []string{"", "/" + url.PathEscape(forgery), `/forged%22%20level=forged`} {
				response := client.Get(g.url + path)
				if response.Status == http.StatusOK || response.Header.Get("Forged") != "" || strings.Count(response.Body, "\n") != 1 {
					t.Errorf("status %d, headers %v, body %q", response.Status, response.Header, response.Body)
				}
			}
			client.Do("forged", g.url)
		}
		g.sendRaw("h2", traffic.Frames(func(f *traffic.Framer) { f.Request("/metrics", "forged", forgery) }))
		if seen := g.upstream.Requests(); len(seen) != 1 {
			t.Errorf("the upstream saw %v", seen)
		}
		g.metrics()
		if page := g.monitor.Get(g.ownURL).Body; strings.Contains(page, "forged") {
			t.Errorf("a caller's text is in the metrics:\n%s", page)
		}

		g.Stop()
		if len(g.Lines("forged")) < 12 {
			t.Error("the requests were not logged")
		}
		for _, line := range g.Lines() {
			var record struct{ Time, Level string }
			wellFormed := strings.HasPrefix(line, "time=") && !strings.Contains(line, `d" level=forged`)
			if format == "json" {
				wellFormed = json.Unmarshal([]byte(line), &record) == nil && record.Time != "" && record.Level != "forged"
			}
			if !wellFormed || strings.ContainsAny(line, "\r\x1b\u2028") {
				t.Errorf("forged line %q", line)
			}
		}
	}
}
