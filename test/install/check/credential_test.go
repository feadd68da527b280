package check_test

import (
	"bytes"
	"crypto/tls"
	"net/http"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// recorder is a TLS server that asks for a client certificate and records what it is sent.
func recorder(t *testing.T, cert *pki.Cert, handler http.HandlerFunc) *gate.Upstream {
	t.Helper()
	return gate.NewUpstream(t, gate.UpstreamOptions{
		Handler: handler, TLS: &tls.Config{Certificates: []tls.Certificate{cert.TLS()}, ClientAuth: tls.RequestClientCert},
	})
}

func likeAGate(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set(names.StageHeader, "authentication")
	w.WriteHeader(http.StatusUnauthorized)
}

func expectNoCredential(t *testing.T, server *gate.Upstream, requests int) {
	t.Helper()
	if got := len(server.Requests()); got != requests {
		t.Errorf("the server got %d requests, want %d", got, requests)
	}
	for _, request := range server.Requests() {
		if request.User != "" || request.Header.Get("Authorization") != "" {
			t.Errorf("the server got a credential: certificate %q, or a token", request.User)
		}
	}
}

func TestUntrustedServerGetsNothing(t *testing.T) {
	t.Parallel()
	scraper := shared.T(t).Caller()
	lax := pki.TempFile(t, "kubeconfig", bytes.Replace(shared.KubeconfigFor(cluster.Credential{Cert: shared.CA.Client("lax")}),
		[]byte(`"certificate-authority-data"`), []byte(`"insecure-skip-tls-verify": true, "unused"`), 1))
	for _, cert := range []*pki.Cert{pki.NewCA("kubernetes").Server(), shared.CA.Server("elsewhere.example")} {
		server := recorder(t, cert, likeAGate)
		check(t, server.URL).expect(t, failsTrust)
		check(t, server.URL, as(scraper)).expect(t, failsTrust)
		check(t, server.URL, "--kubeconfig="+lax).expect(t, failsTrust, "the system's CAs")
		expectNoCredential(t, server, 0)
	}
}

func TestKubeconfigsTokenGoesToNoGate(t *testing.T) {
	t.Parallel()
	h := shared.T(t)
	token, server := h.Caller("/metrics").Token, recorder(t, shared.CA.Server(), likeAGate)
	check(t, server.URL, "--kubeconfig="+h.Kubeconfig(cluster.Credential{Token: token})).
		expect(t, failsAuthentication, "never sent to a gate", "--service-account=")
	expectNoCredential(t, server, 1)

	check(t, server.URL, "--kubeconfig="+h.Kubeconfig(cluster.Credential{Token: token, Cert: shared.CA.Client("both")})).expect(t, failsAuthentication)
	if last := server.Last(); last.User != "both" || last.Header.Get("Authorization") != "" {
		t.Errorf("the server got certificate %q, and maybe a token; want only the certificate", last.User)
	}
}

func TestServerThatIsNoGateGetsNoCredential(t *testing.T) {
	t.Parallel()
	server := recorder(t, shared.CA.Server(), func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	check(t, server.URL, as(shared.T(t).Caller())).expect(t, failsAuthentication, "not a gate")
	expectNoCredential(t, server, 1)
	check(t, shared.URL).expect(t, failsAuthentication, "not a gate")
}

func TestRedirectIsNotFollowed(t *testing.T) {
	t.Parallel()
	elsewhere, scraper := recorder(t, shared.CA.Server(), nil), shared.T(t).Caller("/metrics")
	url := serve(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, elsewhere.URL, http.StatusFound) })
	if o := check(t, url, as(scraper)).expect(t, failsUpstream, "302"); strings.Contains(o.Stdout+o.Stderr, "eyJ") {
		t.Error("a token was printed")
	}
	expectNoCredential(t, elsewhere, 0)
}

func TestGateCannotChooseWhatIsGranted(t *testing.T) {
	t.Parallel()
	scraper := shared.T(t).Caller()
	server := recorder(t, shared.CA.Server(), func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" {
			likeAGate(w, r)
			return
		}
		w.Header().Set(names.StageHeader, "authorization")
		http.Error(w, `forbidden: user "other" cannot get path "/logs"`, http.StatusForbidden)
	})
	o := check(t, server.URL, as(scraper)).expect(t, failsAuthorization, "--clusterrole=ROLE --serviceaccount=default:"+scraper.Name)
	if commands := command.FindAllString(o.Stdout, -1); len(commands) != 1 {
		t.Errorf("want only a binding with placeholders, got %q", commands)
	}
}
