// Package certificates tests how the binary gets and renews its certificates,
// against the real API server, signer, approver and deploy/static-pods.yaml.
package certificates

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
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
	// approverArgs run the approver with the rights that the manifests give it.
	approverArgs []string
}

// shared has an approver too. It is for the tests that leave both running.
var shared *site

func TestMain(m *testing.M) {
	if err := runWithSite(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithSite(m *testing.M) error {
	c, err := cluster.Start(cluster.Options{ControllerManager: true})
	if err != nil {
		return err
	}
	defer c.Stop()
	if shared, err = setUp(c); err != nil {
		return err
	}
	binary, err := tools.Path("rbacgate")
	if err != nil {
		return err
	}
	approver, err := proc.Start(exec.Command(binary, shared.approverArgs...))
	if err != nil {
		return err
	}
	defer approver.Kill()
	if m.Run() != 0 {
		fmt.Fprintln(os.Stderr, "the shared approver's log ends:\n"+approver.Tail(60))
	}
	return nil
}

func setUp(c *cluster.Cluster) (*site, error) {
	root, err := tools.Root()
	if err != nil {
		return nil, err
	}
	if _, err := c.Kubectl("apply", "--filename="+filepath.Join(root, "deploy", "static-pods.yaml")); err != nil {
		return nil, err
	}
	approver, approverErr := c.ServiceAccount(chart.Namespace, "rbacgate-approver", cluster.TokenOptions{})
	scraper, scraperErr := c.ServiceAccount("default", "scraper", cluster.TokenOptions{})
	if err := errors.Join(approverErr, scraperErr); err != nil {
		return nil, err
	}
	// The authorizer sees bindings in order, so this also waits for the manifest's.
	if _, err := c.Grant(cluster.User(scraper.User), cluster.GetPaths("/metrics")); err != nil {
		return nil, err
	}
	kubeconfig := filepath.Join(c.Dir, "approver.conf")
	args := []string{"approver", "--allowed-cidrs=127.0.0.0/8,::1/128", "--allowed-dns-names={node}", "--kubeconfig=" + kubeconfig}
	return &site{c, scraper.Token, args}, pki.WriteFile(kubeconfig, c.KubeconfigFor(cluster.Credential{Token: approver.Token}))
}

// newSite is for a test that stops the control plane or the approver, or needs other options.
func newSite(t *testing.T, options cluster.Options) *site {
	t.Helper()
	options.ControllerManager = true
	s, err := setUp(cluster.New(t, options))
	must.Succeed(t, err)
	return s
}

func (s *site) startApprover(t *testing.T) *gate.Gate {
	t.Helper()
	return gate.Start(t, s.approverArgs...)
}
