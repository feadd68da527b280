package pki_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/internal/pki"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestLeafNeverOutlivesItsCA(t *testing.T) {
	t.Parallel()
	now := time.Now().Truncate(time.Second)
	ca, err := pki.NewCA(pkix.Name{CommonName: "ca"}, now, 24*time.Hour)
	testkit.Check(t, err)
	for asked, want := range map[time.Duration]time.Duration{time.Hour: time.Hour, 48 * time.Hour: 24 * time.Hour, 0: 24 * time.Hour} {
		pair, err := pki.Issue(ca, pki.Leaf{Usage: x509.ExtKeyUsageServerAuth, Lifetime: asked}, now)
		testkit.Check(t, err)
		if got := pair.Leaf.NotAfter.Sub(now); got != want || pair.Leaf.IsCA {
			t.Errorf("asked for %s: got %s, CA: %v", asked, got, pair.Leaf.IsCA)
		}
	}
}

func TestNewCAVouchesForServersAlone(t *testing.T) {
	t.Parallel()
	ca, err := pki.NewCA(pkix.Name{CommonName: "ca"}, time.Now(), time.Hour)
	testkit.Check(t, err)
	roots, slowClock := pki.Bundle{Certificates: []*x509.Certificate{ca.Leaf}}.Pool(), time.Now().Add(-4*time.Minute)
	for usage, good := range map[x509.ExtKeyUsage]bool{x509.ExtKeyUsageServerAuth: true, x509.ExtKeyUsageClientAuth: false} {
		pair, err := pki.Issue(ca, pki.Leaf{Subject: pkix.Name{CommonName: "leaf"}, Usage: usage}, time.Now())
		testkit.Check(t, err)
		if err := pki.VerifyChain(pair, roots, usage, slowClock); (err == nil) != good {
			t.Errorf("%v: got %v", usage, err)
		}
	}
	if _, err := pki.Issue(ca, pki.Leaf{}, time.Now()); err == nil {
		t.Error("signed a certificate that is good for anything")
	}
}

func TestPairSurvivesPEM(t *testing.T) {
	t.Parallel()
	pair, err := pki.SelfSign(pki.Leaf{Usage: x509.ExtKeyUsageServerAuth, Lifetime: time.Hour}, time.Now())
	testkit.Check(t, err)
	chain, keyText, err := pki.EncodeKeyPair(pair)
	testkit.Check(t, err)
	again, err := pki.ParseKeyPair(chain, keyText)
	testkit.Check(t, err)
	key, err := pki.ParseKey(append([]byte("\ufeff"), keyText...))
	testkit.Check(t, err)
	if !again.Leaf.Equal(pair.Leaf) || !pki.IsKeyOf(key, pair.Leaf) || pki.IsKeyOf(key, testkit.SelfSigned(t, "other").Leaf) {
		t.Error("read another certificate or key")
	}
}
