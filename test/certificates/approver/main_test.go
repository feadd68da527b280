// Package approver tests the approver, bootstrap tokens and the shipped RBAC
// against a real API server and signer.
package approver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const (
	namespace = "rbacgate-system"

	virtualIP   = "10.0.0.100"
	apiEndpoint = "10.0.0.250"
)

// shared has deploy/daemonset.yaml applied, and an approver for the built-in
// signers that runs under the shipped account. Tests keep apart by using a /24
// of their own; those that need another approver give it signers of its own.
var shared *cluster.Cluster

func TestMain(m *testing.M) {
	if err := runWithCluster(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithCluster(m *testing.M) (err error) {
	if shared, err = cluster.Start(cluster.Options{ControllerManager: true}); err != nil {
		return err
	}
	defer shared.Stop()
	kubeconfig, err := install(shared, "daemonset.yaml")
	if err != nil {
		return err
	}
	err = shared.Client.Create(context.Background(), "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", object{
		"metadata":    object{"name": "kubernetes", "labels": object{"kubernetes.io/service-name": "kubernetes"}},
		"addressType": "IPv4",
		"endpoints":   []object{{"addresses": []string{apiEndpoint}}},
	}, nil)
	binary, buildErr := tools.Path("rbacgate")
	if err := errors.Join(err, buildErr); err != nil {
		return err
	}
	approver, err := proc.Start(exec.Command(binary, "approver", "--kubeconfig="+kubeconfig,
		"--trusted-service-accounts="+namespace+"/rbacgate",
		"--allowed-cidrs=10.0.0.0/8,fd00::/8,127.0.0.0/24,::/1", "--denied-cidrs="+virtualIP+"/32",
		"--allowed-dns-names={node},{node}.gates.example"))
	if err != nil {
		return err
	}
	defer approver.Kill()
	if m.Run() != 0 {
		fmt.Fprintln(os.Stderr, approver.Tail(30))
	}
	return nil
}

// install applies a file of deploy/, and returns a kubeconfig of the approver's account.
func install(c *cluster.Cluster, manifest string) (kubeconfig string, err error) {
	root, err := tools.Root()
	if err != nil {
		return "", err
	}
	if _, err := c.Kubectl("apply", "--server-side", "--filename="+filepath.Join(root, "deploy", manifest)); err != nil {
		return "", err
	}
	account, err := c.ServiceAccount(namespace, "rbacgate-approver", cluster.TokenOptions{})
	if err != nil {
		return "", err
	}
	if err := c.AwaitRBAC(); err != nil {
		return "", err
	}
	kubeconfig = filepath.Join(c.Dir, "approver.conf")
	return kubeconfig, pki.WriteFile(kubeconfig, c.KubeconfigFor(cluster.Credential{Token: account.Token}))
}
