package pki_test

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/pki"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

// negativeSerial returns a root such as old CAs made, which Go neither makes nor reads.
func negativeSerial(t *testing.T) string {
	der := testkit.Issue(t, nil, x509.Certificate{IsCA: true, SerialNumber: big.NewInt(0x7a7b7c7d)}).Leaf.Raw
	der = bytes.Replace(der, []byte{0x7a, 0x7b, 0x7c, 0x7d}, []byte{0x8a, 0x7b, 0x7c, 0x7d}, 1)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func TestBundleLosesNoCertificateInSilence(t *testing.T) {
	t.Parallel()
	first := testkit.SelfSigned(t, "a")
	a, b, c, negative := first.CertPEM, testkit.SelfSigned(t, "b").CertPEM, testkit.SelfSigned(t, "c").CertPEM, negativeSerial(t)
	for name, test := range map[string]struct{ text, want, fault string }{
		"clean":                    {a + b, "ab", ""},
		"no final newline":         {a + strings.TrimSpace(b), "ab", ""},
		"comments and a key":       {"# a\n" + a + first.KeyPEM + "subject=b\n" + b, "ab", ""},
		"saved on Windows":         {strings.ReplaceAll("\ufeff"+a+"\ufeff"+b, "\n", "\r\n"), "ab", ""},
		"commented out":            {a + "# " + strings.ReplaceAll(b, "\n", "\n# ") + "\n" + c, "ac", ""},
		"first line commented out": {a + "#" + b + c, "ac", "damaged"},
		"joined by cat":            {strings.TrimSpace(a) + b + c, "abc", "lacks its newline"},
		"joined to a comment":      {strings.TrimSpace(a) + "# b\n" + b, "ab", "lacks its newline"},
		"joined to a key":          {strings.TrimSpace(first.KeyPEM) + "\ufeff" + a, "a", "lacks its newline"},
		"a negative serial":        {a + negative + b, "ab", "block 2 is skipped: x509: negative serial"},
		"many faults":              {strings.Repeat(negative, 50) + a, "a", "so are 47 more"},
		"cut short":                {a + b[:100], "a", "damaged"},
		"indented":                 {a + "  " + strings.ReplaceAll(b, "\n", "\n  "), "a", "damaged"},
		"bad base64":               {strings.Replace(a, "MII", "M!I", 1) + b, "b", "damaged"},
		"with trust settings":      {a + strings.ReplaceAll(b, " CERT", " TRUSTED CERT"), "a", "not a plain"},
		"empty":                    {"", "", "no usable"},
		"only a key":               {first.KeyPEM, "", "no usable"},
		"only a negative serial":   {negative, "", "negative serial"},
	} {
		bundle, err := pki.ParseBundle([]byte(test.text))
		got, fault := "", bundle.Warning
		for _, certificate := range bundle.Certificates {
			got += certificate.Subject.CommonName
		}
		if test.want == "" {
			fault = err
		}
		if got != test.want || (err == nil) != (got != "") || (fault == nil) != (test.fault == "") || !strings.Contains(fmt.Sprint(fault), test.fault) {
			t.Errorf("%s: got %q, the warning %v and the error %v", name, got, bundle.Warning, err)
		}
	}
}

func TestChainIsReadWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	leaf, issuer := testkit.SelfSigned(t, "leaf"), testkit.SelfSigned(t, "issuer")
	joined := []byte("\ufeff" + strings.TrimSpace(leaf.CertPEM) + strings.TrimSpace(issuer.CertPEM) + leaf.KeyPEM)
	pair, err := pki.ParseKeyPair(joined, joined)
	if testkit.Check(t, err); len(pair.Certificate) != 2 || !pair.Leaf.Equal(leaf.Leaf) {
		t.Errorf("got %d certificates, for %s", len(pair.Certificate), pair.Leaf.Subject)
	}
	if _, err := pki.ParseKeyPair([]byte(leaf.CertPEM+issuer.CertPEM[:100]), []byte(leaf.KeyPEM)); err == nil {
		t.Error("half a chain was accepted")
	}
}
