package scraper

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// publish makes a namespace whose ConfigMap lists certificates, as a signer's would.
func publish(t *testing.T, listed ...*pki.Cert) (namespace string) {
	t.Helper()
	var list []byte
	for _, cert := range listed {
		list = append(list, cert.CertPEM...)
	}
	namespace = cluster.UniqueName("signer")
	must.Succeed(t, shared.Client.Create(t.Context(), "/api/v1/namespaces", object{"metadata": object{"name": namespace}}, nil))
	must.Succeed(t, shared.Client.Create(t.Context(), "/api/v1/namespaces/"+namespace+"/configmaps",
		object{"metadata": object{"name": names.CA}, "data": object{names.Scrapers: string(list)}}, nil))
	return namespace
}

// follow starts a gate that may read the ConfigMaps of that name in every namespace, and waits for its list.
func follow(t *testing.T, namespace string, args ...string) *gate.Gate {
	t.Helper()
	user, flags := gate.Credentials(t, shared)
	shared.T(t).Grant(cluster.User(user), cluster.WatchClientCA(), rbacv1.PolicyRule{
		Verbs: []string{"list", "watch"}, APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{names.CA},
	})
	g := gate.Start(t, append(append(flags, "--signer-namespace="+namespace), args...)...)
	g.User = user
	g.WaitLog("loaded the list")
	return g
}

// followBefore is follow for a preset on a port where handler answers. It returns the preset's URL too.
func followBefore(t *testing.T, namespace string, handler http.HandlerFunc, args ...string) (*gate.Gate, string) {
	t.Helper()
	port := proc.FreePort()
	gate.NewUpstream(t, gate.UpstreamOptions{Address: proc.Loopback(port), Handler: handler})
	g := follow(t, namespace, append(args, "--preset=local:"+strconv.Itoa(port), "--node-ip=127.0.0.2")...)
	g.WaitLog("loaded the API server's client CA")
	return g, g.URL("local-" + strconv.Itoa(port))
}

func showing(t *testing.T, cert *pki.Cert) *gate.Client {
	return gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Cert: cert})
}

func TestListedCertificateCostsNoAPICall(t *testing.T) {
	t.Parallel()
	cert := selfSigned(-time.Hour, time.Hour)
	g, url := followBefore(t, publish(t, cert), nil, "--proxy-endpoints-port="+strconv.Itoa(proc.FreePort()), "--authorized-cache-ttl=0")
	client := showing(t, cert)
	expect.Equal(t, "the page", client.Expect(url+"/metrics", http.StatusOK).Body, gate.UpstreamBody)
	client.Expect(url+"/metrics/rbacgate", http.StatusOK)
	expect.Equal(t, "the watch's metric", client.Metrics(g.URL("proxy-endpoints")+"/metrics").Sum("rbacgate_signer_watch_up"), 1)
	client.Expect(url+"/debug/pprof/", http.StatusNotFound)
	gate.Eventually(t, func() error {
		if requests := fmt.Sprint(shared.T(t).Requests(g.User)); requests != "map[list configmaps:1 watch configmaps:2]" {
			return errors.New("the gate's requests are " + requests)
		}
		return nil
	})
}

func TestScrapersNameAloneIsReviewed(t *testing.T) {
	t.Parallel()
	// The chart may have bound the name, but to no path of this preset.
	_, port, _ := net.SplitHostPort(gate.NewUpstream(t, gate.UpstreamOptions{}).Address)
	listed, expired, elsewhere := selfSigned(-time.Hour, time.Hour), selfSigned(-time.Hour, -time.Minute), selfSigned(-time.Hour, time.Hour)
	publish(t, elsewhere)
	g := follow(t, publish(t, listed, expired), "--preset=local:"+port, "--node-ip=127.0.0.2", "--authorize-presets-by=component")
	g.WaitLog("loaded the API server's client CA")
	url := g.URL("local-"+port) + "/metrics"

	showing(t, listed).Expect(url, http.StatusOK)
	for _, namesake := range []gate.ClientOptions{{CA: shared.CA, Cert: shared.CA.Client(names.ScraperUser)}, {CA: shared.CA, Token: namesakeToken}} {
		expect.Contains(t, gate.NewClient(t, namesake).Expect(url, http.StatusForbidden).Body, names.ScraperUser)
	}
	showing(t, expired).Expect(url, http.StatusUnauthorized)
	showing(t, elsewhere).Expect(url, http.StatusUnauthorized)
}

func TestRBACDecidesForTheScraperOnOtherRoutes(t *testing.T) {
	t.Parallel()
	h, cert, upstream := shared.T(t), selfSigned(-time.Hour, time.Hour), gate.NewUpstream(t, gate.UpstreamOptions{})
	h.Grant(cluster.User(names.ScraperUser), cluster.GetPaths("/for-the-scraper"))
	h.Grant(cluster.Group("system:authenticated"), cluster.GetPaths("/for-everyone"))
	g := follow(t, publish(t, cert), "--secure-listen-address=127.0.0.1:0", "--upstream="+upstream.URL, "--auth-header-fields-enabled")
	client, url := showing(t, cert), g.URL("default")

	client.Expect(url+"/for-everyone", http.StatusForbidden)
	client.Expect(url+"/for-the-scraper", http.StatusOK)
	expect.Equal(t, "the user", upstream.Last().Header.Get("X-Remote-User"), names.ScraperUser)
	expect.Equal(t, "the groups", upstream.Last().Header.Get("X-Remote-Groups"), "")
	if tokens, access := h.Reviews(g.User); tokens != 0 || access != 2 {
		t.Errorf("%d TokenReviews and %d SubjectAccessReviews, want one of the second for each path", tokens, access)
	}
}

func TestGateThatMayNotWatchSaysSoAndServesTokens(t *testing.T) {
	t.Parallel()
	cert := selfSigned(-time.Hour, time.Hour)
	g := gate.Serve(t, shared, "--signer-namespace="+publish(t, cert), "--proxy-endpoints-port="+strconv.Itoa(proc.FreePort()),
		"--secure-listen-address=127.0.0.1:0", "--upstream="+gate.NewUpstream(t, gate.UpstreamOptions{}).URL)
	g.WaitLog("cannot watch the signer's ConfigMap", "fix=")
	url := g.URL("proxy-endpoints")
	showing(t, cert).Expect(url+"/metrics", http.StatusUnauthorized)
	client := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Token: shared.T(t).Caller("/metrics").Token})
	client.Expect(url+"/readyz", http.StatusOK)
	expect.Contains(t, client.Expect(url+"/metrics", http.StatusOK).Body, "\nrbacgate_signer_watch_up 0\n")
}

func TestRevocationReachesOpenConnectionsAndStreams(t *testing.T) {
	t.Parallel()
	for name, revoke := range map[string]func(*testing.T, string){
		"emptied": func(t *testing.T, path string) { setData(t, path, object{names.Scrapers: ""}) },
		"deleted": func(t *testing.T, path string) { must.Succeed(t, shared.Client.Delete(t.Context(), path)) },
	} {
		for _, http2 := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, HTTP2 %t", name, http2), func(t *testing.T) {
				t.Parallel()
				cert := selfSigned(-time.Hour, time.Hour)
				namespace := publish(t, cert)
				_, url := followBefore(t, namespace, func(w http.ResponseWriter, r *http.Request) {
					_, _ = io.WriteString(w, gate.UpstreamBody)
					if r.Header.Get("Accept") == "text/event-stream" {
						w.(http.Flusher).Flush()
						<-r.Context().Done()
					}
				})
				url += "/metrics"
				options := gate.ClientOptions{CA: shared.CA, Cert: cert, HTTP2: http2}
				client, stream := gate.NewClient(t, options), openStream(t, gate.NewClient(t, options), url)
				dials := countDials(client)
				client.Expect(url, http.StatusOK)

				revoke(t, configMapPath(namespace))
				if _, err := io.ReadAll(stream); err == nil || errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("the stream was not broken off: %v", err)
				}
				client.Expect(url, http.StatusUnauthorized)
				expect.Equal(t, "connections up to the first 401", dials.Load(), 1)
				token := "Bearer " + shared.T(t).Caller("/metrics").Token
				client.Expect(url, http.StatusOK, "Authorization", token)
				client.Expect(url, http.StatusOK, "Authorization", token)
				expect.Equal(t, "connections after it, with a good token", dials.Load(), 2)
			})
		}
	}
}

// openStream returns the rest of a reply whose first line has come.
func openStream(t *testing.T, client *gate.Client, url string) io.Reader {
	t.Helper()
	request, err := http.NewRequest(http.MethodGet, url, http.NoBody)
	must.Succeed(t, err)
	request.Header.Set("Accept", "text/event-stream")
	response, err := client.HTTP.Do(request)
	must.Succeed(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	rest := bufio.NewReader(response.Body)
	if line, err := rest.ReadString('\n'); line != gate.UpstreamBody {
		t.Fatalf("the stream begins with %q and %v", line, err)
	}
	return rest
}

func countDials(client *gate.Client) *atomic.Int32 {
	var dials atomic.Int32
	client.Transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return &dials
}
