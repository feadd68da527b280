// Package certificates tests how the binary gets and renews its certificates,
// against the real API server, signer, approver and deploy/static-pods.yaml.
package certificates

import (
	"testing"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

const (
	nodeIP = "127.0.0.2"
	// ownListener is the one on --proxy-endpoints-port.
	ownListener = "proxy-endpoints"
)

var usages = []certdir.Usage{certdir.Client, certdir.Serving}

// site is a cluster with rbacgate's manifests and a scraper's account.
type site struct {
	*cluster.Cluster
	scraperToken string
}

func newSite(t *testing.T, options cluster.Options) *site {
	t.Helper()
	options.ControllerManager = true
	c := cluster.New(t, options)
	c.T(t).Kubectl("apply", "--filename="+chart.Path(t, "static-pods.yaml"))
	must.Succeed(t, c.AwaitAllowed(cluster.Group(names.GatesGroup), "/metrics"))
	return &site{Cluster: c, scraperToken: c.T(t).Caller("/metrics").Token}
}

// startApprover runs the approver with the rights that the manifests give it.
func (s *site) startApprover(t *testing.T) *gate.Gate {
	t.Helper()
	account := s.T(t).ServiceAccount(chart.Namespace, "rbacgate-approver", cluster.TokenOptions{})
	return gate.Start(t, "approver", "--allowed-cidrs=127.0.0.0/8,::1/128", "--allowed-dns-names={node}",
		"--kubeconfig="+s.T(t).Kubeconfig(cluster.Credential{Token: account.Token}))
}

// TestSharedCluster holds every test that leaves the control plane and the approver running.
func TestSharedCluster(t *testing.T) {
	t.Parallel()
	s := newSite(t, cluster.Options{})
	s.startApprover(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *site)
	}{
		{"Rejection", testRejection},
		{"RefusedCertificate", testRefusedCertificate},
		{"Deletion", testDeletion},
		{"ManualApproval", testManualApproval},
		{"OtherSigner", testOtherSigner},
		{"Bootstrap", testBootstrap},
		{"LateBootstrap", testLateBootstrap},
		{"ExpiresWhileRunning", testExpiresWhileRunning},
		{"DirectoryIsEmptied", testDirectoryIsEmptied},
		{"NewSANs", testNewSANs},
		{"RetiredCA", testRetiredCA},
		{"Resigning", testResigning},
		{"Store", testStore},
		{"NewerStore", testNewerStore},
		{"KillAtEachCall", testKillAtEachCall},
		{"KillAtAnyMoment", testKillAtAnyMoment},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			test.run(t, s)
		})
	}
}
