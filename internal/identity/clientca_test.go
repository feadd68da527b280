package identity

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestOnlyThePublishedClientCAIsTrusted(t *testing.T) {
	t.Parallel()
	l := load(t, &Options{Kubeconfig: anonymousKubeconfig}, Needs{API: true})
	ca := NewClientCA(l.Identity)
	if ca.Pool() != nil {
		t.Error("a CA is trusted before the API server has named any")
	}
	for _, name := range []string{"first", "second"} {
		published, want := testkit.SelfSigned(t, name).CertPEM, x509.NewCertPool()
		want.AppendCertsFromPEM([]byte(published))
		ca.set(published)
		got := ca.Pool()
		if ca.set(published); !got.Equal(want) || ca.Pool() != got {
			t.Errorf("the %s CA is not the only one, or reading it again made a new pool", name)
		}
	}
	for _, published := range []string{"", "junk"} {
		if ca.set(published); ca.Pool() != nil {
			t.Errorf("with %q published, a CA is trusted", published)
		}
	}
}

func TestReplacedClusterCAIsNotTrustedThoughPublished(t *testing.T) {
	t.Parallel()
	old, next := testkit.SelfSigned(t, "old"), testkit.SelfSigned(t, "new")
	both := old.Pool()
	both.AddCert(next.Leaf)
	l := load(t, &Options{Kubeconfig: anonymousKubeconfig}, Needs{API: true})
	ca := NewClientCA(l.Identity)
	ca.set(old.CertPEM + next.CertPEM)
	for i, step := range []struct{ cluster, want *x509.CertPool }{
		{old.Pool(), old.Pool()}, {both, both}, {next.Pool(), next.Pool()},
		{testkit.SelfSigned(t, "only for servers").Pool(), both}, {nil, both},
	} {
		l.access.Store(&access{ca: step.cluster, api: l.access.Load().api})
		if got := ca.Pool(); !got.Equal(step.want) || ca.Pool() != got {
			t.Errorf("step %d: other CAs are trusted, or each call makes a new pool", i)
		}
	}
}

func TestClientCAsUnderARoot(t *testing.T) {
	t.Parallel()
	root, other := testkit.SelfSigned(t, "root"), testkit.SelfSigned(t, "other")
	middle := testkit.Issue(t, root, x509.Certificate{Subject: pkix.Name{CommonName: "middle"}, IsCA: true})
	clients := testkit.Issue(t, middle, x509.Certificate{Subject: pkix.Name{CommonName: "clients"}, IsCA: true})
	chain := clients.CertPEM + middle.CertPEM
	ca := NewClientCA(load(t, &Options{Kubeconfig: anonymousKubeconfig}, Needs{API: true}).Identity)
	for _, test := range []struct{ name, published, want string }{
		{"with the root", chain + root.CertPEM + other.CertPEM, chain + root.CertPEM},
		{"without the root", chain + other.CertPEM, chain + other.CertPEM},
	} {
		want := x509.NewCertPool()
		if want.AppendCertsFromPEM([]byte(test.want)); !ca.trusted(test.published, root.Pool()).Equal(want) {
			t.Errorf("%s: other CAs are trusted", test.name)
		}
	}
}
