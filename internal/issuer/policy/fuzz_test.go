package policy

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"unicode"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/rbacgate/rbacgate/internal/names"
)

// FuzzRules gives a compromised worker all that it controls: which of its three
// credentials it uses, the whole request, and its Node's addresses. Whatever is
// approved is issued by a signer that copies everything, and that certificate
// must be good for nothing but the worker's own gate.
func FuzzRules(f *testing.F) {
	seeds := rightRequests()
	for rule, cases := range wrongRequests() {
		for name, change := range cases {
			seeds[rule+": "+name] = change
		}
	}
	for _, name := range slices.Sorted(maps.Keys(seeds)) {
		s := clientScene()
		seeds[name](s)
		var addresses []string
		for _, listed := range s.node.Status.Addresses {
			addresses = append(addresses, listed.Address)
		}
		spec := s.csr.Spec
		var usages []string
		for _, usage := range spec.Usages {
			usages = append(usages, string(usage))
		}
		f.Add(s.der(), uint8(len(spec.Extra)), spec.SignerName == names.ServingSigner,
			strings.Join(usages, ","), *cmp.Or(spec.ExpirationSeconds, new(int32)), strings.Join(addresses, ","))
	}
	// A worker can sign any bytes and the fuzzer cannot, so that rule is left out.
	unsigned := slices.DeleteFunc(rules(), func(r rule) bool { return r.name == "signature" })

	f.Fuzz(func(t *testing.T, der []byte, credential uint8, serving bool, usages string, seconds int32, addresses string) {
		s := clientScene()
		if serving {
			s.serving()
		}
		byGate := credential%4 < 2
		if credential%4 == 2 {
			s.asBootstrap()
		} else if !byGate {
			s.asPod()
		}
		s.csr.Spec.Usages, s.csr.Spec.ExpirationSeconds = nil, &seconds
		for usage := range strings.SplitSeq(usages, ",") {
			s.csr.Spec.Usages = append(s.csr.Spec.Usages, certificatesv1.KeyUsage(usage))
		}
		s.node = testNode("w.example", false, strings.Split(addresses, ",")...)
		r := s.request(t, der)

		v := judge(r, unsigned)
		if len(v.Message) > 8<<10 || strings.ContainsFunc(v.Message, unicode.IsControl) {
			t.Fatalf("the message is not one short line: %q", v.Message)
		}
		if v.Outcome != Approved {
			return
		}
		if seconds <= 0 || seconds > 30*86400 || (serving && !byGate) {
			t.Fatalf("approved %d seconds, serving=%v, for credential %d", seconds, serving, credential)
		}
		purpose := map[bool]string{true: "server auth", false: "client auth"}[serving]
		rest := slices.DeleteFunc(strings.Split(usages, ","), func(usage string) bool { return usage == "digital signature" || usage == "key encipherment" })
		if !slices.Equal(rest, []string{purpose}) {
			t.Fatalf("approved the usages %q", usages)
		}
		asked := must(x509.ParseCertificateRequest(der))
		template := &x509.Certificate{RawSubject: asked.RawSubject, ExtraExtensions: asked.Extensions}
		issued, err := x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, &x509.Certificate{}, asked.PublicKey, s.key)))
		if err != nil {
			t.Fatalf("approved what gives no readable certificate: %v", err)
		}
		checkOnlyOwnIdentity(t, issued, serving)
	})
}

// checkOnlyOwnIdentity knows the cluster of clientScene, and none of the rules.
func checkOnlyOwnIdentity(t *testing.T, issued *x509.Certificate, serving bool) {
	want, extensions := "CN=rbacgate:node:w.example,O=rbacgate:nodes", 0
	if serving {
		want, extensions = "CN=system:node:rbacgate:w.example,O=system:nodes", 1
	}
	sans := len(issued.IPAddresses) + len(issued.DNSNames)
	if issued.Subject.String() != want || len(issued.Subject.Names) != 2 || len(issued.Extensions) != extensions ||
		serving != (sans > 0) || len(issued.EmailAddresses)+len(issued.URIs) > 0 {
		t.Fatalf("issued %v with %v", issued.Subject.Names, issued.Extensions)
	}
	for _, name := range issued.DNSNames {
		if !slices.Contains([]string{"w.example", "w.example.gates.example", "shared.example", "rbacgate.rbacgate-system.svc"}, name) {
			t.Fatalf("issued for %q", name)
		}
	}
	taken := []string{"10.0.0.1", "10.0.0.3", "10.0.0.4", "10.0.0.5", "fd00::3", "10.0.0.100", "10.0.0.200", "10.0.0.201"}
	for _, raw := range issued.IPAddresses {
		ip := netip.MustParseAddr(raw.String())
		in := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(ip) }
		if slices.Contains(taken, ip.String()) || in("10.96.0.0/16") || in("fd00:96::/108") || (!in("10.0.0.0/8") && !in("fd00::/8")) {
			t.Fatalf("issued for %s", ip)
		}
	}
}
