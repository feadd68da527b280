package approver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"maps"
	"net"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

const kubeletClientSigner = "kubernetes.io/kube-apiserver-client-kubelet"

func subject(user string, groups ...string) func(*request) {
	return func(r *request) { r.Subject = pkix.Name{CommonName: user, Organization: groups} }
}

func extension(t *testing.T, id asn1.ObjectIdentifier, value any) func(*request) {
	t.Helper()
	der, err := asn1.Marshal(value)
	must.Succeed(t, err)
	return func(r *request) { r.ExtraExtensions = []pkix.Extension{{Id: id, Value: der}} }
}

func rawSAN(t *testing.T, tag int, value []byte) func(*request) {
	t.Helper()
	return extension(t, asn1.ObjectIdentifier{2, 5, 29, 17}, []asn1.RawValue{{Class: asn1.ClassContextSpecific, Tag: tag, Bytes: value}})
}

func TestCompromisedWorkerGetsNoOtherIdentity(t *testing.T) {
	t.Parallel()
	victim, n := worker(t, shared, "10.0.10.1").promote(), worker(t, shared, "10.0.10.2")
	weakKey, err := ecdsa.GenerateKey(elliptic.P224(), rand.Reader)
	must.Succeed(t, err)

	for name, as := range map[string]*kube.Client{"gate": n.gate, "pod": n.pod("rbacgate"), "bootstrap token": n.bootstrap()} {
		for _, test := range []struct {
			name, rule string
			change     func(*request)
		}{
			{"an administrator", "subject", subject("kubernetes-admin", "kubeadm:cluster-admins")},
			{"one more group", "subject", subject(names.GateUserPrefix+n.name, names.GatesGroup, "kubeadm:cluster-admins")},
			{"a kubelet", "subject", subject("system:node:"+victim.name, "system:nodes")},
			{"the controller manager", "subject", subject("system:kube-controller-manager")},
			{"another node's gate", "subject", subject(names.GateUserPrefix+victim.name, names.GatesGroup)},
			{"a UID attribute", "subject", func(r *request) {
				r.Subject.ExtraNames = []pkix.AttributeTypeAndValue{{Type: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57683, 2}, Value: "0"}}
			}},
			{"server auth too", "usages", func(r *request) { r.usages = append(r.usages, "server auth") }},
			{"a CA", "extensions", extension(t, asn1.ObjectIdentifier{2, 5, 29, 19}, struct{ CA bool }{true})},
			{"a name", "extensions", func(r *request) { r.DNSNames = []string{"kubernetes"} }},
			{"a weak key", "key", func(r *request) { r.key = weakKey }},
			{"a second block", "encoding", func(r *request) { r.suffix = string(shared.CA.CertPEM) }},
			{"no expiry", "expiry", func(r *request) { r.seconds = 0 }},
		} {
			t.Run(name+" asks for "+test.name, func(t *testing.T) {
				submit(t, shared, as, n.client().with(test.change)).expect("Denied: rule " + test.rule)
			})
		}
		if as != n.gate {
			submit(t, shared, as, n.serving("10.0.10.2")).expect("Denied: rule serving-requester")
		}
	}
	n.ask(n.client().with(func(r *request) { r.seconds = 365 * 86400 })).expect("Pending: rule max-lifetime")
	n.ask(n.client()).issued()
}

func TestCompromisedWorkerGetsNoOtherAddress(t *testing.T) {
	t.Parallel()
	controlPlane := worker(t, shared, "10.0.11.1", "fd00:11::1").promote()
	worker(t, shared, "10.0.11.2", "::ffff:10.0.11.3")
	const own = "10.0.11.9"
	lies := map[string]string{
		"10.0.11.1":   "other-nodes",
		"fd00:11::1":  "other-nodes",
		"10.0.11.2":   "other-nodes",
		"10.0.11.3":   "other-nodes", // its owner spells it as IPv6
		"127.0.0.1":   "api-server",  // only its certificate says so
		"10.96.0.1":   "api-server",
		apiEndpoint:   "api-server",
		"10.96.0.10":  "services",
		virtualIP:     "denied-cidrs",
		"192.168.0.1": "allowed-cidrs",
		"::1":         "loopback",
	}
	n := worker(t, shared)
	n.list(append(slices.Collect(maps.Keys(lies)), own, "0.0.0.0")...)
	for address, rule := range lies {
		t.Run(address, func(t *testing.T) { submit(t, shared, n.gate, n.serving(own, address)).expect("Pending: rule " + rule) })
	}

	for name, test := range map[string]struct {
		*request
		want string
	}{
		"an unlisted address":   {n.serving("10.0.11.10"), "Pending: rule node-address"},
		"the API server's name": {n.serving("kubernetes.default.svc"), "Pending: rule dns-names"},
		"another node's name":   {n.serving(controlPlane.name), "Pending: rule dns-names"},
		"a wildcard":            {n.serving("*.gates.example"), "Denied: rule san-values"},
		"every address":         {n.serving("0.0.0.0"), "Denied: rule san-values"},
		"a mapped address":      {n.serving().with(rawSAN(t, 7, net.ParseIP("10.0.11.1").To16())), "Denied: rule "}, // from Go 1.27 it does not even parse
		"an email address":      {n.serving(own).with(func(r *request) { r.EmailAddresses = []string{"a@example.com"} }), "Denied: rule san-kinds"},
		"no name":               {n.serving(), "Denied: rule san-kinds"},
		"a kubelet's subject":   {n.serving(own).with(subject("system:node:"+controlPlane.name, "system:nodes")), "Denied: rule subject"},
		"its own address":       {n.serving(own), "Approved"},
	} {
		t.Run(name, func(t *testing.T) { submit(t, shared, n.gate, test.request).expect(test.want) })
	}

	// Nor do its lies keep a control-plane node from renewing.
	controlPlane.ask(controlPlane.serving("10.0.11.1", "fd00:11::1")).issued()
}

func TestNodeNameCannotMakeAnothersDNSName(t *testing.T) {
	t.Parallel()
	victim := worker(t, shared)
	for name, rule := range map[string]string{
		victim.name + ".gates.example": "other-nodes",
		"kubernetes.default":           "api-server",
		"webhook.security.svc":         "services",
	} {
		n := absentNode(t, shared, name).register()
		n.ask(n.serving(name)).expect("Pending: rule " + rule)
	}
}

func TestRaceForAnAddress(t *testing.T) {
	t.Parallel()
	t.Run("owner first", func(t *testing.T) {
		liar := worker(t, shared)
		for i := range 10 {
			address := fmt.Sprintf("10.0.12.%d", i+1)
			worker(t, shared, address)
			liar.list(address)
			liar.ask(liar.serving(address)).expect("Pending: rule other-nodes")
		}
	})
	t.Run("liar first", func(t *testing.T) {
		const address = "10.0.12.200"
		liar := worker(t, shared, address)
		liar.ask(liar.serving(address)).expect("Approved") // the documented limit: nothing says that it lies

		owner := worker(t, shared, address)
		owners := owner.ask(owner.serving(address)).expect("Pending: rule other-nodes: " + address + " is also listed by Node " + liar.name)
		renewal := liar.ask(liar.serving(address)).expect("Pending: rule other-nodes")
		must.Succeed(t, liar.delete())
		owners.expect("Approved")
		renewal.expect("Pending: rule node-exists")
	})
}

func TestCredentialMustBeTiedToALiveNode(t *testing.T) {
	t.Parallel()
	h, n := shared.T(t), worker(t, shared)

	unbound := h.ServiceAccount(namespace, "rbacgate", cluster.TokenOptions{}).Token
	nodeBound, err := boundToken(t, shared.Client, "rbacgate", "Node", metav1.ObjectMeta{Name: n.name})
	must.Succeed(t, err)
	for _, token := range []string{unbound, nodeBound} {
		as := connect(t, shared.RESTConfig(cluster.Credential{Token: token}))
		submit(t, shared, as, n.client()).expect("Denied: rule node-binding")
	}

	outsider := cluster.UniqueName("outsider")
	h.Grant(cluster.User("system:serviceaccount:"+namespace+":"+outsider), requestCertificates())
	submit(t, shared, n.pod(outsider), n.client()).expect("Pending: rule trusted-account")

	oldPod := n.pod("rbacgate")
	submit(t, shared, oldPod, n.client()).expect("Approved")
	othersPod, _ := worker(t, shared).run("rbacgate")
	if _, err := boundToken(t, n.kubelet, "rbacgate", "Pod", othersPod); !apierrors.IsForbidden(err) {
		t.Errorf("a kubelet asking for the token of a pod on another node: %v", err)
	}
	must.Succeed(t, n.delete())
	n.ask(n.client()).expect("Pending: rule node-exists")
	n.register()
	submit(t, shared, oldPod, n.client()).expect("Denied: rule node-uid")
}

func TestOthersRequestsAreUntouched(t *testing.T) {
	t.Parallel()
	h, n := shared.T(t), worker(t, shared, "10.0.13.1").promote()
	asUser := func(user string, groups ...string) *kube.Client {
		h.Grant(cluster.User(user), requestCertificates())
		return connect(t, shared.RESTConfig(cluster.Credential{Cert: shared.CA.Client(user, groups...)}))
	}
	asKubelet := subject("system:node:"+n.name, "system:nodes")
	others := []*csr{
		submit(t, shared, n.kubelet, n.serving("10.0.13.1").with(asKubelet)),
		submit(t, shared, n.kubelet, n.client()),
		submit(t, shared, shared.Client, n.client()),
		submit(t, shared, asUser(names.GateUserPrefix+n.name), n.client()),
		submit(t, shared, asUser("system:bootstrap:abcdef", "system:bootstrappers:kubeadm:default-node-token"), n.client()),
		// The controller manager, whose signer this is, does not approve these either.
		n.ask(n.client().with(asKubelet).to(kubeletClientSigner)),
		submit(t, shared, n.bootstrap(), n.client().with(asKubelet).to(kubeletClientSigner)),
	}
	n.ask(n.client()).issued() // so the approver has seen all those before it
	for _, made := range others {
		made.expectUntouched()
	}
}
