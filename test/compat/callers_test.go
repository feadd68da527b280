package compat

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/apis/asn1"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

func TestLargeHeadersAndQueriesAreServed(t *testing.T) {
	t.Parallel()
	r, token, large := ours.start(t), shared.T(t).Caller("/x").Token, strings.Repeat("x", 40<<10)
	for _, http2 := range []bool{false, true} {
		c := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Token: token, HTTP2: http2})
		c.Expect(r.url+"/x", http.StatusOK, "Cookie", "session="+large)
		expect.Equal(t, "cookie", r.upstream.Last().Header.Get("Cookie") == "session="+large, true)
		c.Expect(r.url+"/x?query="+large, http.StatusOK)
		expect.Equal(t, "query", r.upstream.Last().URI == "/x?query="+large, true)

		// A login proxy splits its session, since browsers limit a cookie to 4 KB.
		cookies := slices.Repeat([]string{"part=" + large[:4<<10]}, 10)
		c.Expect(r.url+"/x", http.StatusOK, "Cookie", strings.Join(cookies, "; "))
		expect.Equal(t, "cookies", strings.Count(r.upstream.Last().Header.Get("Cookie"), "part="), 10)
	}
}

func TestFortyNamespacesInOneRequest(t *testing.T) {
	t.Parallel()
	var namespaces []string
	for i := range 40 {
		namespaces = append(namespaces, fmt.Sprint("team-", i))
	}
	r, c := ours.start(t, configFlag(t, tenancy)), client(t, tenant(t, namespaces...).Token)
	target := "/api/v1/query?" + url.Values{"namespace": namespaces}.Encode()
	c.Expect(r.url+target, http.StatusOK)
	expect.Equal(t, "URI", r.upstream.Last().URI, target)
	c.Expect(r.url+target+"&namespace=team-40", http.StatusForbidden)
}

func TestAmbiguousPathNeedsTheOnePermission(t *testing.T) {
	t.Parallel()
	r := ours.start(t, configFlag(t, "authorization: {resourceAttributes: {resource: pods}}"), "--ignore-paths=/-/healthy")
	allowed, denied := "Authorization: Bearer "+account(t, anyPods()).Token, "Authorization: Bearer "+shared.T(t).Caller().Token
	expect.Equal(t, "the open path", r.raw(t, "GET /-/healthy"), http.StatusOK)
	// All but the first decode to the open path or a probe, and must not be open.
	for _, path := range []string{"/api/v1/label/a%2Fb/values", "/-%2Fhealthy", "/-/h%65althy", "/h%65althz"} {
		expect.Equal(t, path+" with no credential", r.raw(t, "GET "+path), http.StatusUnauthorized)
		expect.Equal(t, path+" with no permission", r.raw(t, "GET "+path, denied), http.StatusForbidden)
		expect.Equal(t, path, r.raw(t, "GET "+path, allowed), http.StatusOK)
		expect.Equal(t, "URI", r.upstream.Last().URI, path)
	}
	expect.Equal(t, "a dot segment", r.raw(t, "GET /-/healthy/%2e%2e/reload", allowed), http.StatusBadRequest)
}

func TestPassHeaders(t *testing.T) {
	t.Parallel()
	const name = "X-Forwarded-Access-Token"
	caller := shared.T(t).Caller("/x")
	for flag, want := range map[string]string{"--pass-headers=": "", "--pass-headers=x-forwarded-access-token,X-Forwarded-User": "for-the-app"} {
		r := ours.start(t, flag, "--auth-header-fields-enabled")
		client(t, caller.Token).Expect(r.url+"/x", http.StatusOK, name, "for-the-app", "X-Remote-User", "forged", "Impersonate-User", "forged")
		expect.Equal(t, flag, r.upstream.Last().Header.Get(name), want)
		expect.Equal(t, "user", r.upstream.Last().Header.Get("X-Remote-User"), caller.User)
		expectNeverSeen(t, r.upstream, "forged")
		expectNeverSeen(t, r.upstream, caller.Token)
	}
	for _, never := range []string{"Authorization", "authorization", "Proxy-Authorization", "X-Who", "x_who", "X-Remote-Groups"} {
		expectRefusal(t, validate(t, "--auth-header-fields-enabled", "--auth-header-user-field-name=X-Who", "--pass-headers="+name+","+never), "--pass-headers", never)
	}
}

func TestClientCertificateIsTheAPIServersUser(t *testing.T) {
	t.Parallel()
	// The audit log has no bodies, so the gate's reviews pass through a recorder.
	self := cluster.UniqueName("gate")
	shared.T(t).Grant(cluster.User(self), cluster.CreateReviews())
	apiServer := shared.RESTConfig(cluster.Credential{}).Host
	target, err := url.Parse(apiServer)
	must.Succeed(t, err)
	relay := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: certified(t, self).Transport}
	recorder := gate.NewUpstream(t, gate.UpstreamOptions{Handler: relay.ServeHTTP, TLS: &tls.Config{Certificates: []tls.Certificate{shared.CA.Server().TLS()}}})
	kubeconfig := strings.Replace(string(shared.KubeconfigFor(cluster.Credential{Cert: shared.CA.Client(self)})), apiServer, recorder.URL, 1)
	r := ours.start(t, clientCA(), "--kubeconfig="+pki.TempFile(t, "kubeconfig", kubeconfig))

	for uid, subject := range map[string]pkix.Name{
		"":     {CommonName: "ada"},
		"4711": {CommonName: "ada", Organization: []string{"dev", "ops"}, ExtraNames: []pkix.AttributeTypeAndValue{{Type: asn1.X509UID(), Value: "4711"}}},
	} {
		cert := shared.CA.Issue(&x509.Certificate{Subject: subject, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, pki.NewKey())
		c := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Cert: cert})
		var whoami authenticationv1.SelfSubjectReview
		reply := send(t, c, http.MethodPost, apiServer+"/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}", "Content-Type", "application/json")
		must.Succeed(t, json.Unmarshal([]byte(reply.Body), &whoami))
		want := whoami.Status.UserInfo
		if want.UID != uid || len(want.Extra["authentication.kubernetes.io/credential-id"]) != 1 {
			t.Fatalf("the API server makes this of the certificate: %s", reply.Body)
		}

		c.Expect(r.url+"/x", http.StatusForbidden)
		var review authorizationv1.SubjectAccessReview
		must.Succeed(t, json.Unmarshal([]byte(recorder.Last().Body), &review))
		got := review.Spec
		const form = "%q %q %q %q"
		expect.Equal(t, "the review's user", fmt.Sprintf(form, got.User, got.UID, got.Groups, got.Extra), fmt.Sprintf(form, want.Username, want.UID, want.Groups, want.Extra))
	}
}

// HTTP/2 forbids TLS below 1.2.
func TestOldTLSNeverGetsHTTP2(t *testing.T) {
	t.Parallel()
	r := ours.start(t, "--tls-min-version=VersionTLS10", "--tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA,TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256")
	for version, want := range map[uint16]string{tls.VersionTLS10: "http/1.1", tls.VersionTLS11: "http/1.1", tls.VersionTLS12: "h2"} {
		conn, err := tls.Dial("tcp", r.address, &tls.Config{RootCAs: shared.CA.Pool(), MinVersion: version, MaxVersion: version, NextProtos: []string{"h2", "http/1.1"}})
		if gate.FIPS() && version < tls.VersionTLS12 {
			expect.Equal(t, "refused in FIPS 140 mode", err != nil, true)
			continue
		}
		must.Succeed(t, err)
		expect.Equal(t, tls.VersionName(version), conn.ConnectionState().NegotiatedProtocol, want)
		if want != "h2" {
			fmt.Fprint(conn, "GET /healthz HTTP/1.0\r\n\r\n")
			reply, _ := io.ReadAll(conn)
			expect.Equal(t, "served", strings.HasPrefix(string(reply), "HTTP/1.0 200"), true)
		}
		_ = conn.Close()
	}
}
