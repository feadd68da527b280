package policy

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

func rightSignerRequests() map[string]change {
	return map[string]change{
		"worker's DaemonSet pod": func(s *scene) { s.asPod().serving("10.0.0.2", "fd00::2").toSigner() },
		"static pod":             func(s *scene) { s.serving("10.0.0.2").toSigner() },
		"control plane":          func(s *scene) { s.promote().claim("10.0.0.3").toSigner().cluster = nil },
		"one Service":            func(s *scene) { s.asTenant("team", names.ServiceDNSNames("web", "team")...) },
		"its own name":           func(s *scene) { s.asTenant("team", names.SidecarDNSNames("web-0.web", "team")...) },
		"two Services":           func(s *scene) { s.asTenant("team", "web.team.svc", "api.team.svc.cluster.local") },
		"tenant's kubernetes":    func(s *scene) { s.asTenant("team", "kubernetes.team.svc") },
		"any subject":            func(s *scene) { s.asTenant("team", "web.team.svc").template.Subject = names.ClientSubject("cp") },
		"approved already": func(s *scene) {
			s.serving("10.0.0.2").toSigner().csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateApproved}}
		},
	}
}

// wrongSignerRequests are grouped by the rule that must stop them.
func wrongSignerRequests() map[string]map[string]change {
	tenant := func(sans ...string) change { return func(s *scene) { s.asTenant("team", sans...) } }
	var many []string
	for i := range maxServices + 1 {
		many = append(many, fmt.Sprintf("web%d.team.svc", i))
	}
	cases := map[string]map[string]change{
		"requester": {
			"kubelet":         func(s *scene) { s.serving("10.0.0.2").toSigner().csr.Spec.Username = "system:node:w.example" },
			"bootstrap token": func(s *scene) { s.asBootstrap().serving("10.0.0.2").toSigner() },
			"user with a pod's extras": func(s *scene) {
				s.asTenant("team", "web.team.svc").csr.Spec.Username = "team:app"
			},
		},
		"node-binding": {"node-bound token": func(s *scene) { delete(s.asPod().serving("10.0.0.2").toSigner().csr.Spec.Extra, kube.ExtraPodUID) }},
		"pod-binding": {
			"unbound token":       func(s *scene) { s.asTenant("team", "web.team.svc").csr.Spec.Extra = nil },
			"path as a namespace": func(s *scene) { s.asTenant("team/../default", "web.team.svc") },
		},
		"node-exists":   {"missing": func(s *scene) { s.serving("10.0.0.2").toSigner().node.DeletionTimestamp = new(metav1.Now()) }},
		"node-uid":      {"Node was replaced": func(s *scene) { s.asPod().serving("10.0.0.2").toSigner().node.UID = "new" }},
		"node-address":  {"unlisted": func(s *scene) { s.asPod().serving("10.0.0.9").toSigner() }},
		"allowed-cidrs": {"outside": func(s *scene) { s.serving("10.0.0.2").toSigner().allow("10.1.0.0/16") }},
		"denied-cidrs":  {"inside": func(s *scene) { s.serving("10.0.0.2").toSigner().options.DeniedCIDRs = []string{"10.0.0.0/16"} }},
		"loopback":      {"listed": func(s *scene) { s.claim("127.0.0.1").toSigner() }},
		"dns-names":     {"a Service's name": func(s *scene) { s.asPod().serving("web.rbacgate-system.svc").toSigner() }},
		"other-nodes":   {"control plane's": func(s *scene) { s.asPod().claim("10.0.0.1").toSigner() }},
		"api-server":    {"its Service": func(s *scene) { s.asPod().claim("10.96.0.1").toSigner() }},
		"services":      {"node named as one": func(s *scene) { s.named("web.team.svc").toSigner().options.DNSNames = []string{"{node}"} }},
		"no-addresses":  {"its node's": tenant("web.team.svc", "10.0.0.2")},
		"service-names": {
			"another namespace":          tenant("web.team.svc", "web.other.svc"),
			"a longer namespace":         tenant("web.team-b.svc"),
			"a suffix":                   tenant("web.team.svc.example.com"),
			"a pod's elsewhere":          tenant("web-0.web.other.svc"),
			"below a pod's":              tenant("a.web-0.web.team.svc"),
			"its namespace as a Service": tenant("web.team.other.svc"),
			"two pods'":                  tenant("web-0.web.team.svc", "api-0.api.team.svc"),
			"an API server's own":        func(s *scene) { s.asTenant("default", "kubernetes-0.kubernetes.default.svc") },
			"without svc":                tenant("web.team"),
			"one label":                  tenant("web"),
			"too many":                   tenant(many...),
			"the API server":             func(s *scene) { s.asTenant("default", "kubernetes.default.svc") },
			"the API server, too":        func(s *scene) { s.asTenant("default", "web.default.svc", "kubernetes.default.svc.cluster.local") },
		},
		"service-endpoints": {
			"another's":                       tenant("db.team.svc"),
			"one of two":                      tenant("web.team.svc", "db.team.svc"),
			"another pod's name":              tenant("web.team.svc", "web-1.web.team.svc"),
			"nobody's name":                   tenant("web-2.web.team.svc.cluster.local"),
			"its hostname in another Service": tenant("api.team.svc", "web.team.svc", "api-0.web.team.svc"),
		},
		"ca": {"damaged": func(s *scene) { s.asTenant("team", "web.team.svc").caErr = errors.New("damaged") }},
	}
	// What is wrong with a request in itself is as wrong here.
	for _, rule := range []string{"encoding", "key", "signature", "usages", "extensions", "san-kinds", "san-values"} {
		cases[rule] = map[string]change{}
	}
	for rule, name := range map[string]string{
		"encoding": "second block", "key": "RSA 1024", "signature": "altered", "usages": "cert sign", "extensions": "CA",
	} {
		cases[rule][name] = func(s *scene) { wrongRequests()[rule][name](s.asTenant("team", "web.team.svc")) }
	}
	cases["san-kinds"]["none"] = tenant()
	cases["san-values"]["unspecified"] = func(s *scene) { s.claim("0.0.0.0").toSigner() }
	return cases
}

func TestRightRequestsToTheSignerAreApproved(t *testing.T) {
	for name, change := range rightSignerRequests() {
		if v := judge(changed(t, change), rules()); v.Outcome != Approved {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

func TestEveryRuleOfTheSignerIsNeeded(t *testing.T) {
	expectEveryRuleNeeded(t, forOwn, wrongSignerRequests())
}

func TestSignerLeavesOtherRequestsAlone(t *testing.T) {
	for name, change := range map[string]change{
		"the cluster's serving signer": func(s *scene) { s.csr.Spec.SignerName = names.ServingSigner },
		"the cluster's client signer":  func(s *scene) { s.csr.Spec.SignerName = names.ClientSigner },
		"signed":                       func(s *scene) { s.csr.Status.Certificate = []byte("PEM") },
		"denied by hand": func(s *scene) {
			s.csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateDenied}}
		},
	} {
		if changed(t, func(s *scene) { change(s.serving("10.0.0.2").toSigner()) }) != nil {
			t.Errorf("%s: it is examined", name)
		}
	}
}

func TestSignerShortensLifetimes(t *testing.T) {
	for seconds, want := range map[int32]time.Duration{0: DefaultMaxLifetime, 600: 10 * time.Minute, 1<<31 - 1: DefaultMaxLifetime} {
		r := changed(t, func(s *scene) { s.asTenant("team", "web.team.svc").csr.Spec.ExpirationSeconds = &seconds })
		if v := judge(r, rules()); v.Outcome != Approved || r.Grant().Lifetime != want {
			t.Errorf("%d seconds: %+v for %s", seconds, v, r.Grant().Lifetime)
		}
	}
}

// FuzzSignerRules gives the whole request to a tenant in "default", whose pod is
// even an endpoint of the Service kubernetes, or to a worker with its addresses.
func FuzzSignerRules(f *testing.F) {
	seeds := rightSignerRequests()
	seeds["tenant in default"] = func(s *scene) { s.asTenant("default", names.SidecarDNSNames("web-0.web", "default")...) }
	for rule, cases := range wrongSignerRequests() {
		for name, change := range cases {
			seeds[rule+": "+name] = change
		}
	}
	for _, name := range slices.Sorted(maps.Keys(seeds)) {
		s := clientScene()
		seeds[name](s)
		f.Add(s.der(), s.backs != nil, *s.csr.Spec.ExpirationSeconds, "10.0.0.2,fd00::2,10.0.0.1,10.96.0.1,127.0.0.1")
	}
	unsigned := slices.DeleteFunc(rules(), func(r rule) bool { return r.name == "signature" })
	tenantsNames := regexp.MustCompile(`^(web|api|web-0\.web|api-0\.api)\.default\.svc(\.cluster\.local)?$`)
	taken := []string{"10.0.0.1", "10.0.0.3", "10.0.0.4", "10.0.0.5", "fd00::3", "10.96.0.1"}

	f.Fuzz(func(t *testing.T, der []byte, tenant bool, seconds int32, addresses string) {
		s := clientScene()
		if tenant {
			s.asTenant("default")
		} else {
			s.asPod().serving().toSigner()
		}
		s.csr.Spec.ExpirationSeconds = &seconds
		s.node = testNode("w.example", false, strings.Split(addresses, ",")...)
		r := s.request(t, der)

		v := judge(r, unsigned)
		if len(v.Message) > 8<<10 || strings.ContainsFunc(v.Message, unicode.IsControl) {
			t.Fatalf("the message is not one short line: %q", v.Message)
		}
		if v.Outcome != Approved {
			return
		}
		grant := r.Grant()
		if grant.Lifetime <= 0 || grant.Lifetime > DefaultMaxLifetime || len(grant.DNSNames)+len(grant.IPAddresses) == 0 {
			t.Fatalf("granted %+v", grant)
		}
		for _, name := range grant.DNSNames {
			if !tenant || !tenantsNames.MatchString(name) {
				t.Fatalf("granted %q", name)
			}
		}
		for _, ip := range grant.IPAddresses {
			if tenant || slices.Contains(taken, ip.String()) || ip.IsLoopback() || ip.IsUnspecified() {
				t.Fatalf("granted %s", ip)
			}
		}
	})
}
