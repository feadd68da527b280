package authn_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

const carol = "carol [ops system:authenticated]"

func carolsSubject() pkix.Name { return pkix.Name{CommonName: "carol", Organization: []string{"ops"}} }

// connection is one caller's connection to an authenticator.
type connection struct {
	ctx   context.Context
	state *tls.ConnectionState
	roots *x509.CertPool
}

func connect(roots *x509.CertPool, chain ...*testkit.Cert) *connection {
	c := &connection{authn.ConnContext(context.Background()), &tls.ConnectionState{}, roots}
	for _, cert := range chain {
		c.state.PeerCertificates = append(c.state.PeerCertificates, cert.Leaf)
	}
	return c
}

func (c *connection) expect(t *testing.T, authorization, want string) {
	t.Helper()
	tokens := authenticator.TokenFunc(func(_ context.Context, token string) (*authenticator.Response, bool, error) {
		switch token {
		case "good":
			return &authenticator.Response{User: &user.DefaultInfo{Name: "tom"}}, true, nil
		case "outage":
			return nil, false, errors.New("no answer")
		}
		return nil, false, authn.ErrRejected
	})
	request := (&http.Request{TLS: c.state, Header: http.Header{"Authorization": {authorization}}}).WithContext(c.ctx)
	if got := testkit.Verdict(authn.New(func() *x509.CertPool { return c.roots }, tokens).AuthenticateRequest(request)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestCertificateThenToken(t *testing.T) {
	type chain = []*testkit.Cert
	ca, subject := testkit.SelfSigned(t, "ca"), carolsSubject()
	issue := func(parent *testkit.Cert, template x509.Certificate) chain {
		return chain{testkit.Issue(t, parent, template), parent}
	}
	good := issue(ca, x509.Certificate{Subject: subject, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})[:1]
	foreign := issue(testkit.SelfSigned(t, "ca"), x509.Certificate{Subject: subject})
	indirect := issue(testkit.Issue(t, ca, x509.Certificate{Subject: pkix.Name{CommonName: "middle"}, IsCA: true}), x509.Certificate{Subject: subject})
	withUIDs := func(uids ...string) chain {
		name := carolsSubject()
		for _, uid := range uids {
			name.ExtraNames = append(name.ExtraNames, pkix.AttributeTypeAndValue{Type: []int{1, 3, 6, 1, 4, 1, 57683, 2}, Value: uid})
		}
		return issue(ca, x509.Certificate{Subject: name})
	}
	for name, test := range map[string]struct {
		chain               chain
		authorization, want string
	}{
		"nothing":                    {nil, "", "absent"},
		"another scheme":             {nil, "Basic good", "absent"},
		"empty token":                {nil, "Bearer ", "absent"},
		"token":                      {nil, "bearer good", "tom []"},
		"bad token":                  {nil, "Bearer bad", "rejected"},
		"certificate":                {good, "", carol},
		"certificate wins":           {good, "Bearer good", carol},
		"intermediate":               {indirect, "", carol},
		"intermediate left out":      {indirect[:1], "", "rejected"},
		"brings its own CA":          {foreign, "", "rejected"},
		"another's behind its own":   {append(foreign[:1:1], good...), "", "rejected"},
		"bad certificate, token":     {foreign, "Bearer good", "tom []"},
		"bad certificate, no answer": {foreign, "Bearer outage", "unchecked"},
		"anonymous":                  {issue(ca, x509.Certificate{Subject: pkix.Name{CommonName: "system:anonymous"}}), "", "system:anonymous []"},
		"a chain of 8":               {slices.Repeat(good, 8), "", carol},
		"a chain of 9":               {slices.Repeat(good, 9), "", "rejected"},
		"an empty UID":               {withUIDs(""), "", "rejected"},
		"two UIDs":                   {withUIDs("a", "b"), "", "rejected"},
		"one UID":                    {withUIDs("a"), "", carol},
		"signed by a leaf":           {issue(good[0], x509.Certificate{Subject: pkix.Name{CommonName: "admin"}}), "", "rejected"},
		"no name":                    {issue(ca, x509.Certificate{Subject: pkix.Name{Organization: []string{"ops"}}}), "", "rejected"},
		"expired":                    {issue(ca, x509.Certificate{Subject: subject, NotAfter: time.Now().Add(-time.Second)}), "", "rejected"},
		"for servers":                {issue(ca, x509.Certificate{Subject: subject, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}), "", "rejected"},
	} {
		t.Run(name, func(t *testing.T) { connect(ca.Pool(), test.chain...).expect(t, test.authorization, test.want) })
	}
	t.Run("no CAs", func(t *testing.T) { connect(nil, good...).expect(t, "", "absent") })
}

func TestIntermediatesMayComeInAnyOrder(t *testing.T) {
	root := testkit.SelfSigned(t, "root")
	upper := testkit.Issue(t, root, x509.Certificate{Subject: pkix.Name{CommonName: "upper"}, IsCA: true})
	lower := testkit.Issue(t, upper, x509.Certificate{
		Subject: pkix.Name{CommonName: "lower"}, IsCA: true, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	leaf := testkit.Issue(t, lower, x509.Certificate{Subject: carolsSubject()})
	connect(root.Pool(), leaf, lower, upper, root).expect(t, "", carol)
	connect(root.Pool(), leaf, upper, testkit.SelfSigned(t, "lower"), lower).expect(t, "", carol)
	connect(root.Pool(), leaf, lower).expect(t, "", "rejected")
}

// watchedCurve counts the uses of a key on it.
type watchedCurve struct {
	elliptic.Curve
	uses *int
}

func (c watchedCurve) Params() *elliptic.CurveParams { *c.uses++; return c.Curve.Params() }

func TestNoSignatureIsCheckedWithTheCallersKey(t *testing.T) {
	uses, chain := 0, []*testkit.Cert{testkit.SelfSigned(t, "ca")}
	for range 5 {
		chain = slices.Insert(chain, 0, testkit.Issue(t, chain[0], x509.Certificate{Subject: pkix.Name{CommonName: "ca"}, IsCA: true}))
	}
	for _, cert := range chain {
		key := *cert.Leaf.PublicKey.(*ecdsa.PublicKey)
		key.Curve = watchedCurve{key.Curve, &uses}
		cert.Leaf.PublicKey = &key
	}
	connect(testkit.SelfSigned(t, "ca").Pool(), chain...).expect(t, "", "rejected")
	if uses > 0 {
		t.Errorf("the caller's own keys were used %d times", uses)
	}
}

func TestCertificateIsVerifiedOncePerConnection(t *testing.T) {
	ca := testkit.SelfSigned(t, "ca")
	leaf := testkit.Issue(t, ca, x509.Certificate{Subject: carolsSubject()})
	verifications, roots := 0, x509.NewCertPool()
	roots.AddCertWithConstraint(ca.Leaf, func([]*x509.Certificate) error { verifications++; return nil })
	for connections := 1; connections <= 2; connections++ {
		c := connect(roots, leaf)
		for range 5 {
			c.expect(t, "", carol)
		}
		if verifications != connections {
			t.Errorf("%d verifications on %d connections", verifications, connections)
		}
	}
}

func TestReplacedCATakesEffectOnAnOpenConnection(t *testing.T) {
	ca := testkit.SelfSigned(t, "ca")
	c := connect(ca.Pool(), testkit.Issue(t, ca, x509.Certificate{Subject: carolsSubject()}))
	c.expect(t, "", carol)
	c.roots = testkit.SelfSigned(t, "ca").Pool()
	c.expect(t, "", "rejected")
	c.roots = ca.Pool()
	c.expect(t, "", carol)
	c.roots = nil
	c.expect(t, "", "absent")
}

func TestExpiryTakesEffectOnAnOpenConnection(t *testing.T) {
	for shortest, name := range []string{"root", "intermediate", "leaf"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var notAfter [3]time.Time
				notAfter[shortest] = time.Now().Add(time.Hour)
				root := testkit.Issue(t, nil, x509.Certificate{Subject: pkix.Name{CommonName: "root"}, IsCA: true, NotAfter: notAfter[0]})
				middle := testkit.Issue(t, root, x509.Certificate{Subject: pkix.Name{CommonName: "middle"}, IsCA: true, NotAfter: notAfter[1]})
				leaf := testkit.Issue(t, middle, x509.Certificate{Subject: carolsSubject(), NotBefore: time.Now().Add(time.Minute), NotAfter: notAfter[2]})

				c := connect(root.Pool(), leaf, middle)
				c.expect(t, "", "rejected") // ahead of our clock
				time.Sleep(time.Minute)
				c.expect(t, "", carol)
				time.Sleep(59 * time.Minute)
				c.expect(t, "", carol)
				time.Sleep(time.Nanosecond)
				c.expect(t, "", "rejected")
			})
		})
	}
}
