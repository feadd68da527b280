package ca

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"strings"
	"testing"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/rbacgate/rbacgate/internal/issuer/policy"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func secretData(certificate, key string) map[string][]byte {
	return map[string][]byte{names.CACertificateKey: []byte(certificate), names.CAPrivateKey: []byte(key)}
}

func asSavedOnWindows(text string) string {
	return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
}

func TestSecretsAsUsersFillThem(t *testing.T) {
	root := testkit.SelfSigned(t, "root")
	ca := testkit.Issue(t, root, x509.Certificate{Subject: pkix.Name{CommonName: "ours"}, IsCA: true})
	for name, data := range map[string]map[string][]byte{
		"plain":           secretData(ca.CertPEM, ca.KeyPEM),
		"BOM and CRLF":    secretData(asSavedOnWindows(ca.CertPEM), asSavedOnWindows(ca.KeyPEM)),
		"with comments":   secretData("subject=CN=ours\n"+ca.CertPEM, "# key\n"+ca.KeyPEM),
		"with its root":   secretData(ca.CertPEM+root.CertPEM, ca.KeyPEM),
		"with half of it": secretData(ca.CertPEM+root.CertPEM[:100], ca.KeyPEM),
	} {
		if got, err := parseCA(data); err != nil || !got.Leaf.Equal(ca.Leaf) {
			t.Errorf("%s: %v", name, err)
		}
	}

	unfit := func(template x509.Certificate) map[string][]byte {
		cert := testkit.Issue(t, nil, template)
		return secretData(cert.CertPEM, cert.KeyPEM)
	}
	for want, data := range map[string]map[string][]byte{
		"no tls.crt":            {"ca.crt": []byte(ca.CertPEM), "ca.key": []byte(ca.KeyPEM)},
		"no tls.key":            secretData(ca.CertPEM, ""),
		"tls.crt: it holds no":  secretData(ca.KeyPEM, ca.CertPEM),
		"PEM":                   secretData(ca.CertPEM[:100], ca.KeyPEM),
		"does not match":        secretData(root.CertPEM+ca.CertPEM, ca.KeyPEM),
		"may not sign":          unfit(x509.Certificate{}),
		"may not sign others":   unfit(x509.Certificate{IsCA: true, KeyUsage: x509.KeyUsageCRLSign}),
		"server authentication": unfit(x509.Certificate{IsCA: true, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}),
	} {
		if _, err := parseCA(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOwnCAIsGoodForServersAlone(t *testing.T) {
	data, err := newCA(time.Now())
	testkit.Check(t, err)
	ca, err := parseCA(data)
	testkit.Check(t, err)
	parent := &testkit.Cert{Certificate: ca}
	verify := func(usage x509.ExtKeyUsage, through *testkit.Cert) error {
		leaf := testkit.Issue(t, through, x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{usage}}).Leaf
		_, err := leaf.Verify(x509.VerifyOptions{Roots: parent.Pool(), Intermediates: through.Pool(), KeyUsages: []x509.ExtKeyUsage{usage}})
		return err
	}
	testkit.Check(t, verify(x509.ExtKeyUsageServerAuth, parent))
	if verify(x509.ExtKeyUsageClientAuth, parent) == nil {
		t.Error("its key can make a client certificate")
	}
	if verify(x509.ExtKeyUsageServerAuth, testkit.Issue(t, parent, x509.Certificate{Subject: pkix.Name{CommonName: "sub"}, IsCA: true})) == nil {
		t.Error("its key can make another CA")
	}
}

func TestCertificateNeverOutlivesItsCA(t *testing.T) {
	ca, now := testkit.SelfSigned(t, "for a day"), time.Now().Truncate(time.Second)
	for lifetime, want := range map[time.Duration]time.Time{time.Hour: now.Add(time.Hour), 48 * time.Hour: ca.Leaf.NotAfter} {
		text, err := sign(ca.Certificate, policy.Grant{
			Holder: "node " + strings.Repeat("n", 253), PublicKey: ca.Leaf.PublicKey, DNSNames: []string{"gate.example"}, Lifetime: lifetime,
		}, now)
		testkit.Check(t, err)
		leaves, err := certutil.ParseCertsPEM(text)
		testkit.Check(t, err)
		if leaf := leaves[0]; !leaf.NotAfter.Equal(want) || len(leaf.Subject.CommonName) != 64 || !names.IssuedByOwnSigner(leaf) {
			t.Errorf("for %s: %q until %s", lifetime, leaf.Subject, leaf.NotAfter)
		}
	}
	if _, err := (&authority{state: stateReady, ca: ca.Certificate}).usable(now.Add(25 * time.Hour)); err == nil {
		t.Error("a CA that has expired since it was read still signs")
	}
}

func TestRecordKeepsEarlierCAsUntilTheyExpire(t *testing.T) {
	current, earlier := testkit.SelfSigned(t, "current"), testkit.SelfSigned(t, "earlier")
	expired := testkit.Issue(t, nil, x509.Certificate{IsCA: true, NotAfter: time.Now().Add(-time.Second)})
	leaf := testkit.Issue(t, earlier, x509.Certificate{})
	record := asSavedOnWindows(earlier.CertPEM) + earlier.KeyPEM + "a note\n" + expired.CertPEM + leaf.CertPEM + current.CertPEM + current.CertPEM
	recorded, _ := parseBundle(record)
	if got := recorded.with(current.Leaf, time.Now()).String(); got != current.CertPEM+earlier.CertPEM {
		t.Errorf("the record becomes\n%s", got)
	}
}

func TestRecordLosesNoCAInSilence(t *testing.T) {
	a, b := testkit.SelfSigned(t, "a"), testkit.SelfSigned(t, "b")
	for name, test := range map[string]struct{ record, want string }{
		"joined by cat": {strings.TrimSpace(a.CertPEM) + b.CertPEM, a.CertPEM + b.CertPEM},
		"cut short":     {a.CertPEM + b.CertPEM[:100], a.CertPEM},
		"no CA":         {testkit.Issue(t, a, x509.Certificate{}).CertPEM + b.CertPEM, b.CertPEM},
		"no PEM":        {"see the wiki", ""},
	} {
		if got, flaw := parseBundle(test.record); flaw == nil || got.String() != test.want {
			t.Errorf("%s: %d CAs, and the flaw %v", name, len(got), flaw)
		}
	}
}

// If reading what was written gave anything else, signers would write the record for ever.
func FuzzBundleSettles(f *testing.F) {
	ca := testkit.SelfSigned(f, "ca")
	for _, seed := range []string{"", ca.CertPEM + ca.CertPEM, asSavedOnWindows(ca.CertPEM), ca.KeyPEM + ca.CertPEM[:200]} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, _ := parseBundle(text)
		second, flaw := parseBundle(first.String())
		if flaw != nil || !slices.EqualFunc(first, second, (*x509.Certificate).Equal) || strings.Contains(first.String(), "PRIVATE KEY") {
			t.Fatalf("published\n%s", first)
		}
	})
}
