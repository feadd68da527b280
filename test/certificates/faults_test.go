package certificates

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

// The Node is missing at first, so the approver leaves the decision to the test.
func TestRejectedRequestIsReportedAndRetriedLater(t *testing.T) {
	t.Parallel()
	s := shared
	for result, reject := range map[string]func(n *node, name string) (reason string){
		"denied": func(n *node, name string) string {
			n.site.T(n.t).Kubectl("certificate", "deny", name)
			return "KubectlDeny"
		},
		"failed": func(n *node, name string) string {
			n.setStatus(name, map[string]any{"conditions": []map[string]string{{"type": "Failed", "status": "True", "reason": "SignerDown", "message": "no\nkey"}}})
			return `SignerDown: no\nkey`
		},
	} {
		t.Run(result, func(t *testing.T) {
			t.Parallel()
			n := s.newNode(t).install(young, due)
			g := n.start()
			name := n.awaitPending(certdir.Serving).Name
			rejectedAt := time.Now()
			g.WaitLog("certificate request "+result, name, reject(n, name))
			old := n.scrape(g)

			n.register()
			awaitIssued(g, certdir.Serving)
			if pause := time.Since(rejectedAt); pause < 2500*time.Millisecond {
				t.Errorf("asked again after only %s", pause)
			}
			if n.scrape(g).Equal(old) {
				t.Error("the old certificate is still served")
			}
			n.expectRequests(0, 2)
			if got := n.metrics(g).Sum("rbacgate_certificate_requests_total", "usage=serving", "result="+result); got != 1 {
				t.Errorf("counted %v as %s", got, result)
			}
		})
	}
}

func TestDeletedRequestIsMadeAgain(t *testing.T) {
	t.Parallel()
	s := shared
	n := s.newNode(t).install(due, young)
	g := n.start()
	name := n.awaitPending(certdir.Client).Name
	must.Succeed(t, s.Client.Delete(t.Context(), kube.CSRsPath+"/"+name))
	g.WaitLog("the request was deleted", "csr="+name)
	n.scrape(g)
	n.register()
	awaitIssued(g, certdir.Client)
	n.expectRequests(1, 0)
}

// One gate is starting and one renewing while the API server is away, and then the approver.
func TestAPIServerAndApproverAway(t *testing.T) {
	t.Parallel()
	s := newSite(t, cluster.Options{})
	fresh := s.newNode(t).register().withBootstrap()
	renewing := s.newNode(t).register().install(young, young)
	renewingGate := renewing.start("--outage-grace=15m")
	renewing.scrape(renewingGate)

	s.StopAPIServer()
	stopped := time.Now()
	freshGate := fresh.start()
	renewing.install(due, due)
	for _, g := range []*gate.Gate{freshGate, renewingGate} {
		gate.Eventually(t, func() error {
			if len(g.Lines("certificate request interrupted", "usage=client", "connection refused")) < 2 {
				return errors.New("has not tried twice")
			}
			return nil
		})
		// Pauses start at 0.75 s and double.
		if tries := len(g.Lines("interrupted", "usage=client")); float64(tries) > 2+math.Log2(1+time.Since(stopped).Seconds()/0.5) {
			t.Errorf("%d tries in %s", tries, time.Since(stopped))
		}
	}
	fresh.expectSelfSigned(freshGate)
	renewing.scrape(renewingGate)

	must.Succeed(t, s.StartAPIServer())
	freshGate.WaitLog("awaits approval", "usage=client")
	renewingGate.WaitLog("awaits approval", "usage=serving")
	fresh.expectSelfSigned(freshGate)
	old := renewing.scrape(renewingGate)

	// The signer's own backoff, of up to 30 s, is not what is being tested.
	s.StopControllerManager()
	must.Succeed(t, s.StartControllerManager())
	s.startApprover(t)
	fresh.awaitWorking(freshGate)
	awaitIssued(renewingGate, usages...)
	if renewing.scrape(renewingGate).Equal(old) {
		t.Error("the old certificate is still served")
	}
	fresh.expectRequests(1, 1)
	renewing.expectRequests(1, 1)
}
