package approver

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

func TestFromFirstCredentialToServingCertificate(t *testing.T) {
	t.Parallel()
	for i, name := range []string{"bootstrap token", "pod token"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ips := []string{fmt.Sprintf("10.0.1.%d", i+1), fmt.Sprintf("fd00:1::%d", i+1)}
			n := worker(t, shared, ips...)
			var first *kube.Client
			if i == 0 {
				first = n.bootstrap()
			} else {
				first = n.pod("rbacgate")
			}

			// From here on, the gate acts with what the signer issued.
			r := n.client()
			key, err := x509.MarshalPKCS8PrivateKey(r.key)
			must.Succeed(t, err)
			n.gate = connect(t, shared.RESTConfig(cluster.Credential{Cert: &pki.Cert{
				CertPEM: submit(t, shared, first, r).issued(),
				KeyPEM:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
			}}))
			n.ask(n.client()).issued()

			sans := []string{ips[0], ips[1], n.name + ".gates.example"}
			block, _ := pem.Decode(n.ask(n.serving(sans...)).issued())
			certificate, err := x509.ParseCertificate(block.Bytes)
			must.Succeed(t, err)
			for _, san := range sans {
				_, err := certificate.Verify(x509.VerifyOptions{Roots: shared.CA.Pool(), DNSName: san})
				must.Succeed(t, err)
			}
		})
	}
}

func TestPendingRequestFollowsItsNode(t *testing.T) {
	t.Parallel()
	signers := newSigners()
	signers.start(t, shared.Kubeconfig)
	n := absentNode(t, shared, cluster.UniqueName("late"))

	made := n.ask(n.serving("10.0.2.1").to(signers.serving)).expect("Pending: rule node-exists")
	n.register("10.0.2.2")
	made.expect("Pending: rule workers")
	if err := n.labelAsControlPlane(n.kubelet); err == nil {
		t.Fatal("a kubelet gave itself the control-plane label")
	}
	n.promote()
	made.expect("Pending: rule node-address")
	n.list("10.0.2.1")
	made.expect("Approved")

	if described := shared.T(t).Kubectl("describe", "csr", made.created.Name); !strings.Contains(described, "give the approver --allowed-cidrs") {
		t.Errorf("kubectl does not show the Event:\n%s", described)
	}
}

func TestPendingRequestFollowsTheSettings(t *testing.T) {
	t.Parallel()
	signers, n := newSigners(), worker(t, shared, "10.0.3.1")
	approver, health := signers.start(t, shared.Kubeconfig, "--max-lifetime=30m")
	made := n.ask(n.serving("10.0.3.1").to(signers.serving)).expect("Pending: rule max-lifetime")
	n.ask(n.serving("10.0.3.1").to(signers.client)).expect("Denied: rule subject")

	client := gate.NewClient(t, gate.ClientOptions{})
	gate.Eventually(t, func() error {
		const decisions = "rbacgate_approver_decisions_total"
		m := client.Metrics(health + "/metrics")
		if m.Sum(decisions, "usage=serving", "result=pending", "rule=max-lifetime") < 1 ||
			m.Sum(decisions, "usage=client", "result=denied", "rule=subject") != 1 ||
			m.Sum("rbacgate_approver_pending_requests") != 1 || m.Sum("rbacgate_approver_errors_total") != 0 {
			return fmt.Errorf("metrics: %v", m)
		}
		return nil
	})
	if code := approver.Stop(); code != 0 {
		t.Errorf("exit code %d after SIGTERM", code)
	}

	signers.start(t, shared.Kubeconfig, "--allowed-cidrs=10.0.3.0/24")
	made.expect("Approved")
}

func TestOneSignerForBothUsages(t *testing.T) {
	t.Parallel()
	signers, n := newSigners(), worker(t, shared, "10.0.4.1").promote()
	signers.serving = signers.client
	signers.start(t, shared.Kubeconfig)
	n.ask(n.client().to(signers.client)).expect("Approved: the client certificate")
	n.ask(n.serving("10.0.4.1").to(signers.client)).expect("Approved: the serving certificate")
	both := n.serving("10.0.4.1").with(func(r *request) { r.usages = append(r.usages, "client auth") })
	n.ask(both.to(signers.client)).expect("Denied: rule usages")
}

func TestTwoApproversDecideEachRequestOnce(t *testing.T) {
	t.Parallel()
	const count = 30
	signers, n := newSigners(), worker(t, shared)
	first, _ := signers.start(t, shared.Kubeconfig)
	second, _ := signers.start(t, shared.Kubeconfig)
	var all []*csr
	for range count {
		all = append(all, n.ask(n.client().to(signers.client)))
	}
	for _, made := range all {
		if conditions := made.expect("Approved").get().Status.Conditions; len(conditions) != 1 {
			t.Errorf("conditions: %v", conditions)
		}
	}
	gate.Eventually(t, func() error {
		if logged := len(first.Lines("result=approved")) + len(second.Lines("result=approved")); logged != count {
			return fmt.Errorf("%d approvals logged, want %d", logged, count)
		}
		return nil
	})
	if warnings := append(first.Lines("level=WARN"), second.Lines("level=WARN")...); len(warnings) > 0 {
		t.Errorf("losing a race is no fault: %q", warnings)
	}
}

func TestApprovalKeepsWhatOthersWrote(t *testing.T) {
	t.Parallel()
	signers, n := newSigners(), worker(t, shared)
	made := n.ask(n.client().to(signers.client).with(func(r *request) { r.name = cluster.UniqueName("odd name?#") }))
	must.Succeed(t, shared.Client.MergePatch(t.Context(), made.path()+"/status", object{
		"metadata": object{"annotations": object{"example.com/note": "kept"}},
		"status":   object{"conditions": []object{{"type": "Audited", "status": "True", "message": "kept"}}},
	}, nil))

	approver, _ := signers.start(t, shared.Kubeconfig)
	approver.WaitLog("result=approved")
	now := made.expect("Audited: kept\nApproved").get()
	if now.Annotations["example.com/note"] != "kept" || now.Labels[names.UsageLabel] == "" {
		t.Errorf("metadata: %+v", now.ObjectMeta)
	}
}

func TestApproverWatchesAndDoesNotPoll(t *testing.T) {
	t.Parallel()
	h, signers, user := shared.T(t), newSigners(), cluster.UniqueName("approver")
	h.Grant(cluster.User(user), everything())
	n := worker(t, shared, "10.0.5.1")
	signers.start(t, h.Kubeconfig(cluster.Credential{Cert: shared.CA.Client(user)}))
	n.ask(n.client().to(signers.client)).expect("Approved")
	for range 10 {
		must.Succeed(t, n.kubelet.MergePatch(t.Context(), nodesPath+"/"+n.name, object{"metadata": object{"annotations": object{"beat": cluster.UniqueName("")}}}, nil))
	}
	n.ask(n.client().to(signers.client)).expect("Approved")

	counts := h.Requests(user)
	for call, want := range map[string]int{
		"list nodes": 1, "watch nodes": 1, "get nodes": 2,
		"list certificatesigningrequests": 1, "watch certificatesigningrequests": 1, "patch certificatesigningrequests": 2,
	} {
		if counts[call] != want {
			t.Errorf("%q %d times, want %d; all: %v", call, counts[call], want, counts)
		}
	}
}

func TestBadFlagsAreAllReported(t *testing.T) {
	t.Parallel()
	for command, flags := range map[string][]string{
		"approver":             {"--allowed-cidrs=10.0.0.1", "--allowed-dns-names=*.example", "--kubeconfig=/missing", "--log-format=xml"},
		"bootstrap-kubeconfig": {"--node-name=a:b", "--ttl=0s", "--kubeconfig=/missing"},
	} {
		result := gate.Run(t, append([]string{command}, flags...)...)
		for _, flag := range flags {
			name, value, _ := strings.Cut(flag, "=")
			if result.ExitCode != 2 || result.Stdout != "" || !strings.Contains(result.Stderr, fmt.Sprintf("%s=%q", name, value)) {
				t.Errorf("%s %s: %+v", command, flag, result)
			}
		}
	}
}
