package issuer

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/rbacgate/rbacgate/internal/admin/bootstrap"
	"github.com/rbacgate/rbacgate/internal/cli"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

const trustedUser = "system:serviceaccount:rbacgate-system:rbacgate"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parseSettings(args ...string) (*Settings, error) { return parseWith((*Options).AddFlags, args) }

func parseWith(addFlags func(*Options, *cli.Flags), args []string) (*Settings, error) {
	var options Options
	var problems cli.Problems
	flags := cli.NewFlags("approver", "")
	addFlags(&options, flags)
	must(flags.Parse(args, 0, io.Discard, &problems))
	settings := options.Settings(&problems)
	return settings, problems.Err()
}

func testNode(name string, controlPlane bool, internalIPs ...string) *kube.Node {
	object := &kube.Node{Metadata: kube.ObjectMeta{Name: name, UID: "uid-" + name, Labels: map[string]string{}}}
	if controlPlane {
		object.Metadata.Labels[kube.ControlPlaneLabel] = ""
	}
	for _, ip := range internalIPs {
		object.Status.Addresses = append(object.Status.Addresses, kube.NodeAddress{Type: "InternalIP", Address: ip})
	}
	return object
}

// scene is a request in a small cluster. It starts as the right request of the
// gate on worker w.example, and each case spoils one thing.
type scene struct {
	addFlags func(*Options, *cli.Flags)
	flags    []string
	csr      kube.CSR
	template x509.CertificateRequest
	key      crypto.Signer
	encode   func(der []byte) []byte
	node     *kube.Node
	others   []*kube.Node
	cluster  *clusterAddresses
	backs    []string
	caErr    error
}

func encodePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
}

func clientScene() *scene {
	other := testNode("other", false, "10.0.0.3", "::FFFF:10.0.0.4", "FD00:0::3%eth0")
	other.Status.Addresses = append(other.Status.Addresses, kube.NodeAddress{Type: "ExternalIP", Address: "10.0.0.5"}, kube.NodeAddress{Type: "InternalDNS", Address: "Taken.Example."})
	return &scene{
		addFlags: (*Options).AddFlags,
		flags: []string{
			"--trusted-service-accounts=rbacgate-system/rbacgate", "--denied-cidrs=10.0.0.100/32",
			"--allowed-dns-names={node},{node}.gates.example,shared.example,rbacgate.rbacgate-system.svc",
			"--allowed-cidrs=10.0.0.0/8,fd00::/8",
		},
		csr: kube.CSR{
			Metadata: kube.ObjectMeta{Labels: map[string]string{names.UsageLabel: names.UsageClient}},
			Spec: kube.CSRSpec{
				SignerName: names.ClientSigner, Usages: []string{usageSignature, usageClientAuth}, ExpirationSeconds: 30 * 86400,
				Username: names.GateUserPrefix + "w.example", Groups: []string{names.GatesGroup, "system:authenticated"},
			},
		},
		template: x509.CertificateRequest{Subject: names.ClientSubject("w.example")},
		key:      ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)),
		encode:   encodePEM,
		node:     testNode("w.example", false, "10.0.0.2", "fd00::2"),
		others:   []*kube.Node{testNode("cp", true, "10.0.0.1"), other},
		cluster: &clusterAddresses{
			certificate:  &x509.Certificate{DNSNames: []string{"kubernetes", "*.api.example"}, IPAddresses: []net.IP{net.ParseIP("10.0.0.200")}},
			apiServer:    []string{"10.96.0.1", "10.0.0.201"},
			serviceCIDRs: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16"), netip.MustParsePrefix("fd00:96::/108")},
		},
	}
}

func (s *scene) serving(sans ...string) *scene {
	s.csr.Spec.SignerName, s.csr.Spec.Usages = names.ServingSigner, []string{usageSignature, usageServerAuth}
	s.template.Subject = names.ServingSubject(s.node.Metadata.Name)
	for _, san := range sans {
		if ip := net.ParseIP(san); ip != nil {
			s.template.IPAddresses = append(s.template.IPAddresses, ip)
		} else {
			s.template.DNSNames = append(s.template.DNSNames, san)
		}
	}
	return s
}

// claim has the Node list an address, and its gate ask for it.
func (s *scene) claim(ip string) *scene {
	s.node.Status.Addresses = append(s.node.Status.Addresses, kube.NodeAddress{Type: "InternalIP", Address: ip})
	return s.serving(ip)
}

// named renames the Node, whose gate then asks for that name.
func (s *scene) named(name string) *scene {
	s.node, s.csr.Spec.Username = testNode(name, false), names.GateUserPrefix+name
	return s.serving(name)
}

func (s *scene) promote() *scene {
	s.node.Metadata.Labels[kube.ControlPlaneLabel] = ""
	return s
}

func (s *scene) allow(cidrs string) *scene {
	s.flags[len(s.flags)-1] = "--allowed-cidrs=" + cidrs
	return s
}

func (s *scene) asPod() *scene {
	s.csr.Spec.Username, s.csr.Spec.Groups = trustedUser, []string{"system:serviceaccounts"}
	s.csr.Spec.Extra = map[string][]string{kube.ExtraPodUID: {"pod"}, kube.ExtraNodeName: {"w.example"}, kube.ExtraNodeUID: {"uid-w.example"}}
	return s
}

// toSigner sends a serving request to a signer with no setting but the trusted account.
func (s *scene) toSigner() *scene {
	s.addFlags, s.flags, s.csr.Spec.SignerName = (*Options).AddSignerFlags, s.flags[:1], names.OwnSigner
	s.cluster = &clusterAddresses{apiServer: []string{"10.96.0.1"}}
	return s
}

// asTenant asks the signer from a pod in the namespace, which is behind its Services web, api and kubernetes.
func (s *scene) asTenant(namespace string, sans ...string) *scene {
	s.asPod().serving(sans...).toSigner()
	s.csr.Spec.Username, s.backs = "system:serviceaccount:"+namespace+":app", []string{"web", "api", "kubernetes"}
	return s
}

func (s *scene) asBootstrap() *scene {
	s.csr.Spec.Username, s.csr.Spec.Groups = bootstrap.UserPrefix+"abcdef", bootstrap.Groups("w.example")
	return s
}

func (s *scene) extension(id asn1.ObjectIdentifier, value any) {
	s.template.ExtraExtensions = append(s.template.ExtraExtensions, pkix.Extension{Id: id, Value: must(asn1.Marshal(value))})
}

func generalName(tag int, value []byte) asn1.RawValue {
	return asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: tag, Bytes: value}
}

func (s *scene) sans(all ...asn1.RawValue) { s.extension(asn1.ObjectIdentifier{2, 5, 29, 17}, all) }

func (s *scene) der() []byte {
	return must(x509.CreateCertificateRequest(rand.Reader, &s.template, s.key))
}

// request returns nil for a CSR that the approver leaves alone.
func (s *scene) request(t testing.TB, der []byte) *request {
	t.Helper()
	settings, err := parseWith(s.addFlags, s.flags)
	if err != nil {
		t.Fatal(err)
	}
	s.csr.Spec.Request = s.encode(der)
	who, ours := settings.requesterOf(&s.csr)
	if !ours {
		return nil
	}
	r := newRequest(settings, &s.csr.Spec, who)
	r.cluster, r.nodes, r.backs, r.caErr = s.cluster, newNodeIndex(), s.backs, s.caErr
	for _, object := range append(s.others, s.node) {
		r.nodes.set(nodeOf(object))
	}
	r.node = r.nodes.byName[who.node]
	return r
}
