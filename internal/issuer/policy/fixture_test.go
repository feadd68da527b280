package policy

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/problem"
)

const trustedUser = "system:serviceaccount:rbacgate-system:rbacgate"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func approver(options Options, problems *problem.List) *Policy {
	return ForApprover(options, names.ServingSigner, names.ClientSigner, problems)
}

func testNode(name string, controlPlane bool, internalIPs ...string) *corev1.Node {
	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name), Labels: map[string]string{}}}
	if controlPlane {
		object.Labels[kube.ControlPlaneLabel] = ""
	}
	for _, ip := range internalIPs {
		object.Status.Addresses = append(object.Status.Addresses, corev1.NodeAddress{Type: "InternalIP", Address: ip})
	}
	return object
}

// scene is a request in a small cluster. It starts as the right request of the
// gate on worker w.example, and each case spoils one thing.
type scene struct {
	policy   func(Options, *problem.List) *Policy
	options  Options
	csr      certificatesv1.CertificateSigningRequest
	template x509.CertificateRequest
	key      crypto.Signer
	encode   func(der []byte) []byte
	node     *corev1.Node
	others   []*corev1.Node
	cluster  *ClusterAddresses
	backs    []string
	caErr    error
}

func encodePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
}

func clientScene() *scene {
	other := testNode("other", false, "10.0.0.3", "::FFFF:10.0.0.4", "FD00:0::3%eth0")
	other.Status.Addresses = append(other.Status.Addresses, corev1.NodeAddress{Type: "ExternalIP", Address: "10.0.0.5"}, corev1.NodeAddress{Type: "InternalDNS", Address: "Taken.Example."})
	return &scene{
		policy: approver,
		options: Options{
			TrustedAccounts: []string{"rbacgate-system/rbacgate"}, MaxLifetime: DefaultMaxLifetime,
			AllowedCIDRs: []string{"10.0.0.0/8", "fd00::/8"}, DeniedCIDRs: []string{"10.0.0.100/32"},
			DNSNames: []string{"{node}", "{node}.gates.example", "shared.example", "rbacgate.rbacgate-system.svc"},
		},
		csr: certificatesv1.CertificateSigningRequest{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{names.UsageLabel: names.UsageClient}},
			Spec: certificatesv1.CertificateSigningRequestSpec{
				SignerName: names.ClientSigner, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth}, ExpirationSeconds: new(int32(30 * 86400)),
				Username: names.GateUserPrefix + "w.example", Groups: []string{names.GatesGroup, "system:authenticated"},
			},
		},
		template: x509.CertificateRequest{Subject: names.ClientSubject("w.example")},
		key:      ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)),
		encode:   encodePEM,
		node:     testNode("w.example", false, "10.0.0.2", "fd00::2"),
		others:   []*corev1.Node{testNode("cp", true, "10.0.0.1"), other},
		cluster: &ClusterAddresses{
			Certificate:  &x509.Certificate{DNSNames: []string{"kubernetes", "*.api.example"}, IPAddresses: []net.IP{net.ParseIP("10.0.0.200")}},
			APIServer:    []string{"10.96.0.1", "10.0.0.201"},
			ServiceCIDRs: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16"), netip.MustParsePrefix("fd00:96::/108")},
		},
	}
}

func (s *scene) serving(sans ...string) *scene {
	s.csr.Spec.SignerName, s.csr.Spec.Usages = names.ServingSigner, []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth}
	s.template.Subject = names.ServingSubject(s.node.Name)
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
	s.node.Status.Addresses = append(s.node.Status.Addresses, corev1.NodeAddress{Type: "InternalIP", Address: ip})
	return s.serving(ip)
}

// named renames the Node, whose gate then asks for that name.
func (s *scene) named(name string) *scene {
	s.node, s.csr.Spec.Username = testNode(name, false), names.GateUserPrefix+name
	return s.serving(name)
}

func (s *scene) promote() *scene {
	s.node.Labels[kube.ControlPlaneLabel] = ""
	return s
}

func (s *scene) allow(cidrs string) *scene {
	s.options.AllowedCIDRs = strings.Fields(cidrs)
	return s
}

func (s *scene) asPod() *scene {
	s.csr.Spec.Username, s.csr.Spec.Groups = trustedUser, []string{"system:serviceaccounts"}
	s.csr.Spec.Extra = map[string]certificatesv1.ExtraValue{kube.ExtraPodUID: {"pod"}, kube.ExtraNodeName: {"w.example"}, kube.ExtraNodeUID: {"uid-w.example"}}
	return s
}

// toSigner sends a serving request to a signer with no setting but the trusted account.
func (s *scene) toSigner() *scene {
	s.policy, s.csr.Spec.SignerName = ForSigner, names.OwnSigner
	s.options = Options{TrustedAccounts: s.options.TrustedAccounts, MaxLifetime: DefaultMaxLifetime}
	s.cluster = &ClusterAddresses{APIServer: []string{"10.96.0.1"}}
	return s
}

// asTenant asks the signer from a pod in the namespace, which is behind its Services
// web, api and kubernetes. In each, SERVICE-0 is its hostname and SERVICE-1 another pod's.
func (s *scene) asTenant(namespace string, sans ...string) *scene {
	s.asPod().serving(sans...).toSigner()
	s.csr.Spec.Username, s.backs = "system:serviceaccount:"+namespace+":app", []string{"web", "api", "kubernetes"}
	return s
}

func (s *scene) asBootstrap() *scene {
	s.csr.Spec.Username, s.csr.Spec.Groups = names.BootstrapUserPrefix+"abcdef", names.BootstrapGroups("w.example")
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

// request returns nil for a CSR that the policy leaves alone.
func (s *scene) request(t testing.TB, der []byte) *Request {
	t.Helper()
	var problems problem.List
	policy := s.policy(s.options, &problems)
	if err := problems.Err(); err != nil {
		t.Fatal(err)
	}
	s.csr.Spec.Request = s.encode(der)
	r := policy.Parse(&s.csr)
	if r == nil {
		return nil
	}
	r.Facts = Facts{Nodes: NewNodes(), Cluster: s.cluster, CAErr: s.caErr}
	for _, object := range append(s.others, s.node) {
		r.Nodes.Set(NodeOf(object))
	}
	r.Node = r.Nodes.get(r.Owner().Node)
	// Every Service has other endpoints, and the scene's have the pod too.
	for _, service := range append(r.Services(), s.backs...) {
		endpoints := []discoveryv1.Endpoint{{}, {Hostname: new(service + "-1"), TargetRef: &corev1.ObjectReference{Kind: "Pod", UID: "other"}}}
		if slices.Contains(s.backs, service) {
			endpoints = append(endpoints, discoveryv1.Endpoint{Hostname: new(service + "-0"), TargetRef: &corev1.ObjectReference{Kind: "Pod", UID: types.UID(r.who.podUID)}})
		}
		r.AddEndpoints(service, &discoveryv1.EndpointSlice{Endpoints: endpoints})
	}
	return r
}
