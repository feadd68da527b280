package policy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509/pkix"
	"encoding/asn1"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

type change = func(*scene)

func rightRequests() map[string]change {
	return map[string]change{
		"renewal":           func(*scene) {},
		"pod token":         func(s *scene) { s.asPod() },
		"bootstrap token":   func(s *scene) { s.asBootstrap() },
		"client, no ranges": func(s *scene) { s.allow("") },
		"P-256":             func(s *scene) { s.key = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) },
		"RSA": func(s *scene) {
			s.key, s.csr.Spec.Usages = must(rsa.GenerateKey(rand.Reader, 2048)), []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth, certificatesv1.UsageKeyEncipherment, certificatesv1.UsageDigitalSignature}
		},
		"CRLF": func(s *scene) {
			s.encode = func(der []byte) []byte { return []byte(strings.ReplaceAll(string(encodePEM(der)), "\n", "\r\n")) }
		},
		"dual stack":                     func(s *scene) { s.serving("10.0.0.2", "fd00::2") },
		"allowed names":                  func(s *scene) { s.serving("w.example", "w.example.gates.example", "shared.example") },
		"allowed name of a Service":      func(s *scene) { s.serving("rbacgate.rbacgate-system.svc") },
		"loopback by name":               func(s *scene) { s.allow("127.0.0.0/8").claim("127.0.0.2") },
		"control plane, no ranges":       func(s *scene) { s.promote().allow("").serving("10.0.0.2").cluster = nil },
		"control plane, its API address": func(s *scene) { s.promote().claim("10.0.0.201") },
		"control plane, worker lies":     func(s *scene) { s.promote().claim("10.0.0.3") },
	}
}

// wrongRequests are grouped by the rule that must stop them.
func wrongRequests() map[string]map[string]change {
	attribute := func(value string, id ...int) change {
		return func(s *scene) {
			// With ExtraNames, crypto/x509 leaves out the field of the same type.
			s.template.Subject.ExtraNames = append([]pkix.AttributeTypeAndValue{{Type: id, Value: value}}, slices.Concat(s.template.Subject.ToRDNSequence()...)...)
		}
	}
	around := func(before, after string) change {
		return func(s *scene) {
			s.encode = func(der []byte) []byte { return []byte(before + string(encodePEM(der)) + after) }
		}
	}
	ownIP := generalName(7, []byte{10, 0, 0, 2})
	return map[string]map[string]change{
		"trusted-account": {
			"other account":   func(s *scene) { s.asPod().csr.Spec.Username += "-2" },
			"none is trusted": func(s *scene) { s.asPod().options.TrustedAccounts = nil },
		},
		"node-binding": {
			"unbound token":    func(s *scene) { s.asPod().csr.Spec.Extra = nil },
			"node-bound token": func(s *scene) { delete(s.asPod().csr.Spec.Extra, kube.ExtraPodUID) },
			"no node UID":      func(s *scene) { delete(s.asPod().csr.Spec.Extra, kube.ExtraNodeUID) },
			"no node group":    func(s *scene) { s.asBootstrap().csr.Spec.Groups = []string{names.BootstrapGroup} },
			"two node groups": func(s *scene) {
				s.asBootstrap().csr.Spec.Groups = append(names.BootstrapGroups("cp"), names.BootstrapGroups("w.example")...)
			},
			"empty name": func(s *scene) {
				s.csr.Spec.Username, s.template.Subject = names.GateUserPrefix, names.ClientSubject("")
			},
			"path as a name": func(s *scene) { s.csr.Spec.Username += "/../cp" },
		},
		"serving-requester": {
			"pod token":       func(s *scene) { s.asPod().serving("10.0.0.2") },
			"bootstrap token": func(s *scene) { s.asBootstrap().serving("10.0.0.2") },
		},
		"encoding": {
			"second block":       around("", string(encodePEM(nil))),
			"broken first block": around("-----BEGIN CERTIFICATE REQUEST-----\n!\n", ""),
			"oversized":          around("", strings.Repeat("\n", maxRequestBytes)),
			"not PEM":            func(s *scene) { s.encode = slices.Clone },
			"not DER":            func(s *scene) { s.encode = func(der []byte) []byte { return encodePEM(der[1:]) } },
		},
		"key": {
			"P-224":    func(s *scene) { s.key = must(ecdsa.GenerateKey(elliptic.P224(), rand.Reader)) },
			"RSA 1024": func(s *scene) { s.key = must(rsa.GenerateKey(rand.Reader, 1024)) },
		},
		"signature": {
			"altered": func(s *scene) {
				s.encode = func(der []byte) []byte { der[len(der)-9]++; return encodePEM(der) }
			},
		},
		"subject": {
			"another node":           func(s *scene) { s.template.Subject = names.ClientSubject("cp") },
			"another node, by token": func(s *scene) { s.asBootstrap().template.Subject = names.ClientSubject("w-example") },
			"another group":          func(s *scene) { s.template.Subject.Organization = []string{"kubeadm:cluster-admins"} },
			"one more group":         attribute("kubeadm:cluster-admins", 2, 5, 4, 10),
			"hidden common name":     attribute("kubernetes-admin", 2, 5, 4, 3),
			"UID":                    attribute("0", 1, 3, 6, 1, 4, 1, 57683, 2),
			"serving as client":      func(s *scene) { s.template.Subject = names.ServingSubject("w.example") },
			"kubelet":                func(s *scene) { s.serving("10.0.0.2").template.Subject.CommonName = "system:node:w.example" },
		},
		"usages": {
			"serving with client auth": func(s *scene) {
				s.serving("10.0.0.2")
				s.csr.Spec.Usages = append(s.csr.Spec.Usages, certificatesv1.UsageClientAuth)
			},
			"cert sign":         func(s *scene) { s.csr.Spec.Usages = append(s.csr.Spec.Usages, "cert sign") },
			"no extended usage": func(s *scene) { s.csr.Spec.Usages = []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature} },
		},
		"extensions": {
			"CA":              func(s *scene) { s.extension(asn1.ObjectIdentifier{2, 5, 29, 19}, struct{ CA bool }{true}) },
			"client with SAN": func(s *scene) { s.template.DNSNames = []string{"w.example"} },
			"serving with extended usage": func(s *scene) {
				s.serving("10.0.0.2").extension(asn1.ObjectIdentifier{2, 5, 29, 37}, []asn1.ObjectIdentifier{{2, 5, 29, 37, 0}})
			},
			"Microsoft's extension request": func(s *scene) { s.attribute(1, 1, 3, 6, 1, 4, 1, 311, 2, 1, 14) },
			"two extension requests":        func(s *scene) { s.attribute(2, 1, 2, 840, 113549, 1, 9, 14) },
		},
		"san-kinds": {
			"none":          func(s *scene) { s.serving() },
			"email":         func(s *scene) { s.serving("10.0.0.2").template.EmailAddresses = []string{"a@example.com"} },
			"URI":           func(s *scene) { s.serving("10.0.0.2").template.URIs = []*url.URL{{Scheme: "spiffe", Host: "example"}} },
			"registered ID": func(s *scene) { s.serving().sans(ownIP, generalName(8, []byte{42, 3})) },
		},
		"san-values": {
			"unspecified":      func(s *scene) { s.promote().allow("").claim("0.0.0.0") },
			"multicast":        func(s *scene) { s.promote().allow("").claim("ff02::1") },
			"wildcard":         func(s *scene) { s.serving("*.gates.example") },
			"upper case":       func(s *scene) { s.serving("W.example") },
			"NUL":              func(s *scene) { s.serving("w.example\x00.other") },
			"IP as a DNS name": func(s *scene) { s.named("10.0.0.9").sans(generalName(2, []byte("10.0.0.9"))) },
		},
		"expiry": {
			"unset": func(s *scene) { s.csr.Spec.ExpirationSeconds = nil },
		},
		"node-exists": {
			"missing":       func(s *scene) { s.node = testNode("elsewhere", true) },
			"being deleted": func(s *scene) { s.node.DeletionTimestamp = new(metav1.Now()) },
		},
		"node-uid": {
			"Node was replaced": func(s *scene) { s.asPod().node.UID = "new" },
		},
		"max-lifetime": {
			"a second over": func(s *scene) { *s.csr.Spec.ExpirationSeconds++ },
			"the largest":   func(s *scene) { *s.csr.Spec.ExpirationSeconds = 1<<31 - 1 },
		},
		"workers": {
			"its address":   func(s *scene) { s.allow("").serving("10.0.0.2") },
			"a shared name": func(s *scene) { s.allow("").serving("shared.example") },
		},
		"node-address": {
			"unlisted":      func(s *scene) { s.serving("10.0.0.2", "10.0.0.9") },
			"control plane": func(s *scene) { s.promote().serving("10.0.0.9") },
			"ExternalIP":    func(s *scene) { s.serving("10.0.0.2").node.Status.Addresses[0].Type = "ExternalIP" },
		},
		"allowed-cidrs": {
			"worker":        func(s *scene) { s.claim("192.168.0.1") },
			"control plane": func(s *scene) { s.promote().claim("192.168.0.1") },
			"other family":  func(s *scene) { s.allow("::/0").serving("10.0.0.2") },
		},
		"denied-cidrs": {
			"worker":        func(s *scene) { s.claim("10.0.0.100") },
			"control plane": func(s *scene) { s.promote().allow("").claim("10.0.0.100") },
		},
		"loopback": {
			"control plane": func(s *scene) { s.promote().allow("").claim("127.0.0.1") },
			"all of IPv4":   func(s *scene) { s.allow("0.0.0.0/0").claim("127.0.0.2") },
			"all of IPv6":   func(s *scene) { s.allow("::/0").claim("::1") },
		},
		"dns-names": {
			"unlisted":       func(s *scene) { s.promote().serving("kubernetes.default.svc") },
			"another node's": func(s *scene) { s.promote().serving("cp.gates.example") },
			"a subdomain":    func(s *scene) { s.serving("a.shared.example") },
		},
		"other-nodes": {
			"control plane's":    func(s *scene) { s.claim("10.0.0.1") },
			"worker's":           func(s *scene) { s.claim("10.0.0.3") },
			"listed as mapped":   func(s *scene) { s.claim("10.0.0.4") },
			"listed with a zone": func(s *scene) { s.claim("fd00::3") },
			"ExternalIP":         func(s *scene) { s.claim("10.0.0.5") },
			"InternalDNS":        func(s *scene) { s.named("taken.example") },
			"another's pattern":  func(s *scene) { s.named("cp.gates.example") },
		},
		"api-server": {
			"certificate's address":  func(s *scene) { s.claim("10.0.0.200") },
			"certificate's name":     func(s *scene) { s.named("kubernetes") },
			"certificate's wildcard": func(s *scene) { s.named("a.api.example") },
			"endpoint":               func(s *scene) { s.claim("10.0.0.201") },
			"Service":                func(s *scene) { s.claim("10.96.0.1") },
			"unknown":                func(s *scene) { s.serving("10.0.0.2").cluster = nil },
		},
		"services": {
			"IPv4": func(s *scene) { s.claim("10.96.0.10") },
			"IPv6": func(s *scene) { s.claim("fd00:96::a") },
			"unpublished ranges": func(s *scene) {
				s.serving("10.0.0.2").cluster.ServiceIPs = []netip.Addr{netip.MustParseAddr("10.96.0.1")}
			},
			"name": func(s *scene) { s.named("webhook.security.svc") },
		},
	}
}

// attribute adds an attribute whose values are that many empty lists.
func (s *scene) attribute(values int, id ...int) {
	//nolint:staticcheck // the only way to add one
	s.template.Attributes = []pkix.AttributeTypeAndValueSET{{Type: id, Value: make([][]pkix.AttributeTypeAndValue, values)}}
}

func changed(t *testing.T, change change) *Request {
	t.Helper()
	s := clientScene()
	change(s)
	return s.request(t, s.der())
}

func TestRightRequestsAreApproved(t *testing.T) {
	for name, change := range rightRequests() {
		if v := judge(changed(t, change), rules()); v.Outcome != Approved {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

// Each rule is taken out of the list in turn, and some wrong request must then
// be approved. So none can be deleted, or emptied, without a test failing.
func TestEveryRuleIsNeeded(t *testing.T) { expectEveryRuleNeeded(t, forCluster, wrongRequests()) }

func rulesFor(s scope) []rule {
	return slices.DeleteFunc(rules(), func(r rule) bool { return r.scope&s == 0 })
}

func expectEveryRuleNeeded(t *testing.T, s scope, cases map[string]map[string]change) {
	if len(cases) != len(rulesFor(s)) {
		t.Errorf("there are cases for %d rules, and %d rules", len(cases), len(rulesFor(s)))
	}
	for i, rule := range rulesFor(s) {
		t.Run(rule.name, func(t *testing.T) {
			var without []Outcome
			for name, change := range cases[rule.name] {
				r := changed(t, change)
				if v := judge(r, rules()); v.Rule != rule.name || v.Reason != rule.reason || v.Outcome == Approved {
					t.Errorf("%s: %+v", name, v)
				}
				without = append(without, judge(r, slices.Delete(rulesFor(s), i, i+1)).Outcome)
			}
			// A request with no node fails the later rules too, but would be left pending.
			if rule.name == "node-binding" && slices.Contains(without, Pending) {
				return
			}
			// These requesters have no node either, but would be told the wrong cure.
			if rule.name != "requester" && rule.name != "trusted-account" && !slices.Contains(without, Approved) {
				t.Errorf("without the rule, no case is approved: %v", without)
			}
		})
	}
}

func TestOthersRequestsAreNotExamined(t *testing.T) {
	for name, change := range map[string]change{
		"kubelet": func(s *scene) {
			s.csr.Spec.Username, s.csr.Spec.Groups = "system:node:w.example", []string{"system:nodes"}
		},
		"gate's name alone":        func(s *scene) { s.csr.Spec.Groups = nil },
		"gate's group alone":       func(s *scene) { s.csr.Spec.Username = "alice" },
		"kubeadm's token":          func(s *scene) { s.asBootstrap().csr.Spec.Groups = []string{"system:bootstrappers"} },
		"bootstrap group alone":    func(s *scene) { s.asBootstrap().csr.Spec.Username = "alice" },
		"other account, no label":  func(s *scene) { s.asPod().csr.Spec.Username += "-2"; s.csr.Labels = nil },
		"user with a pod's extras": func(s *scene) { s.asPod().csr.Spec.Username = "alice" },
		"other signer":             func(s *scene) { s.csr.Spec.SignerName += "-kubelet" },
		"already denied": func(s *scene) {
			s.csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateDenied}}
		},
		"already failed": func(s *scene) {
			s.csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateFailed}}
		},
	} {
		if changed(t, change) != nil {
			t.Errorf("%s: taken for a gate's request", name)
		}
	}
}

func TestManualListsTheRules(t *testing.T) {
	var listed, want []string
	for line := range strings.Lines(string(must(os.ReadFile("../../../docs/issuer.md")))) {
		if cells := strings.Split(strings.ReplaceAll(line, "`", ""), " | "); len(cells) == 5 && (cells[3] == string(Denied) || cells[3] == string(Pending)) {
			listed = append(listed, strings.Trim(strings.Join(cells[:4], " "), "| "))
		}
	}
	scopes := map[scope]string{forAll: "all", forCluster: "approver", forOwn: "signer", forNodes: "nodes", forOwnPod: "pods"}
	for _, rule := range rules() {
		want = append(want, strings.Join([]string{rule.name, rule.reason, scopes[rule.scope], string(rule.otherwise)}, " "))
	}
	if !slices.Equal(listed, want) {
		t.Errorf("docs/issuer.md lists\n%q, want\n%q", listed, want)
	}
}

func TestUntrustedPodCannotCrowdOutItsNodesGate(t *testing.T) {
	r := changed(t, func(s *scene) { s.asPod().csr.Spec.Username = "system:serviceaccount:tenant:default" })
	if r.Owner() != (Owner{Namespace: "tenant"}) {
		t.Errorf("it queues as %+v", r.Owner())
	}
}

// From Go 1.27 it does not even parse, so which rule stops it depends on the Go.
func TestIPv4MappedAddressIsDenied(t *testing.T) {
	r := changed(t, func(s *scene) { s.serving().sans(generalName(7, net.ParseIP("10.0.0.2").To16())) })
	if v := judge(r, rules()); v.Outcome != Denied {
		t.Errorf("got %+v", v)
	}
}
