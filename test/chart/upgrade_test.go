package chart_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const changelog = "../CHANGELOG.md"

// running is a release's processes on a control-plane node and a worker.
type running struct {
	issuer, controlPlane, worker *gate.Gate
}

// start does the kubelets' part for a release, in a cluster that has the nodes of addNodes.
func start(t *testing.T, c *cluster.Cluster, release *chart.Release) running {
	t.Helper()
	c.T(t).Kubectl("delete", "pods", "--all", "--force", inOurNamespace)
	issuer, startIssuer := approver, release.StartApprover
	if slices.Contains(release.Names(), signer) {
		issuer, startIssuer = signer, release.StartSigner
	}
	c.T(t).Kubectl("patch", issuer, inOurNamespace, "--subresource=status", "--type=merge", `--patch={"status":{"replicas":1,"readyReplicas":1}}`)
	return running{startIssuer(), release.StartGate(controlPlane, "cp", "127.0.0.2"), release.StartGate(workers, "worker", "127.0.0.3")}
}

func addNodes(release *chart.Release) {
	release.AddNode("cp", "127.0.0.2", true)
	release.AddNode("worker", "127.0.0.3", false)
}

func (r running) stop() {
	for _, g := range []*gate.Gate{r.issuer, r.controlPlane, r.worker} {
		g.Stop()
	}
}

// awaitScrapes waits until both gates are ready and give metrics to a new token of the chart's scraper.
func (r running) awaitScrapes(t *testing.T, c *cluster.Cluster, bundle string) {
	t.Helper()
	token := c.T(t).ServiceAccount(chart.Namespace, "rbacgate-scraper", cluster.TokenOptions{}).Token
	scraper := verifying(t, bundle, gate.ClientOptions{Token: token})
	for _, url := range []string{
		r.controlPlane.URL("proxy-endpoints") + "/readyz", r.controlPlane.URL("etcd") + "/metrics", r.controlPlane.URL("kube-scheduler") + "/metrics",
		r.worker.URL("proxy-endpoints") + "/readyz", r.worker.URL("kube-proxy") + "/metrics",
	} {
		scraper.Await(url, http.StatusOK)
	}
}

// The only values are those that nodes on loopback need: their ports, and their addresses.
func TestHelmInstallWithNoValues(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{ControllerManager: true, Scheduler: true})
	release := chart.HelmInstall(t, c, chart.Path(t, "chart"), "--set=signer.allowedCIDRs={127.0.0.0/8}")

	// TestOwnCA shows that no account of that manifest has an administrator's power.
	if got, want := installed(t, c), without(shipped(t, "own-ca.yaml").Names(), []string{"Namespace/" + chart.Namespace}); !slices.Equal(got, want) {
		t.Errorf("beside own-ca.yaml it has %q, and lacks %q", without(got, want), without(want, got))
	}
	expectPoliciesFirst(t, c, "rbacgate-signer", "rbacgate-sidecar", "rbacgate-gate")
	addNodes(release)
	start(t, c, release).awaitScrapes(t, c, release.Bundle())

	if result := release.Helm("upgrade", "rbacgate", chart.Path(t, "chart"), "--reset-then-reuse-values"); result.ExitCode != 0 {
		t.Errorf("an upgrade needs a value: %s", result.Stderr)
	}
}

// expectPoliciesFirst goes by resource versions, which here are etcd's revisions.
func expectPoliciesFirst(t *testing.T, c *cluster.Cluster, roles ...string) {
	t.Helper()
	revisions := func(args ...string) (found []int) {
		for text := range strings.FieldsSeq(c.T(t).Kubectl(append(args, "--output=jsonpath={.items[*].metadata.resourceVersion}")...)) {
			revision, err := strconv.Atoi(text)
			must.Succeed(t, err)
			found = append(found, revision)
		}
		return found
	}
	policies := revisions("get", "validatingadmissionpolicies,validatingadmissionpolicybindings")
	if rights := revisions(append([]string{"get", "clusterroles"}, roles...)...); slices.Max(policies) > slices.Min(rights) {
		t.Errorf("the policies were written at the revisions %d, and the roles at %d", policies, rights)
	}
}

func TestUpgradeFromTheLastRelease(t *testing.T) {
	t.Parallel()
	// The last release's default was cluster.
	for authority, set := range map[string]string{
		"cluster": "approver.allowedCIDRs={127.0.0.0/8}",
		"own":     "signer.allowedCIDRs={127.0.0.0/8},certificates.authority=own",
	} {
		t.Run(authority, func(t *testing.T) {
			t.Parallel()
			c := cluster.New(t, cluster.Options{ControllerManager: true, Scheduler: true})
			release := chart.HelmInstall(t, c, filepath.Join(tools.ReleaseSource(t), "deploy", "chart"), "--set="+set)
			release.Binary = tools.ReleaseBinary(t)
			addNodes(release)
			old, bundle := start(t, c, release), string(c.CA.CertPEM)
			if authority == "own" {
				bundle = release.Bundle()
			}
			old.awaitScrapes(t, c, bundle)
			before := installed(t, c)

			if authority == "cluster" {
				// With no values at all, only what runs can tell.
				result := release.Helm("upgrade", "rbacgate", chart.Path(t, "chart"), "--reset-values")
				if result.ExitCode == 0 || !strings.Contains(result.Stderr, "certificates.authority=cluster") {
					t.Fatalf("an upgrade that names no authority gave %+v", result)
				}
			} else {
				chart.Follow(t, c, must.Repo(t), changelog, forgetCA)
			}
			chart.Follow(t, c, must.Repo(t), changelog, "# With Helm", "authority=cluster", "authority="+authority, "TAG", "next")
			release.Refresh()
			if gone := without(before, installed(t, c)); len(gone) > 0 {
				t.Errorf("the upgrade removed %q", gone)
			}
			// The old gates work until they are replaced, and the scraper keeps its CA throughout.
			old.awaitScrapes(t, c, bundle)
			old.stop()
			release.Binary = ""
			start(t, c, release).awaitScrapes(t, c, bundle)
			gate.Eventually(t, func() error {
				if result := chart.Try(t, c, must.Repo(t), changelog, "rbacgate check"); result.ExitCode != 0 {
					return fmt.Errorf("check: %+v", result)
				}
				return nil
			})
		})
	}
}
