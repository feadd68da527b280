package gate_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"strings"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

func TestBearerTokens(t *testing.T) {
	t.Parallel()
	s, account := serve(t), shared.T(t).Caller("/metrics")
	url := s.url + "/metrics"

	expectRefusal(t, anonymous(t), url, 401, "authentication")
	signed := account.Token[:strings.LastIndex(account.Token, ".")+1]
	other := shared.T(t).Caller().Token
	for _, token := range []string{"junk", signed, signed + other[strings.LastIndex(other, ".")+1:]} {
		expectRefusal(t, withToken(t, token), url, 401, "authentication")
	}
	// Asked about a blank token, the API server says yes, as system:anonymous.
	for _, header := range []string{"Bearer", "Bearer \t x", "Basic " + account.Token, account.Token} {
		anonymous(t).Expect(url, 401, "Authorization", header)
	}
	anonymous(t).Expect(url+"?access_token="+account.Token, 401)
	expectUntouched(t, s.upstream)

	withToken(t, account.Token).Expect(url, 200)
	anonymous(t).Expect(url, 200, "Authorization", "bearer "+account.Token)
	for _, seen := range s.upstream.Requests() {
		if got := seen.Header.Values("Authorization"); got != nil {
			t.Errorf("the upstream got the caller's token")
		}
	}
}

func TestAudiences(t *testing.T) {
	t.Parallel()
	account := shared.T(t).Caller("/metrics")
	byDefault, narrowed := serve(t), serve(t, "--auth-token-audiences=metrics,logs")
	for _, test := range []struct {
		audiences           []string
		byDefault, narrowed int
	}{
		{nil, 200, 401},
		{[]string{"metrics"}, 401, 200},
		{[]string{"vault", "logs"}, 401, 200},
		{[]string{"vault"}, 401, 401},
		{[]string{cluster.Audience, "metrics"}, 200, 200},
	} {
		t.Run(strings.Join(test.audiences, ","), func(t *testing.T) {
			client := withToken(t, shared.T(t).ServiceAccount(account.Namespace, account.Name, cluster.TokenOptions{Audiences: test.audiences}).Token)
			client.Expect(byDefault.url+"/metrics", test.byDefault)
			client.Expect(narrowed.url+"/metrics", test.narrowed)
		})
	}
}

func TestClientCertificates(t *testing.T) {
	t.Parallel()
	ca, user, group := pki.NewCA("clients"), grantedUser(t, "/metrics"), cluster.UniqueName("group")
	shared.T(t).Grant(cluster.Group(group), cluster.GetPaths("/metrics"))
	s := serve(t, "--client-ca-file="+pki.TempFile(t, "ca.crt", ca.CertPEM))

	issue := func(change func(*x509.Certificate)) *pki.Cert {
		template := &x509.Certificate{Subject: pkix.Name{CommonName: user}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
		change(template)
		return ca.Issue(template, pki.NewKey())
	}
	for name, test := range map[string]struct {
		cert   *pki.Cert
		status int
	}{
		"user":           {ca.Client(user), 200},
		"group":          {ca.Client("someone", "other", group), 200},
		"no permission":  {ca.Client("someone"), 403},
		"another CA":     {pki.NewCA("clients").Client(user), 401},
		"the cluster CA": {shared.CA.Client(user), 401},
		"no name":        {ca.Client("", group), 401},
		"expired":        {issue(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }), 401},
		"not yet valid":  {issue(func(c *x509.Certificate) { c.NotBefore = time.Now().Add(time.Hour) }), 401},
		"for servers":    {issue(func(c *x509.Certificate) { c.ExtKeyUsage[0] = x509.ExtKeyUsageServerAuth }), 401},
	} {
		t.Run(name, func(t *testing.T) {
			for _, http2 := range []bool{false, true} {
				gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Cert: test.cert, HTTP2: http2}).Expect(s.url+"/metrics", test.status)
			}
		})
	}
	shared.T(t).Grant(cluster.Group("system:authenticated"), cluster.GetPaths("/for-every-certificate"))
	withCert(t, ca.Client("someone")).Expect(s.url+"/for-every-certificate", 200)
	if tokens, _ := shared.T(t).Reviews(s.User); tokens != 0 {
		t.Errorf("certificates caused %d TokenReviews", tokens)
	}
	// Without --client-ca-file, no certificate counts.
	withCert(t, shared.CA.Client(user)).Expect(serve(t).url+"/metrics", 401)
}

func TestClientCertificateFromAnIntermediate(t *testing.T) {
	t.Parallel()
	s := serve(t, "--client-ca-file="+shared.CAFile)
	intermediate := &pki.CA{Cert: shared.CA.Issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "intermediate"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, pki.NewKey())}
	cert := intermediate.Client(grantedUser(t, "/metrics"))
	withCert(t, cert).Expect(s.url+"/metrics", 401)

	chain := cert.TLS()
	chain.Certificate = append(chain.Certificate, intermediate.Leaf.Raw)
	client := anonymous(t)
	client.Transport.TLSClientConfig.Certificates = append(client.Transport.TLSClientConfig.Certificates, chain)
	client.Expect(s.url+"/metrics", 200)
}

func TestCertificateComesBeforeToken(t *testing.T) {
	t.Parallel()
	s, token := serve(t, "--client-ca-file="+shared.CAFile), shared.T(t).Caller("/metrics").Token
	both := func(cert *pki.Cert) *gate.Client {
		return gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Cert: cert, Token: token})
	}
	expect.Contains(t, both(shared.CA.Client("someone")).Expect(s.url+"/metrics", 403).Body, `user "someone"`)
	// As at the API server, a certificate that does not verify leaves the token its chance.
	both(pki.NewCA("other").Client("someone")).Expect(s.url+"/metrics", 200)
}

func TestCertificateExpiresOnAnOpenConnection(t *testing.T) {
	t.Parallel()
	s, user := serve(t, "--client-ca-file="+shared.CAFile), grantedUser(t, "/metrics")
	cert := shared.CA.Issue(&x509.Certificate{Subject: pkix.Name{CommonName: user}, NotAfter: time.Now().Add(5 * time.Second)}, pki.NewKey())
	client := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Cert: cert, HTTP2: true})
	client.Await(s.url+"/metrics", 401)
	if time.Now().Before(cert.Leaf.NotAfter) {
		t.Error("refused before it expired")
	}
}

func TestReviewsAreCached(t *testing.T) {
	t.Parallel()
	s := serve(t, "--token-cache-ttl=1h", "--authorized-cache-ttl=1h", "--unauthorized-cache-ttl=1h")
	allowed, junk := reader(t, "/metrics"), withToken(t, "junk")
	for range 10 {
		allowed.Expect(s.url+"/metrics", 200)
		allowed.Expect(s.url+"/other", 403)
		junk.Expect(s.url+"/metrics", 401)
	}
	if tokens, access := shared.T(t).Reviews(s.User); tokens != 2 || access != 2 {
		t.Errorf("%d TokenReviews and %d SubjectAccessReviews, want one for each of two tokens and two paths", tokens, access)
	}
}

func TestCachedAnswersExpire(t *testing.T) {
	t.Parallel()
	s := serve(t, "--token-cache-ttl=1h", "--authorized-cache-ttl=100ms", "--unauthorized-cache-ttl=100ms")
	account := shared.T(t).Caller()
	client := withToken(t, account.Token)
	client.Expect(s.url+"/metrics", 403)
	revoke := shared.T(t).Grant(cluster.User(account.User), cluster.GetPaths("/metrics"))
	client.Await(s.url+"/metrics", 200)
	revoke()
	client.Await(s.url+"/metrics", 403)
	if tokens, _ := shared.T(t).Reviews(s.User); tokens != 1 {
		t.Errorf("%d TokenReviews, want 1", tokens)
	}
}
