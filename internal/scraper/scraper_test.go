package scraper

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net/http"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/rbacgate/rbacgate/authn"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func subject() pkix.Name { return pkix.Name{CommonName: names.ScraperUser} }

func showing(chain ...*testkit.Cert) *http.Request {
	r := &http.Request{TLS: &tls.ConnectionState{}}
	for _, cert := range chain {
		r.TLS.PeerCertificates = append(r.TLS.PeerCertificates, cert.Leaf)
	}
	return r
}

func callerOf(t *testing.T, list *List, cert *testkit.Cert) *Caller {
	t.Helper()
	response, ok, err := list.Before(authn.Chain{}).AuthenticateRequest(showing(cert))
	if !ok {
		t.Fatalf("a listed certificate is refused: %v", err)
	}
	return response.User.(*Caller)
}

func TestOnlyAListedCertificateIsTheScraper(t *testing.T) {
	listed := testkit.Issue(t, nil, x509.Certificate{Subject: subject(), IsCA: true})
	early := testkit.Issue(t, nil, x509.Certificate{Subject: subject(), NotBefore: time.Now().Add(time.Hour)})
	admin := testkit.Issue(t, nil, x509.Certificate{Subject: pkix.Name{CommonName: "admin", Organization: []string{user.SystemPrivilegedGroup}}})
	expired := testkit.Issue(t, nil, x509.Certificate{Subject: subject(), NotAfter: time.Now().Add(-time.Second)})
	var list List
	list.Set([]*x509.Certificate{listed.Leaf, early.Leaf, admin.Leaf, expired.Leaf})

	for _, cert := range []*testkit.Cert{listed, early, admin} {
		if caller := callerOf(t, &list, cert); caller.GetName() != names.ScraperUser || len(caller.GetGroups()) > 0 {
			t.Errorf("%s is %+v", cert.Leaf.Subject, caller.Info)
		}
	}
	for name, test := range map[string]struct {
		request *http.Request
		want    error
	}{
		"expired":                  {showing(expired), ErrExpired},
		"the same subject":         {showing(testkit.Issue(t, nil, x509.Certificate{Subject: subject()})), ErrNotListed},
		"signed by a listed one":   {showing(testkit.Issue(t, listed, x509.Certificate{Subject: subject()}), listed), ErrNotListed},
		"a listed one comes after": {showing(testkit.SelfSigned(t, "other"), listed), nil},
		"no certificate":           {showing(), nil},
		"no TLS":                   {&http.Request{}, nil},
	} {
		if _, ok, err := list.Before(authn.Chain{}).AuthenticateRequest(test.request); ok || !errors.Is(err, test.want) {
			t.Errorf("%s: got %t and %v, want %v", name, ok, err, test.want)
		}
	}
}

func TestTokenBesideARevokedCertificateDecides(t *testing.T) {
	revoked, outage := testkit.Issue(t, nil, x509.Certificate{Subject: subject()}), errors.New("no answer")
	for _, test := range []struct {
		token    error
		rejected bool
	}{{nil, false}, {authn.ErrRejected, true}, {outage, false}} {
		_, ok, err := new(List).Before(authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) {
			return &authenticator.Response{}, test.token == nil, test.token
		})).AuthenticateRequest(showing(revoked))
		if ok != (test.token == nil) || !errors.Is(err, test.token) || errors.Is(err, authn.ErrRejected) != test.rejected {
			t.Errorf("beside a token that gives %v: got %t and %v", test.token, ok, err)
		}
	}
}

func TestNewListRevokesOnlyWhatItLacks(t *testing.T) {
	old, kept := testkit.SelfSigned(t, "old"), testkit.SelfSigned(t, "kept")
	isRevoked := func(c *Caller) bool {
		select {
		case <-c.Revoked():
			return true
		default:
			return false
		}
	}
	var list List
	list.Set([]*x509.Certificate{old.Leaf, kept.Leaf})
	oldCaller, keptCaller := callerOf(t, &list, old), callerOf(t, &list, kept)
	list.Set([]*x509.Certificate{kept.Leaf, kept.Leaf})
	if !isRevoked(oldCaller) || isRevoked(keptCaller) {
		t.Errorf("revoked: the old one %t, the kept one %t", isRevoked(oldCaller), isRevoked(keptCaller))
	}
	list.Set([]*x509.Certificate{old.Leaf})
	if !isRevoked(keptCaller) || isRevoked(callerOf(t, &list, old)) {
		t.Error("one that was listed twice is still good, or one that is listed again is not")
	}
}

func TestRecognizingTheScraperAllocatesNothing(t *testing.T) {
	cert := testkit.SelfSigned(t, "scraper")
	var list List
	list.Set([]*x509.Certificate{cert.Leaf})
	callers, request := list.Before(authn.Chain{}), showing(cert)
	if allocations := testing.AllocsPerRun(100, func() { _, _, _ = callers.AuthenticateRequest(request) }); allocations > 0 {
		t.Errorf("%v allocations for each request", allocations)
	}
}
